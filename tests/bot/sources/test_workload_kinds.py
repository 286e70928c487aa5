"""Every kind of workload, from a file and from pods as its controller labels them."""

from typing import NamedTuple

import pytest

from bot.sources.kubernetes.workload_kinds import KINDS
from tests.support.gangs import HOST, apart
from tests.support.objects import H100, container, controller, item, node, pod
from tests.support.queues import free, volcano_job

TEMPLATE = {"spec": {"containers": [container(2)]}}
THREE = {"replicas": 3, "template": TEMPLATE}
JOB = controller("Job", "train", parallelism=3, template=TEMPLATE)
JOB_SET = {"replicatedJobs": [{"name": "node", "template": {"spec": JOB["spec"]}}]}
RAY = {"workerGroupSpecs": [{"groupName": "gpu", **THREE}]}


def file(kind, version="example.org/v1", **spec):
    return item(kind, "train", version=version, spec=spec)


def by(kind, name="train", version=""):
    return {"kind": kind, "name": name, "apiVersion": version, "controller": True}


class Example(NamedTuple):
    """A job called train, of three pods with two GPUs each."""

    file: dict | None
    controller: dict | None
    labels: dict = {}
    role: str = "main"
    with_one_running: str = "half-started"
    is_sure_to_move: bool = True


def kubeflow(kind, key, **more):
    labels = {"training.kubeflow.org/job-name": "train", "training.kubeflow.org/replica-type": "worker"}
    return Example(file(kind, **{key: {"Worker": THREE}}), by(kind), labels, "worker")._replace(**more)


def ray(kind, spec):
    labels = {"ray.io/originated-from-cr-name": "train", "ray.io/originated-from-crd": kind}
    labels |= {"ray.io/cluster": "train" if kind == "RayCluster" else "train-x7k", "ray.io/group": "gpu"}
    return Example(file(kind, **spec), by("RayCluster", labels["ray.io/cluster"]), labels, "gpu")


def replicas(kind, reference=None, **labels):
    return Example(controller(kind, "train", **THREE), reference or by(kind), labels, with_one_running="running")


