"""A file's pods are completed by objects in the cluster: runtime classes, runtimes, claims and queues."""

from pathlib import Path

import pytest
import yaml

from bot.config import Config
from bot.sources.kubernetes.objects import convert
from bot.sources.kubernetes.pod_templates import EXCLUSIVE_TOPOLOGY
from bot.sources.kubernetes.runtimes import RuntimeObject, read_runtime
from tests.support.objects import GPU, H100, container, item, node, pod, quota

TRAINER, KSERVE, DRA = "trainer.kubeflow.org/v1alpha1", "serving.kserve.io/v1alpha1", "resource.k8s.io/v1"
NODES = [node("a", labels=H100 | {"pool": "a"}), node("b", labels=H100 | {"pool": "b"})]


@pytest.fixture
def free(ask):
    def run(items, *documents, words="free -o json"):
        Path("job.yaml").write_text(yaml.safe_dump_all(documents))
        answer = ask(items, f"{words} -f job.yaml --width 300")
        return answer.json if "json" in words else answer

    return run


def outcome(answer):
    return answer["verdict"], answer["copies"], answer["gpus"]


def why(answer):
    return answer["verdict"], answer["causes"][0]["text"]


def nodes_of(answer):
    return {row["node"] for row in answer["placement"]}


KATA = item(
    "RuntimeClass",
    "kata",
    version="node.k8s.io/v1",
    overhead={"podFixed": {"cpu": "2"}},
    scheduling={"nodeSelector": {"pool": "b"}, "tolerations": [{"key": "kata", "operator": "Exists"}]},
)


def test_a_runtime_class_brings_its_selector_tolerations_and_overhead(free):
    nodes = [NODES[0], node("b", labels=H100 | {"pool": "b"}, cpu=8, taints=["kata"])]
    fitting, too_large = (pod("nlp/p", cpu=cpu, runtimeClassName="kata") for cpu in (6, 7))
    assert nodes_of(free([*nodes, KATA], fitting)) == nodes_of(free(nodes, fitting, KATA)) == {"b"}
    assert free([*nodes, KATA], too_large)["verdict"] == "never"
    assert free([*nodes, KATA, quota("nlp", {"requests.cpu": 7})], fitting)["verdict"] == "never"


def test_a_runtime_class_that_is_missing_or_contradicted_is_refused(free):
    misspelt = free([*NODES, KATA], pod("nlp/p", runtimeClassName="kato"))
    assert why(misspelt) == ("never", "there is no runtime class kato (did you mean kata?)")
    elsewhere = free([*NODES, KATA], pod("nlp/p", runtimeClassName="kata", nodeSelector={"pool": "a"}))
    assert "nodeSelector.pool differs from that of its runtime class, kata" in why(elsewhere)[1]


def test_a_pod_that_exists_has_all_that_its_class_brings(ask):
    assert ask([*NODES, pod("nlp/p", runtimeClassName="kata")], "why p -o json").json["verdict"] == "fits"


def replicated(name, step=None, gpus=0, **more):
    labels = {"trainer.kubeflow.org/trainjob-ancestor-step": step} if step else {}
    spec = {"template": {"spec": {"containers": [container(gpus, name="node")]}}}
    return {"name": name, "template": {"metadata": {"labels": labels}, "spec": spec}, **more}


def training_runtime(*jobs, namespace=None, **policy):
    kind = "TrainingRuntime" if namespace else "ClusterTrainingRuntime"
    spec = {"mlPolicy": policy, "template": {"spec": {"replicatedJobs": list(jobs)}}}
    return item(kind, "torch", namespace, version=TRAINER, spec=spec)


def train_job(nodes=None, gpus=None, **spec):
    trainer = {"numNodes": nodes, "resourcesPerNode": gpus and container(gpus)["resources"]}
    return item(
        "TrainJob", "train", "nlp", version=TRAINER, spec={"runtimeRef": {"name": "torch"}, "trainer": trainer} | spec
    )


TORCH = training_runtime(replicated("node", "trainer", 2), numNodes=3)
AFTER_THE_DATA = replicated("node", dependsOn=[{"name": "data", "status": "Complete"}])
LAUNCHER = replicated("launcher", "trainer", dependsOn=[{"name": "node", "status": "Ready"}])
MPI = training_runtime(
    replicated("data", "dataset-initializer"), AFTER_THE_DATA, LAUNCHER, mpi={"runLauncherAsNode": True}
)


