"""The pods that a quota refuses to their controller."""

import pytest

from tests.support.objects import GPU, container, controller, item, node, pod, snapshot


def refusal(kind, resource=GPU):
    message = f"Error creating: exceeded quota: gpus, requested: requests.{resource}=2, used: 4"
    return item("Event", "e", "a", involvedObject={"kind": kind, "name": "web"}, reason="FailedCreate", message=message)


@pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet"])
def test_refused_pods_are_of_one_job_with_those_that_run(ask, kind):
    running = pod("a/web-0", "n", 2, meta={"ownerReferences": [{"kind": kind, "name": "web", "controller": True}]})
    web = controller(kind, "web", "a", replicas=3, template={"spec": {"containers": [container(2)]}})
    cluster = [node("n"), running, web | {"status": {"replicas": 1}}, refusal(kind)]
    (job,) = ask(cluster, "job web -o json").json["jobs"]
    assert job["kind"] == kind


def test_refused_slices_are_not_taken_for_whole_gpus():
    (job,) = snapshot([node("n"), refusal("Job", "nvidia.com/mig-1g.10gb")]).waiting
    assert (job.gpus, job.shape.kind, job.shape.profile) == (2, "mig", "1g.10gb")
