"""Seeded random clusters on the real control plane: every verdict must match the scheduler's."""

import json
import random
from collections import Counter
from typing import NamedTuple

import pytest
import yaml

from bot.config import Config
from bot.engine import judge
from bot.model.reasons import OverQuota
from bot.sources.job_files import read_job_file
from tests.support.machine import until
from tests.support.objects import (
    A100,
    DRIVER,
    GPU,
    H100,
    claim,
    container,
    controller,
    device,
    item,
    node,
    pod,
    quota,
    resource_slice,
)
from tests.support.oracle import device_class, is_judged, pinned, quota_admits, settle, snapshot_now, where_it_binds
from tests.support.seeds import SHARE, cases
from tests.support.track_records import make_shaky

SLICE = "nvidia.com/mig-1g.10gb"
MARKS = [{"key": GPU, "operator": "Exists"}, {"key": "dedicated", "operator": "Exists"}]
ANYWHERE = [{"operator": "Exists"}]
UNREADY = "node.kubernetes.io/not-ready"


class Style(NamedTuple):
    advertised: dict
    labels: dict
    resources: dict  # by the words that ask for them; None is a claim


STYLES = [
    Style({GPU: 8}, H100, {"": GPU, "h100": GPU}),
    Style({GPU: 4}, A100, {"": GPU}),
    Style({GPU: 2, SLICE: 7}, H100, {"": GPU, "h100": GPU, "1g.10gb": SLICE}),
    Style({GPU: 7}, {f"{GPU}.product": "A100-SXM4-80GB-MIG-1g.10gb"}, {"1g.10gb": GPU}),
    Style({GPU: 8}, {f"{GPU}.product": "Tesla-T4-SHARED", f"{GPU}.replicas": "4"}, {"shared": GPU}),
    Style({"amd.com/gpu": 8}, {"amd.com/gpu.product-name": "MI300X"}, {"": "amd.com/gpu"}),
    Style({}, {}, {"": None, "h100": None}),
]


def random_node(dice, name, style, site_taints):
    taints = [
        *site_taints,
        *dice.choice([[], [], [], [GPU], ["team=a"], ["team=b:NoExecute"], ["x=y:PreferNoSchedule"]]),
    ]
    ready = dice.random() > 0.08
    return node(
        name,
        style.advertised,
        style.labels | {"zone": dice.choice("ab"), "rank": str(dice.randrange(10))},
        healthy=dice.randint(0, 2) if GPU in style.advertised and dice.random() < 0.12 else None,
        cpu=dice.choice([8, 16, 64]),
        gib=dice.choice([16, 64, 256]),
        slots=dice.choice([2, 3, 110, 110, 110]),
        cordoned=dice.random() < 0.08,
        ready=str(ready),
        taints=taints + [UNREADY] * (not ready),  # as the node controller would
    )


def random_pod(dice, label, on, resources):
    def gpus():
        return {dice.choice(resources): dice.randint(1, 2)} if resources and dice.random() < 0.7 else 0

    extras = dice.choice(
        [
            {},
            {"initContainers": [container(gpus(), dice.randint(1, 6), 1, name="init")]},
            {
                "initContainers": [
                    container(gpus(), 1, 2, name="side", restartPolicy="Always"),
                    container(gpus(), 3, name="init"),
                ]
            },
            {"resources": {"requests": {"cpu": "5", "memory": "9Gi"}, "limits": {"cpu": "5", "memory": "9Gi"}}},
        ]
    )
    phase = dice.choice(["Running", "Running", "Running", "Pending", "Succeeded", "Failed"])
    return pod(label, on, gpus(), dice.choice(["500m", 1, 4]), dice.choice([1, 4, 8]), phase=phase, **extras)


