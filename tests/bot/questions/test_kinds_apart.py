"""Shares and whole GPUs are never added up, and one is offered for the other only if it would start."""

from tests.support import slurm_records
from tests.support.objects import GPU, node, pod, quota

SHARED = {f"{GPU}.product": "Tesla-T4-SHARED", f"{GPU}.replicas": "4", f"{GPU}.count": "2"}
BOTH_KINDS = [node("h"), pod("t/on-h", "h", 6), node("t", labels=SHARED), pod("t/on-t", "t", 3)]


def test_another_kind_is_not_offered_past_the_same_quota(ask):
    items = [*BOTH_KINDS, quota("bio", {f"requests.{GPU}": 0}, {f"requests.{GPU}": 0})]
    assert "Free instead" not in ask(items, "free 1 mig ns=bio -v").out
    assert "Free instead: 2 × H100 80GB and 5 × T4 shared." in ask(items, "free 1 mig ns=t -v").out


def test_a_shortage_counts_whole_gpus_as_free_does(ask):
    (cause,) = ask([*BOTH_KINDS, pod("t/large", None, 8)], "why large -o json").json["causes"]
    (typed,) = ask(BOTH_KINDS, "free 8 -o json").json["causes"]
    assert (cause["code"], cause["free"]) == (typed["code"], typed["free"]) == ("too_few_free", 2)


def test_a_partition_s_backlog_counts_whole_gpus(slurm):
    nodes = [slurm_records.node("g", 4, gres="gpu:a100:4,shard:a100:8")]
    jobs = [slurm_records.pending(1, "gres/gpu:2"), slurm_records.pending(2, "gres/shard:8")]
    (row,) = slurm("nodes partitions -o json", nodes=nodes, jobs=jobs).json["partitions"]
    assert (row["waiting_jobs"], row["waiting_gpus"]) == (2, 2)
