"""What real Kueue and kube-scheduler did with random jobs. tests/data/kueue-0.17/README.md describes the record."""

import gzip
import json
from pathlib import Path

import pytest

from tests.support.queues import free

RECORD = Path(__file__).parents[2] / "data/kueue-0.17/decisions.jsonl.gz"
LINES = gzip.decompress(RECORD.read_bytes()).splitlines()
CLUSTERS = {story["cluster"]: story["steps"] for story in map(json.loads, LINES)}


def key_of(item):
    return "/".join((item["kind"], item["metadata"].get("namespace", ""), item["metadata"]["name"]))


def cases(steps):
    """Each job, with the cluster as it was just before, and what became of the job."""
    objects = {}
    for step in steps:
        objects |= {key_of(item): item for item in step["changed"]}
        objects = {key: item for key, item in objects.items() if key not in step["gone"]}
        yield list(objects.values()), step["job"], step["kueue"]


def flavors_under(placement, objects):
    """A JobSet's first role may need no GPUs, and then goes anywhere."""
    by_key = {key_of(item): item for item in objects}
    labels = [by_key[f"Node//{row['node']}"]["metadata"]["labels"] for row in placement if row["role"] != "first"]
    return {f"{it['site']}-{it['kind']}" for it in labels}


@pytest.mark.parametrize("cluster", CLUSTERS)
@pytest.mark.slow
def test_a_job_starts_waits_or_preempts_as_it_did_under_kueue(ask, cluster):
    for objects, job, real in cases(CLUSTERS[cluster]):
        answer, name = free(ask, objects, job), job["metadata"]["name"]
        victims = sorted({row["name"].partition("-")[0] for row in answer["preempts"]})
        if real["starts"] and real["preempted"]:
            assert (answer["verdict"], victims) == ("waits", real["preempted"]), name
        elif real["starts"]:
            assert answer["verdict"] == "fits", name
            assert flavors_under(answer["placement"], objects) <= set(real["flavors"]), name
        else:
            assert answer["verdict"] in ("waits", "never") and not victims, name
