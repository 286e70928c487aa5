"""A job's file fits an empty cluster exactly if the real API server takes it, and its pod."""

import copy
import itertools
import json
import random
import subprocess

import pytest
import yaml

from bot.sources.kubernetes import kinds
from tests.real.test_api_versions import definition
from tests.support import control_plane
from tests.support.machine import until
from tests.support.objects import GPU, item, node, pod, quota
from tests.support.oracle import is_judged
from tests.support.seeds import cases

_serial = itertools.count()
TAINT = f"{GPU}=present:NoSchedule"
SAFE = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


@pytest.fixture(scope="module")
def _cloud(tmp_path_factory):
    if not (control_plane.TOOLS / "helm").exists():
        pytest.skip(f"needs the Kubernetes servers in {control_plane.TOOLS}; .ci/run installs them")
    with control_plane.ControlPlane(tmp_path_factory.mktemp("cloud"), like_a_cloud=True) as plane:
        yield plane


@pytest.fixture
def cloud(_cloud, monkeypatch):
    _cloud.wipe()
    monkeypatch.setenv("KUBECONFIG", _cloud.kubeconfig)
    return _cloud


def new_namespace(cloud, *objects, labels=None):
    """The API server caches what it finds in a namespace, so each set of rules gets a new one."""
    name = f"team-{next(_serial)}"
    cloud.namespace(name, labels)
    cloud.create(
        *[
            it | {"metadata": it["metadata"] | {"namespace": name}}
            for it in (item("ServiceAccount", "default"), *objects)
        ]
    )
    return name


def workload(kind, namespace):
    spec = {"containers": [{"name": "main", "image": "train", "resources": {"limits": {GPU: 1}}}]}
    if kind == "Pod":
        return item(kind, "train", namespace, spec=spec)
    if kind == "Job":
        return item(
            kind, "train", namespace, version="batch/v1", spec={"template": {"spec": spec | {"restartPolicy": "Never"}}}
        )
    template = {"metadata": {"labels": {"app": "train"}}, "spec": spec}
    return item(
        kind,
        "train",
        namespace,
        version="apps/v1",
        spec={"selector": {"matchLabels": {"app": "train"}}, "template": template},
    )


def pod_of(manifest):
    if manifest["kind"] == "Pod":
        return manifest
    template = manifest["spec"]["template"]
    return item(
        "Pod", "its-pod", manifest["metadata"]["namespace"], meta=template.get("metadata"), spec=template["spec"]
    )


def changed(manifest, place, fields):
    """None takes a field out."""
    manifest = copy.deepcopy(manifest)
    pod_spec = manifest["spec"].get("template", manifest)["spec"]
    places = {"top": manifest, "metadata": manifest["metadata"], "spec": manifest["spec"], "pod": pod_spec}
    tree = (places | {"container": pod_spec["containers"][0]})[place]
    tree.update(fields)
    for key in [key for key, value in fields.items() if value is None]:
        del tree[key]
    return manifest


def refusal(cloud, manifest):
    """As kubectl would submit it."""
    argv = [
        control_plane.TOOLS / "kubectl",
        "--cache-dir",
        cloud.folder / "cache",
        "create",
        "--dry-run=server",
        "-f",
        "-",
    ]
    both = json.dumps(manifest) + (json.dumps(pod_of(manifest)) if manifest["kind"] != "Pod" else "")
    done = subprocess.run(argv, input=both, capture_output=True, text=True)
    return done.stderr if done.returncode else None


def verdict(gpus, *manifests):
    return gpus("free -f - -o json", stdin=yaml.safe_dump_all(manifests).encode()).json


def sidecar(**fields):
    return {"name": "helper", "image": "helper", **fields}


def resources(limits=None, **more):
    return {"resources": {"limits": {GPU: 1, **(limits or {})}, **more}}


