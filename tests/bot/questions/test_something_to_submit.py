"""`snippet` for a job that would wait, for a shell and for a sweep."""

import json
from pathlib import Path

import pytest
import yaml

from bot.model import clock
from tests.support import slurm_records
from tests.support.objects import A100, GPU, H100, node, pod, quota
from tests.support.track_records import make_shaky

FULL = [node("h1"), node("h2", taints=[f"{GPU}=present"]), pod("a/p", "h1", 8), pod("a/q", "h2", 8)]


def busy(hours, **more):
    """Slurm nodes that are full for so many hours each."""
    now = clock.now()
    nodes = [slurm_records.node(name, 4, state=["ALLOCATED"], **more) for name in hours]
    jobs = []
    for number, (name, left) in enumerate(hours.items(), 1):
        times = {"start_time": int(now - 60), "end_time": int(now + left * 3600), "time_limit": left * 60 + 1}
        jobs.append(slurm_records.job(number, name, 4, **times))
    return {"nodes": nodes, "jobs": jobs}


def test_a_waiting_pod_asks_for_its_model_and_may_go_to_any_node_that_has_it(ask):
    items = [*FULL, node("a1", 4, A100)]
    answer = ask(items, "snippet 8 -o json").json
    assert (answer["verdict"], answer["node"]) == ("waits", None)
    spec = yaml.safe_load(answer["snippet"])["spec"]
    assert spec["nodeSelector"] == {f"{GPU}.product": H100[f"{GPU}.product"]}
    assert [it["key"] for it in spec["tolerations"]] == [GPU] and "affinity" not in spec
    plain = ask(items, "snippet 8 -o plain")
    assert plain.out == answer["snippet"] + "\n" and "It would wait" in plain.err


def test_a_waiting_line_names_no_node_to_go_to(slurm):
    reply = busy({"g1": 2, "g2": 5})
    assert slurm("snippet 4 -o plain", **reply).out == "sbatch --partition=main --nodes=1 --gres=gpu:a100:4 job.sh\n"
    assert "It would wait, and should start within about 2 h" in slurm("snippet 4", **reply).out


@pytest.mark.parametrize("words", ["1 tasks=9", "1 tasks=9 exclude=plain-2"])
def test_an_array_of_untyped_gpus_keeps_off_slices_without_being_pinned(slurm, words):
    nodes = [slurm_records.node(f"plain-{n}", gres="gpu:4", gres_used="gpu:0") for n in (1, 2)]
    nodes.append(slurm_records.node("sliced", gres="gpu:1g.10gb:7", gres_used="gpu:1g.10gb:0"))
    line = slurm(f"snippet {words} -o plain", nodes=nodes, jobs=[]).out
    excluded = "plain-2,sliced" if "exclude" in words else "sliced"
    assert line == f"sbatch --partition=main --array=0-8 --nodes=1 --exclude={excluded} --gres=gpu:1 job.sh\n"
    assert slurm(f"free {words} -o json", nodes=nodes, jobs=[]).json["snippet"] == line.strip()


@pytest.mark.parametrize(("shaky", "is_avoided"), [("g1", False), ("g2", True)])
def test_a_waiting_line_avoids_a_shaky_node_only_at_no_cost(slurm, monkeypatch, shaky, is_avoided):
    make_shaky(monkeypatch, {shaky: 2})
    assert ("--exclude" in slurm("snippet 4 -o plain", **busy({"g1": 2, "g2": 5})).out) == is_avoided


@pytest.mark.parametrize(("tasks", "is_avoided"), [(4, True), (5, False)])
def test_an_array_avoids_a_shaky_node_only_if_all_its_tasks_start(slurm, monkeypatch, tasks, is_avoided):
    make_shaky(monkeypatch, {"g1": 2})
    line = slurm(f"snippet 1 tasks={tasks} -o plain", nodes=[*map(slurm_records.node, ["g1", "g2"])], jobs=[]).out
    assert ("--exclude=g1" in line) == is_avoided


def test_a_shell_on_slurm_has_a_limit_that_its_partition_allows(slurm):
    reply = {"nodes": [*map(slurm_records.node, ["g1", "g2"])], "jobs": []}

    def line(words, **more):
        return slurm(f"snippet {words} -o plain", **reply, **more).out.strip()

    assert line("interactive") == "srun --partition=main --nodes=1 --gres=gpu:a100:1 --time=1:00:00 --pty bash"
    assert line("Interactive 2 nodes=2 time=3h") == "salloc --partition=main --nodes=2 --gres=gpu:a100:2 --time=3:00:00"
    short = [{"name": "main", "maximums": {"time": slurm_records.wrapped(30)}, "partition": {"state": ["UP"]}}]
    assert "--time=0:30:00" in line("interactive", partitions=short)
    assert line("interactive time=1h", partitions=short) == ""


@pytest.mark.parametrize(("scope", "verdicts"), [("Terminating", "fits never"), ("NotTerminating", "never fits")])
def test_a_shell_s_deadline_is_judged(ask, scope, verdicts):
    items = [node("n"), quota("lab", {f"requests.{GPU}": 0}, {f"requests.{GPU}": 0}, scopes=[scope])]
    asked = ["snippet ns=lab", "snippet interactive ns=lab"]
    assert [ask(items, f"{words} -o json").json["verdict"] for words in asked] == verdicts.split()


def test_a_shell_is_no_sweep(ask):
    run = ask(FULL, "snippet interactive tasks=2")
    assert run.status and "Leave out tasks= or interactive" in run.err


@pytest.mark.parametrize("words", ["8", "8 interactive", "4 nodes=2 interactive", "2 tasks=8 time=4h"])
def test_each_kind_reads_back_as_a_job_that_waits_and_then_fits(ask, words):
    Path("job.yaml").write_text(ask(FULL, f"snippet {words} -o plain").out)
    assert json.loads(ask(FULL, "free -f job.yaml -o json").out)["verdict"] == "waits"
    assert json.loads(ask(FULL[:2], "free -f job.yaml -o json").out)["verdict"] == "fits"