def build(kube, dice):
    styles = {f"n{n}": STYLES[n % len(STYLES)] for n in range(21)}
    site_taints = dice.choice([[], ["dedicated=gpu"]])
    items = [device_class(), *(random_node(dice, name, style, site_taints) for name, style in styles.items())]
    claimers = []
    for name, style in styles.items():
        items += [random_pod(dice, f"load/{name}-{n}", name, list(style.advertised)) for n in range(dice.randrange(3))]
        if not style.advertised:
            items.append(resource_slice(name, [device(f"gpu-{n}") for n in range(6)]))
            items.append(claim(f"load/{name}", dice.randint(1, 3)))
            uses = {"resourceClaims": [{"name": "gpus", "resourceClaimName": name}], "tolerations": ANYWHERE}
            claimers += [pinned(pod(f"load/{name}-sharer-{n}", None, 0, **uses), name) for n in range(2)]

    # A real preemption: with no kubelet the victim never finishes leaving, so the node stays promised.
    styles["promised"] = STYLES[0]
    items += [node("promised", taints=site_taints), pod("load/victim", "promised", 2)]
    urgent = pod("load/urgent", None, 7, priorityClassName="system-cluster-critical", tolerations=ANYWHERE)
    hard = {f"requests.{GPU}": dice.randint(1, 4), f"limits.{GPU}": 0, "requests.cpu": dice.choice([3, 30])}
    hard |= {f"{DRIVER}.deviceclass.resource.k8s.io/devices": 2, f"requests.{SLICE}": 1}
    items += [quota("capped", hard), quota("capped", {"pods": 0}, name="deadlines", scopes=["Terminating"])]
    kube.create(*items)
    settle(kube)
    kube.create(*claimers, pinned(urgent, "promised"), pod("capped/first", "elsewhere", 1))
    until(lambda: all(map(is_judged, kube.items("/api/v1/namespaces/load/pods"))))
    until(lambda: kube.call("GET", kube.path(urgent))["status"].get("nominatedNodeName"))
    until(lambda: kube.items("/api/v1/resourcequotas")[1]["status"].get("used", {}).get(f"requests.{GPU}") == "1")
    settle(kube)
    return styles


def typed_request(dice, styles):
    """The words, and for each node the pod that they stand for."""
    gpus, what = dice.choice([1, 1, 2, 2, 3, 4, 6]), dice.choice(["", "", "", "h100", "1g.10gb", "shared"])
    cpu, gib, team = (
        dice.choice([None, None, 2, 12]),
        dice.choice([None, None, 10, 60]),
        dice.choice([None, None, "a", "b"]),
    )
    options = {"cpu": cpu, "mem": gib and f"{gib}Gi", "tolerate": team and f"team={team}"}
    words = " ".join([f"free {gpus} {what}", *(f"{name}={value}" for name, value in options.items() if value)])
    tolerations = MARKS + ([{"key": "team", "value": team}] if team else [])
    probes = {}
    for name, style in styles.items():
        if what in style.resources:
            resource = style.resources[what]
            probe = pod(
                "probe", None, {resource: gpus} if resource else 0, cpu or gpus, gib or gpus, tolerations=tolerations
            )
            probes[name] = (probe, 0 if resource else gpus)
    return words, probes


def manifest_request(dice, styles):
    expression = dice.choice(
        [("zone", "In", ["a"]), ("zone", "NotIn", ["a"]), ("rank", "Gt", ["4"]), (f"{GPU}.memory", "Exists", [])]
    )
    terms = [{"matchExpressions": [dict(zip(("key", "operator", "values"), expression, strict=True))]}]
    terms += [{"matchExpressions": [{"key": "rank", "operator": "Lt", "values": ["2"]}]}] * dice.randrange(2)
    spec = {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}},
        "nodeSelector": dice.choice([{}, {}, {"zone": "b"}]),
        "tolerations": dice.choice(
            [[], MARKS, MARKS, [*MARKS, {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]]
        ),
    }
    probe = pod("probes/probe", None, dice.choice([1, 2, {SLICE: 2}]), 2, 2, **spec)
    with open("pod.yaml", "w") as file:
        yaml.safe_dump(probe, file)
    return "free -f pod.yaml", dict.fromkeys(styles, (probe, 0))


def test_every_verdict_matches(kube, gpus):
    verdicts, unknown = Counter(), 0
    for seed in cases(5):
        dice = random.Random(seed)
        kube.wipe()
        styles = build(kube, dice)
        for round_ in range(16):
            words, probes = (manifest_request if round_ % 4 == 3 else typed_request)(dice, styles)
            answer = gpus(f"{words} -o json").json
            ours = {fit["node"] for fit in answer["fits"]}
            under_quota = {fit["node"] for fit in gpus(f"{words} ns=capped -o json").json["fits"]}
            # Whether a container may have several shares is the kubelet's to say, and none runs here.
            in_doubt = {miss["node"] for miss in answer["near_misses"] if "one shared GPU" in miss["reasons"][0]}
            assert all("shared" in styles[name].resources for name in in_doubt)
            theirs = where_it_binds(kube, probes)
            assert in_doubt <= theirs, f"seed {seed}: {words}"
            unknown += len(in_doubt)
            theirs -= in_doubt
            probes = {name: probe for name, probe in probes.items() if name not in in_doubt}
            assert ours == theirs, f"seed {seed}: {words}"
            assert under_quota == {name for name in theirs if quota_admits(kube, "capped", *probes[name])}, (
                f"seed {seed}: {words}"
            )
            verdicts.update(fits=len(theirs), refused=len(probes) - len(theirs), over_quota=len(theirs - under_quota))
    print(json.dumps({**verdicts, "unknown": unknown}))
    assert verdicts["fits"] + verdicts["refused"] >= 1000 * SHARE and min(verdicts.values()) >= 50 * SHARE


