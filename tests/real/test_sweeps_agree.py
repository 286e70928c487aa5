"""How many of a Job's pods run at once, beside what the real Job controller and scheduler do."""

import json
from pathlib import Path

from tests.support.machine import until
from tests.support.objects import GPU, container, controller, node, quota

SWEEPS = {  # its parallelism, and what we say caps it. Each has a namespace and a node of its own name.
    "throttled": (3, "it asks for no more"),
    "limited": (6, "allows 5 GPUs"),
    "filling": (6, "no room for more"),
}


def sweep(name, parallelism):
    template = {"spec": {"containers": [container(2)], "nodeSelector": {"for": name}}}
    return controller("Job", name, name, template=template, completions=20, parallelism=parallelism)


def test_as_many_pods_run_as_we_said(kube, gpus):
    def nodes_of_pods(name):
        return [pod["spec"].get("nodeName") for pod in kube.items(f"/api/v1/namespaces/{name}/pods")]

    def has_settled(name):
        """The controller has made all the pods that it may, and the scheduler has looked at each."""
        pods = kube.items(f"/api/v1/namespaces/{name}/pods")
        was_refused = any(it["reason"] == "FailedCreate" for it in kube.items(f"/api/v1/namespaces/{name}/events"))
        return (was_refused or len(pods) == SWEEPS[name][0]) and all(it["status"].get("conditions") for it in pods)

    for name in SWEEPS:
        kube.namespace(name)
    kube.create(*(node(name, labels={"for": name}) for name in SWEEPS), quota("limited", {f"requests.{GPU}": 5}))
    until(lambda: kube.items("/api/v1/namespaces/limited/resourcequotas")[0]["status"].get("used"))

    said = {}
    for name, (parallelism, cap) in SWEEPS.items():
        Path("job.json").write_text(json.dumps(sweep(name, parallelism)))
        said[name] = gpus("free -f job.json -o json").json["tasks"]
        assert cap in gpus("when -f job.json").out
    assert [tasks["at_once"] for tasks in said.values()] == [3, 2, 4]

    kube.create(*(sweep(name, parallelism) for name, (parallelism, _) in SWEEPS.items()))
    for name, tasks in said.items():
        until(lambda name=name, tasks=tasks: has_settled(name) and nodes_of_pods(name).count(name) == tasks["at_once"])
    assert said["filling"] == {"total": 20, "at_once": 4, "last_ends": None}
    assert gpus("when filling -o json").json["tasks"].items() >= said["filling"].items()

    Path("job.json").write_text(json.dumps(sweep("filling", 6)))
    on_the_full_node = gpus("free -f job.json -o json").json
    assert (on_the_full_node["verdict"], on_the_full_node["tasks"]["at_once"]) == ("waits", 0)