# Each with words that the answer must have, or None where it is no mistake.
CHANGES = [
    ("Pod", "pod", {}, None),
    ("Job", "pod", {}, None),
    ("Deployment", "pod", {}, None),
    ("Job", "pod", {"restartPolicy": "Always"}, "restartPolicy must be Never or OnFailure"),
    ("Job", "pod", {"restartPolicy": None}, "restartPolicy must be Never or OnFailure"),
    ("Job", "pod", {"restartPolicy": "OnFailure"}, None),
    ("Pod", "pod", {"restartPolicy": "never"}, "restartPolicy must be"),
    ("Deployment", "pod", {"restartPolicy": "Never"}, "restartPolicy must be Always"),
    ("Deployment", "pod", {"activeDeadlineSeconds": 60}, "activeDeadlineSeconds is not allowed"),
    ("Deployment", "spec", {"selector": None}, "selector"),
    ("Deployment", "spec", {"selector": {"matchLabels": {"app": "other"}}}, "doesn't match"),
    ("Job", "spec", {"completionMode": "Indexed", "parallelism": 2}, "completions is missing"),
    ("Job", "spec", {"completionMode": "Indexed"}, None),
    ("Job", "spec", {"restartPolicy": "Never"}, "spec.restartPolicy doesn't belong there"),
    ("Job", "spec", {"replicas": 2}, "spec.replicas doesn't belong there"),
    ("Job", "spec", {"activeDeadlineSeconds": 60, "ttlSecondsAfterFinished": 5, "suspend": False}, None),
    ("Job", "top", {"apiVersion": "v1"}, "apiVersion must be batch/v1"),
    ("Job", "metadata", {"name": "My_Job"}, "metadata.name must be"),
    ("Job", "metadata", {"name": "a" * 64}, "metadata.name must be"),
    ("Pod", "metadata", {"name": "llama-3.1"}, None),
    ("Pod", "metadata", {"name": None}, "metadata.name is missing"),
    ("Pod", "metadata", {"name": None, "generateName": "train-"}, None),
    ("Pod", "metadata", {"labels": {"seed": 1}}, "labels.seed takes only text"),
    ("Pod", "metadata", {"labels": {"model": "meta/llama"}}, "labels.model must be"),
    ("Pod", "metadata", {"labels": {"empty": ""}, "annotations": {"note": "any / text"}}, None),
    ("Pod", "metadata", {"annotations": {"scrape": True}}, "annotations.scrape takes only text"),
    ("Pod", "container", {"image": None}, "containers[main].image is missing"),
    ("Job", "container", {"image": ""}, "containers[main].image is missing"),
    ("Pod", "container", {"name": None}, "name is missing"),
    ("Pod", "container", {"name": "llama-3.1"}, "name must be"),
    ("Pod", "container", {"imagePullPolicy": "always"}, "imagePullPolicy must be"),
    ("Pod", "container", {"env": [{"name": "WORLD_SIZE", "value": 8}]}, "env[WORLD_SIZE].value takes only text"),
    ("Pod", "container", {"env": [{"name": "WORLD_SIZE", "value": "8"}, {"name": "EMPTY"}]}, None),
    ("Pod", "container", {"args": ["--epochs", 3]}, "args takes only text"),
    ("Pod", "container", {"command": "python train.py"}, "command must be a list"),
    ("Pod", "container", {"nodeSelector": {"a": "b"}}, "nodeSelector doesn't belong there"),
    ("Pod", "container", {"volumeMount": []}, "should be volumeMounts"),
    ("Pod", "container", {"stdin": True, "tty": True, "lifecycle": {}}, None),
    ("Pod", "container", {"volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}]}, "volumeMounts[shm]"),
    ("Pod", "container", {"resources": {"requests": {GPU: 1}}}, "needs a limit of the same amount"),
    ("Job", "container", resources(requests={GPU: 2}), "needs a limit of the same amount"),
    ("Job", "container", resources(requests={GPU: "1"}), None),
    ("Pod", "container", resources({"memory": "1Gi"}, requests={"memory": "2Gi"}), "requests.memory is more"),
    ("Pod", "container", {"resources": {"limits": {"gpu": 1}}}, "limits.gpu is not a resource name"),
    ("Pod", "container", {"resources": {GPU: 1}}, "nvidia.com/gpu doesn't belong there"),
    ("Job", "pod", {"ttlSecondsAfterFinished": 5}, "ttlSecondsAfterFinished doesn't belong there"),
    ("Pod", "metadata", {"name": None, "generateName": "My_Train-"}, "generateName must be"),
    ("Pod", "container", {"resources": {"limit": {GPU: 1}}}, "should be limits"),
    ("Pod", "container", {"resources": None, "limits": {GPU: 1}}, "limits doesn't belong there"),
    ("Pod", "pod", resources(), "resources doesn't belong there"),
    ("Pod", "pod", {"nodeselector": {}}, "should be nodeSelector"),
    ("Pod", "pod", {"nodeSelector": {"gpu": True}}, "nodeSelector.gpu takes only text"),
    ("Pod", "pod", {"initContainers": [sidecar(name="main")]}, "is used twice"),
    ("Pod", "pod", {"initContainers": [sidecar(restartPolicy="Always")]}, None),
    ("Pod", "pod", {"tolerations": [{"key": GPU, "operator": "Exists", "value": "true"}]}, "value is not allowed"),
    ("Pod", "pod", {"tolerations": [{"key": GPU, "effect": "noschedule"}]}, "effect must be"),
    ("Pod", "pod", {"tolerations": [{"operator": "Exists"}]}, None),
    ("Pod", "pod", {"priorityClassName": "system-node-critica"}, "did you mean system-node-critical"),
    ("Job", "pod", {"serviceAccountName": "trainer"}, "no service account trainer"),
    ("Job", "pod", {"serviceAccountName": "default"}, None),
]


def assert_agrees(cloud, gpus, manifest, words):
    answer, refused = verdict(gpus, manifest), refusal(cloud, manifest)
    assert bool(refused) == bool(words), (manifest, refused)
    assert answer["verdict"] == ("never" if refused else "fits"), (manifest, answer["causes"], refused)
    if refused:
        assert words in " ".join(cause["text"] for cause in answer["causes"]), (manifest, answer["causes"])
        assert answer["fits"] == answer["placement"] == []


def test_the_usual_mistakes(cloud, gpus):
    cloud.create(node("wrk-1"))
    namespace = new_namespace(cloud)
    for kind, place, fields, words in CHANGES:
        assert_agrees(cloud, gpus, changed(workload(kind, namespace), place, fields), words)


def test_a_namespace_must_exist_or_come_with_the_file(cloud, gpus):
    cloud.create(node("wrk-1"))
    cloud.namespace("vision")
    assert_agrees(cloud, gpus, workload("Job", "vison"), "there is no namespace vison (did you mean vision?)")
    assert verdict(gpus, item("Namespace", "vison"), workload("Job", "vison"))["verdict"] == "fits"

    leaving = new_namespace(cloud)
    cloud.call("DELETE", f"/api/v1/namespaces/{leaving}")
    until(lambda: refusal(cloud, workload("Pod", leaving)))
    assert_agrees(cloud, gpus, workload("Pod", leaving), "there is no namespace")


@pytest.mark.parametrize(
    ("level", "changes"),
    [
        (
            "baseline",
            [
                ("pod", {}, None),
                ("pod", {"hostIPC": True}, "forbids hostIPC"),
                ("pod", {"volumes": [{"name": "data", "hostPath": {"path": "/data"}}]}, "hostPath"),
                ("container", {"securityContext": {"capabilities": {"add": ["IPC_LOCK"]}}}, "capabilities.add"),
                ("container", {"securityContext": {"capabilities": {"add": ["CHOWN"]}}}, None),
                ("container", {"securityContext": {"privileged": True}}, "privileged"),
            ],
        ),
        (
            "restricted",
            [
                ("pod", {}, "needs securityContext: {runAsNonRoot: true"),
                ("container", {"securityContext": SAFE}, None),
                ("container", {"securityContext": SAFE | {"runAsUser": 0}}, "runAsUser"),
                ("container", {"securityContext": SAFE | {"capabilities": {}}}, "drop: [ALL]"),
            ],
        ),
    ],
)
def test_pod_security(cloud, gpus, level, changes):
    cloud.create(node("wrk-1"))
    namespace = new_namespace(cloud, labels={"pod-security.kubernetes.io/enforce": level})
    for place, fields, words in changes:
        assert_agrees(cloud, gpus, changed(workload("Job", namespace), place, fields), words)
    assert refusal(cloud, yaml.safe_load(gpus(f"snippet 1 ns={namespace} -o plain").out)) is None


def random_range(dice):
    def some(**choices):
        return {resource: dice.choice(amounts) for resource, amounts in choices.items() if dice.random() < 0.5}

    entry = {"type": dice.choice(["Container", "Container", "Pod"]), "min": some(cpu=["500m", 2], memory=["2Gi"])}
    entry["max"] = some(cpu=[4, 80], memory=["64Gi", "900Gi"], **{GPU: [4]} if entry["type"] == "Pod" else {})
    if entry["type"] == "Container":
        entry["default"] = some(cpu=[4], memory=["64Gi"])
        entry["defaultRequest"] = some(cpu=[2], memory=["32Gi"])
    if dice.random() < 0.2:
        entry["maxLimitRequestRatio"] = {"cpu": 2}
    return item("LimitRange", "limits", spec={"limits": [entry]})


def random_resources(dice, gpus):
    requests = {"cpu": dice.choice([None, "250m", 2, 6]), "memory": dice.choice([None, None, "4Gi", "100Gi"])}
    limits = {"cpu": dice.choice([None, None, 4, 6]), "memory": dice.choice([None, "60Gi", "100Gi"]), GPU: gpus}
    return {
        "resources": {
            name: {k: v for k, v in it.items() if v} for name, it in [("requests", requests), ("limits", limits)]
        }
    }


def real_verdict(cloud, manifest):
    """On a cluster with nothing on it."""
    try:
        cloud.call("POST", cloud.path(manifest, named=False), manifest)
    except control_plane.ApiError:
        return "refused"
    until(lambda: is_judged(cloud.call("GET", cloud.path(manifest))))
    is_bound = "nodeName" in cloud.call("GET", cloud.path(manifest))["spec"]
    cloud.delete(manifest)
    return "bound" if is_bound else "pending"


def test_limit_ranges(cloud, gpus):
    dice, seen = random.Random(7), set()
    cloud.create(node("wrk-1"))
    for _ in range(20):
        namespace = new_namespace(cloud, random_range(dice))
        for _ in range(4):
            manifest = changed(workload("Pod", namespace), "container", random_resources(dice, dice.choice([1, 8])))
            manifest["spec"]["containers"] += [sidecar(**random_resources(dice, 0))] * dice.randrange(2)
            ours, real = verdict(gpus, manifest), real_verdict(cloud, manifest)
            assert ours["verdict"] == ("fits" if real == "bound" else "never"), (manifest, real, ours["causes"])
            seen.add(real)
        for request in ("1", "8", "2 cpu=6 mem=100G"):
            typed = gpus(f"snippet {request} ns={namespace} -o json").json
            if typed["verdict"] == "fits":
                assert real_verdict(cloud, yaml.safe_load(typed["snippet"])) == "bound", typed["snippet"]
            else:
                assert typed["causes"][0]["code"] == "out_of_range" and request != "1"
    assert seen == {"bound", "pending", "refused"}


def test_runtime_classes(cloud, gpus):
    dice, seen = random.Random(3), set()
    cloud.create(
        node("plain", cpu=8, labels={"pool": "plain"}), node("kata", cpu=16, labels={"pool": "kata"}, taints=["kata"])
    )
    for number in range(6):
        scheduling = {"nodeSelector": [{}, {"pool": "kata"}, {"pool": "plain"}][number % 3]}
        scheduling["tolerations"] = [{"key": "kata", "operator": "Exists"}] * (number < 4)
        overhead = {"overhead": {"podFixed": {"cpu": 3}}} if number != 2 else {}
        cloud.create(
            item(
                "RuntimeClass",
                f"class-{number}",
                version="node.k8s.io/v1",
                handler="runc",
                scheduling=scheduling,
                **overhead,
            )
        )
    with_a_quota = new_namespace(cloud, quota(None, {"requests.cpu": 7}))
    until(lambda: cloud.items(f"/api/v1/namespaces/{with_a_quota}/resourcequotas")[0]["status"])
    at_most_six = item("LimitRange", "limits", spec={"limits": [{"type": "Pod", "max": {"cpu": 6}}]})
    namespaces = [*[new_namespace(cloud)] * 3, new_namespace(cloud, at_most_six)]

    def asking(namespace, cpu, **spec):
        return changed(changed(workload("Pod", namespace), "container", resources({"cpu": cpu})), "pod", spec)

    manifests = [asking(with_a_quota, cpu, runtimeClassName="class-0") for cpu in (5, 4)]
    for _ in cases(40):
        spec = {"runtimeClassName": f"class-{dice.randrange(7)}"}
        spec |= dice.choice(
            [{}, {}, {}, {"nodeSelector": {"pool": "plain"}}, {"overhead": {"cpu": dice.choice([1, 3])}}]
        )
        manifests.append(asking(dice.choice(namespaces), dice.choice([4, 6, 6, 14]), **spec))
    for manifest in manifests:
        ours, real = verdict(gpus, manifest), real_verdict(cloud, manifest)
        assert ours["verdict"] == ("fits" if real == "bound" else "never"), (manifest, real, ours["causes"])
        seen.add(real)
    assert seen == {"bound", "pending", "refused"}


def test_a_runtime_is_read_from_the_cluster_and_only_its_jobs_need_the_right(cloud, gpus, monkeypatch):
    version, namespace = "trainer.kubeflow.org/v1alpha1", new_namespace(cloud)
    jobs = [{"name": "node", "template": {"spec": workload("Job", namespace)["spec"]}}]
    runtime = item(
        "ClusterTrainingRuntime", "torch", version=version, spec={"template": {"spec": {"replicatedJobs": jobs}}}
    )
    job = item("TrainJob", "train", namespace, version=version, spec={"runtimeRef": {"name": "torch"}})
    cloud.create(node("wrk-1"))
    assert verdict(gpus, job)["causes"][0]["text"] == "there is no ClusterTrainingRuntime torch"
    cloud.create(definition(runtime))
    cloud.kubectl("wait", "--for=condition=Established", "crd", "--all")
    cloud.create(runtime)
    assert verdict(gpus, job)["verdict"] == "fits"

    groups = sorted({kind.group for kind in kinds.ALL} - {"trainer.kubeflow.org", "node.k8s.io"})
    token = cloud.account("no-runtimes", [{"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list"]}])
    monkeypatch.setenv("KUBECONFIG", cloud.write_kubeconfig("no-runtimes", {"token": token}))
    plain = workload("Pod", namespace)
    until(lambda: not gpus("free -o json").err)
    files = [job, changed(plain, "pod", {"runtimeClassName": "kata"}), plain]
    assert [verdict(gpus, it)["verdict"] for it in files] == ["unknown", "unknown", "fits"]


def test_a_quota_needs_every_container_to_state_what_it_counts_unless_a_default_does(cloud, gpus):
    cloud.create(node("wrk-1"))
    counts_cpu = quota(None, {"requests.cpu": 100})
    default = item("LimitRange", "limits", spec={"limits": [{"type": "Container", "defaultRequest": {"cpu": 1}}]})
    for objects, words in [([counts_cpu], "needs requests.cpu in every container"), ([counts_cpu, default], None)]:
        namespace = new_namespace(cloud, *objects)
        until(lambda: cloud.items(f"/api/v1/namespaces/{namespace}/resourcequotas")[0]["status"])  # noqa: B023
        manifest = changed(workload("Pod", namespace), "container", resources(requests={"cpu": 1}))
        assert_agrees(cloud, gpus, changed(manifest, "pod", {"initContainers": [sidecar()]}), words)


def test_a_running_pod_shows_that_the_cluster_adds_the_toleration(cloud, gpus):
    cloud.create(node("wrk-1", taints=[TAINT]))
    namespace = new_namespace(cloud)
    cloud.create(pod(f"{namespace}/running", "wrk-1"))
    manifest = workload("Pod", namespace)
    assert (verdict(gpus, manifest)["verdict"], real_verdict(cloud, manifest)) == ("fits", "bound")


def test_a_toleration_that_its_author_wrote_shows_nothing(kube, gpus):
    own = [{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}]
    kube.create(node("wrk-1", taints=[TAINT]), pod("default/running", "wrk-1", tolerations=own))
    manifest = workload("Pod", "default")
    assert (verdict(gpus, manifest)["verdict"], real_verdict(kube, manifest)) == ("never", "pending")