DISK, PAGES, EFA, RDMA = "ephemeral-storage", "hugepages-2Mi", "vpc.amazonaws.com/efa", "rdma/hca"
ON_NODES = {DISK: ["30Gi", "100Gi", "200G"], PAGES: ["0", "1Gi", "4Gi"], EFA: ["0", "4", "8"], RDMA: ["2", "1k"]}
IN_PODS = {DISK: ["5Gi", "20Gi", "45G"], PAGES: ["512Mi", "1Gi"], EFA: ["1", "4"], RDMA: ["1", "2"]}
QUOTAS = {
    "disk": {"requests.ephemeral-storage": "25Gi", f"limits.{EFA}": 0, RDMA: 0},
    "bare": {DISK: "25Gi", PAGES: "512Mi"},
    "limits": {"limits.ephemeral-storage": "25Gi"},
    "devices": {f"requests.{EFA}": 3, f"requests.{RDMA}": 1, f"requests.{PAGES}": "512Mi"},
    "defaults": {"limits.ephemeral-storage": "50Gi", f"requests.{RDMA}": 1},
}
DEFAULTS = {"type": "Container", "defaultRequest": {DISK: "25Gi"}, "default": {DISK: "46G", RDMA: "1"}}


def random_container(dice, name, number, gpus=0, **more):
    """`number` tells its ports from those of the pod's other containers, as the API server demands."""
    asked = {resource: dice.choice(sizes) for resource, sizes in IN_PODS.items() if dice.random() < 0.25}
    made = container(asked | ({GPU: gpus} if gpus else {}), "100m", 1, name=name, **more)
    if DISK in asked and dice.random() < 0.4:
        made["resources"]["limits"] = {key: size for key, size in made["resources"]["limits"].items() if key != DISK}
    port = {"containerPort": 8000 + number, "protocol": dice.choice(["TCP", "TCP", "TCP", "UDP"])}
    port |= dice.choice([{}, {"hostPort": 8000 + number}])
    port |= dice.choice([{}, {"hostIP": "0.0.0.0"}, {"hostIP": "127.0.0.1"}, {"hostIP": "127.0.0.2"}])
    return made | {"ports": [port]}


def random_spec(dice, gpus):
    numbers = dice.sample(range(3), 3)
    steps = [
        random_container(dice, "side", numbers[1], restartPolicy="Always"),
        random_container(dice, "init", numbers[2]),
    ]
    spec = {
        "containers": [random_container(dice, "main", numbers[0], gpus)],
        "initContainers": dice.sample(steps, dice.choice([0, 0, 1, 2])),
        "hostNetwork": dice.random() < 0.4,
    }
    if dice.random() < 0.1:
        spec["resources"] = {"limits": {"memory": "4Gi", PAGES: "3Gi"}}
    return spec


def build_with_other_resources(kube, dice):
    """The nodes' names, by whether they have GPUs."""
    names = {True: [f"gpu-{n}" for n in range(14)], False: [f"plain-{n}" for n in range(6)]}
    overhead = {"podFixed": {DISK: "7Gi"}}
    runtime = item("RuntimeClass", "heavy", version="node.k8s.io/v1", handler="heavy", overhead=overhead)
    kube.kubectl("apply", "-f", "-", stdin=json.dumps(runtime))
    items = [node("spare", labels={"name": "spare"}), item("LimitRange", "r", "defaults", spec={"limits": [DEFAULTS]})]
    items += [quota(namespace, hard) for namespace, hard in QUOTAS.items()]
    for has_gpus, alike in names.items():
        for name in alike:
            advertised = {resource: dice.choice(sizes) for resource, sizes in ON_NODES.items() if dice.random() < 0.85}
            taints = ["team=a"] * (not has_gpus and dice.random() < 0.3)
            items.append(node(name, advertised | ({GPU: 4} if has_gpus else {}), {"name": name}, taints=taints))
            for number in range(dice.randrange(3)):
                spec = random_spec(dice, 0) | dice.choice([{}, {}, {"runtimeClassName": "heavy"}])
                items.append(
                    pod(f"load/{name}-{number}", name, phase=dice.choice(["Running"] * 4 + ["Failed"]), **spec)
                )
    kube.create(*items)
    until(lambda: all(it["status"].get("used") for it in kube.items("/api/v1/resourcequotas")))
    settle(kube)
    return names