IN_A_JOB_SET = {"jobset.sigs.k8s.io/jobset-name": "train", "jobset.sigs.k8s.io/replicatedjob-name": "node"}
RUNTIME = item("ClusterTrainingRuntime", "torch", spec={"template": {"spec": JOB_SET}})
EXAMPLES = {
    "Pod": Example(
        {"kind": "List", "items": [pod(f"train-{n}", gpus=2) for n in range(3)]}, by("Pod"), is_sure_to_move=False
    ),
    "Job": Example(JOB, by("Job", version="batch/v1")),
    "CronJob": Example(file("CronJob", "batch/v1", schedule="@daily", jobTemplate={"spec": JOB["spec"]}), None),
    "Deployment": replicas("Deployment", by("ReplicaSet", "train-5d8"), **{"pod-template-hash": "5d8"}),
    "StatefulSet": replicas("StatefulSet"),
    "ReplicaSet": replicas("ReplicaSet"),
    "AppWrapper": Example(
        file("AppWrapper", components=[{"template": JOB}]),
        by("Job", "inner"),
        {"workload.codeflare.dev/appwrapper": "train", "jobset.sigs.k8s.io/jobset-name": "inner"},
    ),
    "InferenceService": Example(
        file("InferenceService", predictor={"minReplicas": 3, **TEMPLATE["spec"]}),
        by("ReplicaSet", "train-predictor-5d8"),
        {"serving.kserve.io/inferenceservice": "train", "component": "predictor"},
        "predictor",
        "running",
    ),
    "LeaderWorkerSet": Example(
        file("LeaderWorkerSet", leaderWorkerTemplate={"size": 3, "workerTemplate": TEMPLATE}),
        by("StatefulSet"),
        {"leaderworkerset.sigs.k8s.io/name": "train", "leaderworkerset.sigs.k8s.io/worker-index": "0"},
        "leader",
    ),
    "PyTorchJob": kubeflow("PyTorchJob", "pytorchReplicaSpecs"),
    "TFJob": kubeflow("TFJob", "tfReplicaSpecs"),
    "XGBoostJob": kubeflow("XGBoostJob", "xgbReplicaSpecs"),
    "PaddleJob": kubeflow("PaddleJob", "paddleReplicaSpecs"),
    "JAXJob": kubeflow("JAXJob", "jaxReplicaSpecs"),
    "MXJob": kubeflow("MXJob", "mxReplicaSpecs"),
    "MPIJob": kubeflow("MPIJob", "mpiReplicaSpecs", controller=by("Job", "train-launcher")),
    "RayJob": ray("RayJob", {"rayClusterSpec": RAY}),
    "RayService": ray("RayService", {"rayClusterConfig": RAY}),
    "RayCluster": ray("RayCluster", RAY),
    "TrainJob": Example(
        {"kind": "List", "items": [file("TrainJob", runtimeRef={"name": "torch"}, trainer={"numNodes": 3}), RUNTIME]},
        by("Job", "train-node-0"),
        IN_A_JOB_SET | {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"},
        "node",
    ),
    "JobSet": Example(file("JobSet", **JOB_SET), by("Job", "train-node-0"), IN_A_JOB_SET, "node"),
    "VolcanoJob": Example(
        volcano_job("train", 3, 2),
        by("Job", version="batch.volcano.sh/v1alpha1"),
        {"volcano.sh/job-name": "train", "volcano.sh/task-spec": "w"},
        "w",
    ),
    "HyperPodPyTorchJob": Example(file("HyperPodPyTorchJob", replicaSpecs=[{"name": "pods", **THREE}]), None),
    "LLMInferenceService": Example(
        file("LLMInferenceService", parallelism={"data": 6, "dataLocal": 2}, worker=TEMPLATE["spec"]), None
    ),
    "Notebook": Example({"kind": "List", "items": [file("Notebook", template=TEMPLATE)] * 3}, None),
    "KnativeService": Example(
        file(
            "Service",
            "serving.knative.dev/v1",
            template=TEMPLATE | {"metadata": {"annotations": {"autoscaling.knative.dev/min-scale": "3"}}},
        ),
        None,
    ),
    "ReplicationController": Example(None, by("ReplicationController"), with_one_running="running"),
    "Workflow": Example(None, by("Workflow"), with_one_running="running", is_sure_to_move=False),
    "PodGroup": Example(None, by("Job", "part"), {"scheduling.x-k8s.io/pod-group": "train"}),
}
LEFT_BY_A_DRAIN = ("DaemonSet", "Node")
WITH_FILES = [kind for kind, example in EXAMPLES.items() if example.file]
WITH_PODS = [kind for kind, example in EXAMPLES.items() if example.controller]  # a CronJob's are those of its Jobs


def pods_of(kind, *nodes):
    meta = {"labels": EXAMPLES[kind].labels, "ownerReferences": [EXAMPLES[kind].controller]}
    return [pod(f"nlp/p-{number}", on, 2, meta=meta) for number, on in enumerate(nodes)]


def test_every_row_has_an_example():
    assert KINDS.keys() == {*EXAMPLES, *LEFT_BY_A_DRAIN}
    assert {name for name, kind in KINDS.items() if kind.parts} == set(WITH_FILES)


@pytest.mark.parametrize("kind", WITH_FILES)
def test_its_file_is_judged_whole(ask, kind):
    answer = free(ask, [node("a", 6)], EXAMPLES[kind].file)
    assert (answer["copies"], answer["gpus"]) == (3, 6)
    assert answer["verdict"] == ("unknown" if kind == "VolcanoJob" else "fits")  # we see no queue of Volcano's
    assert free(ask, [node("a", 5)], EXAMPLES[kind].file)["verdict"] == "never"


@pytest.mark.parametrize("kind", WITH_PODS)
def test_its_pods_are_one_job(ask, kind):
    items = [node("a", 2), *pods_of(kind, "a", None, None)]
    expected = {"name": "train", "kind": kind, "state": EXAMPLES[kind].with_one_running, "members": 3, "running": 1}
    for question in ("busy", "queue", f"job {kind.lower()}/train"):
        answer = ask(items, f"{question} -o json").json
        assert [{key: job[key] for key in expected} for job in answer["jobs"]] == [expected]
    assert {member["role"] for member in answer["members"]} == {EXAMPLES[kind].role}


@pytest.mark.parametrize("kind", WITH_PODS)
def test_a_drain_moves_its_pods_and_a_gang_counts_whole(ask, kind):
    (job,) = ask([node("a"), node("b"), *pods_of(kind, "a", "b", "b")], "impact a -o json").json["jobs"]
    assert (job["name"], job["outcome"]) == ("train", "moves")
    assert job["gpus"] == (6 if EXAMPLES[kind].with_one_running == "half-started" else 2)
    assert any("recreates its pods" in doubt for doubt in job["unchecked"]) != EXAMPLES[kind].is_sure_to_move


@pytest.mark.parametrize("kind", LEFT_BY_A_DRAIN)
def test_a_drain_leaves_its_pods(ask, kind):
    items = [node("a"), node("b"), pod("sys/agent", "a", meta={"ownerReferences": [by(kind)]})]
    assert ask(items, "impact a -o json").json["jobs"] == []


def test_kubeflow_s_operator_tells_the_kind_of_a_pod_that_names_no_controller(ask):
    labels = EXAMPLES["TFJob"].labels | {"training.kubeflow.org/operator-name": "tfjob-controller"}
    (job,) = ask([node("a"), pod("nlp/p", "a", meta={"labels": labels})], "busy -o json").json["jobs"]
    assert job["kind"] == "TFJob"


@pytest.mark.parametrize(
    ("labels", "verdict"),
    [
        ({"serving.kserve.io/inferenceservice": "train"}, "never"),
        ({"serving.kserve.io/inferenceservice": "another"}, "fits"),
        ({"serving.kserve.io/revision": "1"}, "unknown"),
    ],
)
def test_a_file_s_rules_see_the_labels_that_its_row_names(ask, labels, verdict):
    predictor = {"minReplicas": 2, "affinity": apart(HOST, **labels), **TEMPLATE["spec"]}
    one_node = [node("a", labels=H100 | {HOST: "a"})]
    assert free(ask, one_node, file("InferenceService", predictor=predictor))["verdict"] == verdict
