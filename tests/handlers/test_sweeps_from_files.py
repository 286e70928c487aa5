"""Sweeps, asked through the command line about saved files."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from bot.model.arrays import array_size

ROOM = {"cpu": "32", "memory": "256Gi", "pods": "110", "nvidia.com/gpu": "4"}
NODE = {
    "kind": "Node",
    "metadata": {"name": "n1", "labels": {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}},
    "status": {"capacity": ROOM, "allocatable": ROOM, "conditions": [{"type": "Ready", "status": "True"}]},
}


def ask(folder, objects, *words):
    (folder / "nodes.json").write_text(json.dumps(NODE))
    (folder / "rest.json").write_text(json.dumps({"kind": "List" if objects else "PodList", "items": objects}))
    command = [Path(sys.executable).with_name("gpus"), "--file", "nodes.json", "--file", "rest.json", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


@pytest.mark.slow
def test_the_snippet_of_a_sweep_is_read_back_as_that_sweep(tmp_path):
    snippet = json.loads(ask(tmp_path, [], "snippet", "1", "tasks=20", "-o", "json"))["snippet"]
    (tmp_path / "job.yaml").write_text(snippet)
    answer = json.loads(ask(tmp_path, [], "free", "-f", "job.yaml", "-o", "json"))
    assert answer["verdict"] == "fits"
    assert answer["tasks"] == {"total": 20, "at_once": 4, "last_ends": None}


@pytest.mark.slow
def test_a_job_whose_indexes_fail_one_by_one_is_shown_as_a_sweep(tmp_path):
    job = {
        "kind": "Job",
        "metadata": {"name": "scan", "namespace": "lab"},
        "spec": {"completions": 20, "parallelism": 20, "backoffLimitPerIndex": 0},
        "status": {"active": 1, "succeeded": 19},
    }
    owner = {"kind": "Job", "name": "scan", "controller": True}
    pod = {
        "kind": "Pod",
        "metadata": {"name": "scan-19", "namespace": "lab", "ownerReferences": [owner]},
        "spec": {"nodeName": "n1", "containers": [{"resources": {"limits": {"nvidia.com/gpu": "1"}}}]},
        "status": {"phase": "Running"},
    }
    assert "19 done" in ask(tmp_path, [job, pod], "job", "scan")


@pytest.mark.parametrize(("array", "size"), [("1-3,2-5", 5), ("1,1,1", 1), ("0-15:4,4,5%2", 5), ("0-199%10", 200)])
def test_an_index_that_is_named_twice_is_one_task(array, size):
    assert array_size(array) == size