def kept_to(names, spec):
    terms = [{"matchExpressions": [{"key": "name", "operator": "In", "values": names}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return spec | {"affinity": {"nodeAffinity": required}}


def how_many_bind(kube, spec, copies):
    kube.create(*(pod(f"probes/copy-{number}", **spec) for number in range(copies)))
    until(lambda: all(map(is_judged, kube.items("/api/v1/namespaces/probes/pods"))))
    bound = sum("nodeName" in it["spec"] for it in kube.items("/api/v1/namespaces/probes/pods"))
    kube.clear("probes")
    settle(kube)
    return bound


def test_other_resources_and_host_ports_match(kube, gpus):
    def judged(document):
        job = read_job_file("job", json.dumps(document).encode(), Config(), None, None)
        judgement = judge(snapshot, job.submitted_to(snapshot, job.team))
        assert judgement.verdict != "unknown", document
        return judgement

    def starts(document):
        return judged(document).verdict == "fits"

    dice, seen = random.Random(0), Counter()
    names = build_with_other_resources(kube, dice)
    snapshot = snapshot_now()
    for _ in range(14):
        spec = kept_to(names[True], random_spec(dice, 1))
        theirs = where_it_binds(kube, dict.fromkeys(names[True], (pod("probes/p", **spec), 0)))
        assert {offer.node.name for offer in judged(pod("probes/p", **spec)).survey.offers} == theirs, spec
        seen.update(fits=len(theirs), refused=len(names[True]) - len(theirs))

        for namespace in QUOTAS if theirs else ():
            probe = pod(f"{namespace}/p", **spec)
            is_admitted = quota_admits(kube, namespace, probe, 0)
            assert is_admitted != any(isinstance(cause, OverQuota) for cause in judged(probe).causes), probe
            seen["within_quota" if is_admitted else "over_quota"] += 1

    for _ in range(6):
        spec = kept_to(dice.sample(names[True], 3), random_spec(dice, 1))
        room = how_many_bind(kube, spec, 12)
        for members in (room, room + 1) if room else (1,):
            gang = controller("Job", "gang", "probes", parallelism=members, template={"spec": spec})
            assert starts(gang) == (members == room), gang
            seen["gangs"] += 1

        launcher = kept_to(dice.sample(names[False], 3), random_spec(dice, 0))
        worker = kept_to(["spare"], {"containers": [container(8)]})
        roles = {"Launcher": {"template": {"spec": launcher}}, "Worker": {"replicas": 1, "template": {"spec": worker}}}
        job = item("MPIJob", "mpi", "probes", version="kubeflow.org/v2beta1", spec={"mpiReplicaSpecs": roles})
        is_bound = how_many_bind(kube, launcher, 1) == 1
        assert starts(job) == is_bound, job
        seen["launched" if is_bound else "not_launched"] += 1

    # A typed request is given the namespace's defaults, as its snippet will be.
    as_given = {"containers": [container({GPU: 1, DISK: "25Gi", RDMA: 1}, 1, 1)]}
    theirs = where_it_binds(kube, dict.fromkeys(names[True], (pod("probes/p", **as_given), 0)))
    assert {fit["node"] for fit in gpus("free 1 ns=defaults -o json").json["fits"]} == theirs
    kube.delete(item("LimitRange", "r", "defaults"))
    print(json.dumps(seen))
    assert len(seen) == 7


@pytest.mark.parametrize(
    ("words", "target"),
    [
        ("4 a100", "marked"),
        ("8 h100 tolerate=team=a cpu=1500m", "kept"),
        ("2 1g.10gb", "sliced"),
        ("2 l4 ns=strict", "dra"),
    ],
)
def test_the_snippet_binds_where_we_said(kube, gpus, words, target):
    kube.create(
        device_class(),
        node("marked", 4, A100, taints=[f"{GPU}=present"]),
        node("kept", taints=["team=a:NoExecute"]),
        node("sliced", {GPU: 4, SLICE: 7}),
        node("dra", {}, {}),
        resource_slice("dra", [device(f"gpu-{n}", model="NVIDIA L4") for n in range(2)]),
        quota("strict", {"limits.cpu": 8, "requests.memory": "8Gi"}),
    )
    until(lambda: kube.items("/api/v1/resourcequotas")[0]["status"].get("used"))
    kube.kubectl("apply", "-f", "-", stdin=gpus(f"snippet {words} -o plain").out)
    assert until(lambda: kube.items("/api/v1/pods")[0]["spec"].get("nodeName")) == target


@pytest.mark.parametrize(("shaky", "has_labels"), [(1, True), (2, False), (12, True), (12, False)])
def test_the_snippet_binds_off_the_shaky_nodes_until_they_alone_have_room(kube, gpus, monkeypatch, shaky, has_labels):
    def host(name, **amounts):
        return node(name, labels=H100 | ({"kubernetes.io/hostname": f"{name}.lab"} if has_labels else {}), **amounts)

    def bound(name):
        kube.kubectl("apply", "-f", "-", stdin=snippet.replace("gpu-job", name))
        return until(lambda: kube.items(f"/api/v1/pods?fieldSelector=metadata.name={name}")[0]["spec"].get("nodeName"))

    names = [f"shaky-{number}" for number in range(shaky)]
    kube.create(*map(host, names), host("steady", cpu=9, gib=9))  # the scheduler likes the roomier ones better
    make_shaky(monkeypatch, dict.fromkeys(names, 2))
    snippet = gpus("snippet 8 -o plain").out
    assert bound("first") == "steady"
    assert bound("second") in names


def nodes_of_pods(kube, prefix, number):
    """Once the scheduler has judged so many."""

    def judged():
        pods = [it for it in kube.items("/api/v1/pods") if it["metadata"]["name"].startswith(prefix)]
        return len(pods) == number and all(map(is_judged, pods)) and pods

    return Counter(it["spec"].get("nodeName") for it in until(judged))


def test_a_waiting_snippet_binds_to_whichever_right_node_comes_free(kube, gpus):
    holders = {name: pod(f"a/on-{name}", name, 8) for name in ("first", "marked", "left-out")}
    kube.create(node("first"), node("marked", taints=[f"{GPU}=present"]), node("left-out"), node("older", 8, A100))
    kube.create(*holders.values())
    answer = gpus("snippet 8 h100 exclude=left-* -o json").json
    assert answer["verdict"] == "waits"
    kube.delete(holders["left-out"])
    kube.kubectl("apply", "-f", "-", stdin=answer["snippet"])
    assert nodes_of_pods(kube, "gpu-job", 1) == {None: 1}
    kube.delete(holders["marked"])
    until(lambda: nodes_of_pods(kube, "gpu-job", 1) == {"marked": 1})


def test_an_interactive_snippet_binds_under_a_quota_that_demands_a_deadline(kube, gpus):
    kube.create(node("only"), quota("brief", {f"requests.{GPU}": 0}, scopes=["NotTerminating"]))
    until(lambda: kube.items("/api/v1/resourcequotas")[0]["status"].get("used"))
    assert gpus("snippet ns=brief -o json").json["verdict"] == "never"
    answer = gpus("snippet interactive ns=brief -o json").json
    kube.kubectl("apply", "-f", "-", stdin=answer["snippet"])
    assert nodes_of_pods(kube, "gpu-shell", 1) == {answer["node"]: 1}
    assert kube.items("/api/v1/pods")[0]["spec"]["activeDeadlineSeconds"] == 3600
    assert answer["snippet"].endswith("kubectl exec -it -n brief gpu-shell -- bash")


def test_a_sweep_s_snippet_fills_the_nodes_that_have_its_cuda(kube, gpus):
    def host(name, major, minor):
        cuda = "nvidia.com/cuda.runtime-version"
        return node(name, labels=H100 | {f"{cuda}.major": major, f"{cuda}.minor": minor})

    kube.create(host("old", "12", "2"), host("new", "12", "8"), host("newest", "13", "0"), node("untold"))
    kube.kubectl("apply", "-f", "-", stdin=gpus("snippet 4 tasks=5 cuda=12.4 time=1h -o plain").out)
    assert nodes_of_pods(kube, "gpu-job", 5) == {"new": 2, "newest": 2, None: 1}


def test_why_names_the_taint_that_the_scheduler_does_not(kube, gpus):
    kube.create(node("kept", taints=["team=a"]), node("other", {"amd.com/gpu": 1}, {}))
    kube.create(pod("a/stuck"))
    until(lambda: is_judged(kube.items("/api/v1/pods")[0]))
    assert "toleration to use the nodes marked team=a" in gpus("why stuck").out
