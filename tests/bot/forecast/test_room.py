"""The plan spares the engine some questions, and must not answer those otherwise than it would."""

from bot.engine import judge
from bot.forecast import Experience, outlook_of
from bot.model.grouping import Jobs
from tests.support.objects import H100, node, pod, snapshot

NOW = 1_800_000_000


def _verdict_and_start(*objects):
    cluster = snapshot(objects, NOW)
    (job,) = Jobs(cluster).waiting.values()
    return judge(cluster, job).verdict, outlook_of(cluster, [job], Experience()).start_by_limits(job)


def test_three_shares_start_on_one_free_card():
    owner = {"kind": "PyTorchJob", "apiVersion": "kubeflow.org/v1", "name": "g", "controller": True, "uid": "u"}
    meta = {"ownerReferences": [owner], "annotations": {"gpu-fraction": "0.25"}}
    workers = [pod(f"a/g-worker-{number}", gpus=0, meta=meta) for number in range(3)]
    assert _verdict_and_start(node("n"), pod("a/runs", "n", 7), *workers) == ("fits", NOW)


def test_a_pod_keeps_a_job_out_of_its_zone_from_a_node_that_the_job_could_not_use():
    term = {"labelSelector": {"matchLabels": {"app": "x"}}, "topologyKey": "zone"}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    nodes = [node(pool, labels=H100 | {"pool": pool, "zone": "z"}) for pool in ("ours", "theirs")]
    waits = pod("a/waits", meta={"labels": {"app": "x"}}, nodeSelector={"pool": "ours"})
    assert _verdict_and_start(*nodes, pod("a/runs", "theirs", affinity=apart), waits) == ("waits", None)