@pytest.mark.parametrize(
    ("runtime", "job", "expected"),
    [
        (TORCH, train_job(), ("fits", 3, 6)),
        (TORCH, train_job(2, 8), ("fits", 2, 16)),
        (TORCH, train_job(gpus=8), ("never", 3, 24)),
        (TORCH, train_job(trainer={"resourcesPerNode": {"limits": {"cpu": 1}}}), ("fits", 3, 6)),
        # Merged with the runtime's request for 2, as newer releases do, its pods would be refused.
        (TORCH, train_job(trainer={"resourcesPerNode": {"limits": {GPU: 4}}}), ("unknown", 3, 12)),
        (MPI, train_job(4, 4), ("fits", 4, 16)),
        (MPI, train_job(1, 4), ("fits", 2, 8)),  # it always has a node besides its launcher
        (MPI, train_job(3, 8), ("never", 3, 24)),
    ],
)
def test_a_train_job_changes_its_runtime(free, runtime, job, expected):
    assert outcome(free([*NODES, runtime], job)) == outcome(free(NODES, job, runtime)) == expected


ON_B, TARGET = {"nodeSelector": {"pool": "b"}}, {"targetJobs": [{"name": "node"}]}
PATCH = {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": {"spec": ON_B}}}}]}


@pytest.mark.parametrize(
    "change",
    [
        {"podSpecOverrides": [TARGET | ON_B]},
        {"podTemplateOverrides": [TARGET | {"spec": ON_B}]},
        {"runtimePatches": [{"manager": "me", "trainingRuntimeSpec": {"template": {"spec": PATCH}}}]},
    ],
)
def test_each_release_s_overrides_count(free, change):
    answer = free([*NODES, TORCH], train_job(**change))
    assert (outcome(answer), nodes_of(answer)) == (("fits", 3, 6), {"b"})


def test_a_training_runtime_serves_only_its_own_namespace(free):
    job = train_job(runtimeRef={"kind": "TrainingRuntime", "name": "torch"})
    ours, theirs = (training_runtime(replicated("node", gpus=1), namespace=name) for name in ("nlp", "vision"))
    assert free([*NODES, ours], job)["verdict"] == "fits"
    assert why(free([*NODES, theirs, TORCH], job)) == ("never", "its namespace has no TrainingRuntime torch")


@pytest.mark.parametrize("cards", [None, 1])
@pytest.mark.parametrize("verb", ["free", "when"])
def test_a_runtime_that_is_missing_is_a_no_and_one_unseen_is_unknown(free, cards, verb):
    job = train_job(gpus=cards, runtimeRef={"name": "torh"})
    assert "no ClusterTrainingRuntime torh (did you mean torch?)" in free([*NODES, TORCH], job, words=verb).out
    assert "can't read the cluster's clustertrainingruntimes" in free(NODES, job, words=verb).out
    assert [free(items, job)["verdict"] for items in ([*NODES, TORCH], NODES)] == ["never", "unknown"]


def test_a_runtime_without_gpus_leaves_the_job_with_none(free):
    without = training_runtime(replicated("node", "trainer"))
    assert "asks for no GPUs" in free([*NODES, without], train_job(), words="free").err


def test_a_runtime_s_commands_and_variables_are_not_kept():
    main = container(1, env=[{"name": "TOKEN", "value": "secret"}], args=["secret"])
    runtime = read_runtime(convert(serving_runtime("r", containers=[main]), RuntimeObject), Config().first_kubernetes)
    assert runtime.spec["containers"] == [{"name": "main", "resources": main["resources"]}]


def serving_runtime(name, gpus=1, namespace=None, model=None, **spec):
    formats = [{"name": "huggingface", "version": "1", "autoSelect": True} | (model or {})]
    spec = {"supportedModelFormats": formats, "containers": [container(gpus, name="kserve-container")]} | spec
    return item("ServingRuntime" if namespace else "ClusterServingRuntime", name, namespace, version=KSERVE, spec=spec)


def service(model=None, transformer=None, **predictor):
    predictor = {"model": {"modelFormat": {"name": "huggingface"}} | (model or {})} | predictor
    spec = {"predictor": predictor, "transformer": transformer}
    return item("InferenceService", "llm", "nlp", version="serving.kserve.io/v1beta1", spec=spec)


@pytest.mark.parametrize(
    ("other", "cards"),
    [
        (serving_runtime("z", 2), 1),
        (serving_runtime("z", 2, model={"priority": 1}), 2),
        (serving_runtime("z", 2, "nlp"), 2),
        (serving_runtime("z", 2, "vision"), 1),
        (serving_runtime("z", 2, "nlp", disabled=True), 1),
        (serving_runtime("z", 2, "nlp", model={"autoSelect": False}), 1),
        (serving_runtime("z", 2, "nlp", protocolVersions=["v2"]), 1),
        (serving_runtime("z", 2, "nlp", workerSpec={}), 1),
    ],
)
def test_a_serving_runtime_is_chosen_as_kserve_chooses(free, other, cards):
    assert outcome(free([*NODES, serving_runtime("usual"), other], service())) == ("fits", 1, cards)


def test_a_service_is_laid_over_its_runtime(free):
    runtime = serving_runtime("vllm", model={"autoSelect": False}, nodeSelector={"pool": "b"})
    model = {"runtime": "vllm", "resources": container(4)["resources"]}
    answer = free([*NODES, runtime], service(model, minReplicas=2))
    assert (outcome(answer), nodes_of(answer)) == (("fits", 2, 8), {"b"})
    assert outcome(free([*NODES, runtime], service(model, {"containers": [container(1)]}))) == ("fits", 2, 5)


def test_a_service_with_no_runtime_is_told_so(free):
    items = [*NODES, serving_runtime("vllm")]
    assert why(free(items, service({"runtime": "vlm"}))) == (
        "never",
        "there is no serving runtime vlm (did you mean vllm?)",
    )
    unserved = free(items, service({"modelFormat": {"name": "onnx"}}))
    assert why(unserved) == ("never", "it has no serving runtime that takes its onnx model")
    assert free(NODES, service({"resources": container(1)["resources"]}))["verdict"] == "unknown"


@pytest.mark.parametrize(
    ("backend", "head", "worker", "pods", "cards"),
    [("ray", 0, 0, 8, 8), ("ray", 4, 4, 2, 8), ("ray", 0, 3, 3, 8), ("ray", 8, 2, 1, 8), ("mp", 0, 0, 2, 8)],
)
def test_a_service_on_several_nodes(free, backend, head, worker, pods, cards):
    workers = {"tensorParallelSize": 4, "containers": [container(worker, name="worker-container")]}
    runtime = serving_runtime("wide", head, workerSpec=workers, annotations={"multinode/executor-backend": backend})
    assert outcome(free([*NODES, runtime], service(workerSpec={"pipelineParallelSize": 2}))) == ("fits", pods, cards)


def test_a_claim_template_is_read_from_the_cluster(free):
    devices = {"requests": [{"name": "gpus", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": 2}}]}
    template = item("ResourceClaimTemplate", "two", "nlp", version=DRA, spec={"spec": {"devices": devices}})

    def claiming(name):
        return pod("nlp/p", gpus=0, resourceClaims=[{"name": "gpus", "resourceClaimTemplateName": name}])

    assert free([*NODES, template], claiming("two"))["gpus"] == 2
    assert why(free([*NODES, template], claiming("x"))) == ("never", "its namespace has no ResourceClaimTemplate x")
    assert why(free(NODES, claiming("two"))) == ("unknown", "I can't read the cluster's resourceclaimtemplates")


def test_a_model_on_a_claim_is_a_volume(free):
    from_a_claim = container(1, env=[{"name": "STORAGE_URI", "value": "pvc://models/llama"}])
    custom = item("InferenceService", "llm", "nlp", spec={"predictor": {"containers": [from_a_claim]}})
    for document in (custom, service({"storageUri": "pvc://models/llama"})):
        assert free([*NODES, serving_runtime("vllm")], document)["verdict"] == "unknown"  # no claims were saved


def channel_of(name):
    spec = {"driver": "compute-domain.nvidia.com", "nodeName": name, "pool": {"name": name}}
    return item("ResourceSlice", name, version=DRA, spec=spec | {"devices": [{"name": "channel-0"}]})


GIVEN = {"results": [{"driver": "compute-domain.nvidia.com", "pool": "b", "device": "channel-0"}]}
TAKEN = item("ResourceClaim", "taken", "nlp", version=DRA, status={"allocation": {"devices": GIVEN}})


@pytest.mark.parametrize(
    ("items", "cards", "verdict"),
    [
        ([channel_of("a"), channel_of("b")], 8, "fits"),
        ([channel_of("a"), channel_of("b")], 4, "unknown"),  # both could go to one node, but for its one channel
        ([channel_of("a")], 8, "unknown"),
        ([channel_of("a"), channel_of("b"), TAKEN], 8, "unknown"),
        ([channel_of("a"), channel_of("b"), TAKEN, pod("nlp/other", "b", 8)], 8, "waits"),
    ],
)
def test_a_compute_domain_s_pods_each_need_their_node_s_channel(free, items, cards, verdict):
    domain = item("ComputeDomain", "d", spec={"channel": {"resourceClaimTemplate": {"name": "x"}}})
    claims = [{"name": "channel", "resourceClaimTemplateName": "x"}]
    pods = [pod(f"nlp/p-{number}", gpus=cards, resourceClaims=claims) for number in range(2)]
    assert free([*NODES, *items], domain, *pods)["verdict"] == verdict


def kueue_objects(gpus):
    version = "kueue.x-k8s.io/v1beta2"
    group = {"coveredResources": [GPU], "flavors": [{"name": "b", "resources": [{"name": GPU, "nominalQuota": gpus}]}]}
    return [
        item("ResourceFlavor", "b", version=version, spec={"nodeLabels": {"pool": "b"}}),
        item("ClusterQueue", "lab", version=version, spec={"namespaceSelector": {}, "resourceGroups": [group]}),
        item("LocalQueue", "q", "nlp", version=version, spec={"clusterQueue": "lab"}),
    ]


def test_a_file_may_bring_its_own_queues(free):
    queued = pod("nlp/p", None, 4, None, None, meta={"labels": {"kueue.x-k8s.io/queue-name": "q"}})
    answer = free(NODES, *kueue_objects(4), queued)
    assert (answer["verdict"], nodes_of(answer)) == ("fits", {"b"})
    assert "now" in free(NODES, *kueue_objects(4), queued, words="when").out
    assert free(NODES, *kueue_objects(3), queued)["verdict"] == "never"
    *in_the_cluster, local = kueue_objects(3)
    assert free([*NODES, *in_the_cluster], local, queued)["verdict"] == "never"


def test_gpus_in_a_kind_that_we_don_t_know_are_not_called_none(free):
    storm = item("StormService", "s", spec={"roles": [{"containers": [container(1)]}]})
    assert "its GPUs are in a StormService" in free(NODES, storm, pod("nlp/router", gpus=0), words="free").err
    assert why(free(NODES, storm, pod("nlp/router"))) == ("unknown", "I can't check StormService")


def test_a_runtime_s_exclusive_topology_keeps_its_job_in_one_domain(free):
    def verdict(gpus):
        runtime = training_runtime(replicated("node", "trainer", gpus), numNodes=2)
        runtime["spec"]["template"]["metadata"] = {"annotations": {EXCLUSIVE_TOPOLOGY: "pool"}}
        return free([*NODES, runtime], train_job())["verdict"]

    assert (verdict(4), verdict(8)) == ("fits", "never")


@pytest.mark.parametrize(("spec", "verdict"), [({}, "unknown"), ({"hostIPC": True}, "never")])
def test_knative_may_fill_in_a_security_context_but_removes_nothing(free, spec, verdict):
    restricted = item("Namespace", "nlp", meta={"labels": {"pod-security.kubernetes.io/enforce": "restricted"}})
    template = {"spec": {"containers": [container(1)], **spec}}
    served = item("Service", "s", "nlp", version="serving.knative.dev/v1", spec={"template": template})
    assert free([*NODES, restricted], served)["verdict"] == verdict


@pytest.mark.parametrize(
    ("scheduler", "version", "label"),
    [
        ("kai-scheduler", "scheduling.run.ai/v2", "kai.scheduler/queue"),
        ("volcano", "scheduling.volcano.sh/v1beta1", "volcano.sh/queue-name"),
    ],
)
def test_a_gang_queue_that_nobody_has_made_is_named(free, scheduler, version, label):
    queued = pod("nlp/p", schedulerName=scheduler, meta={"labels": {label: "reserch"}})
    cluster = [*NODES, item("Queue", "research", version=version)]
    assert why(free(cluster, queued)) == ("never", "there is no queue reserch (did you mean research?)")
    assert free(cluster, item("Queue", "reserch", version=version), queued)["verdict"] == "unknown"
    assert free(NODES, queued)["verdict"] == "unknown"


@pytest.mark.parametrize("spec", [{}, {"runtimeClassName": "nvidia"}])
def test_saved_nodes_and_pods_are_enough_for_an_ordinary_job(free, spec):
    assert [free(NODES, pod("nlp/p", gpus=gpus, **spec))["verdict"] for gpus in (8, 9)] == ["fits", "never"]


def test_gpus_that_no_node_advertises_are_named(free):
    without_its_plugin = node("a", labels=H100)
    for side in ("capacity", "allocatable"):
        without_its_plugin["status"][side] = {"cpu": "64", "memory": "512Gi", "pods": "110"}
    assert why(free([without_its_plugin], pod("nlp/p")))[1] == f"no node has {GPU}"
