"""Seeded random clusters on the real control plane: every verdict must match the scheduler's."""

import json
import random
from collections import Counter
from typing import NamedTuple

import pytest
import yaml

from tests.support.machine import until
from tests.support.objects import A100, DRIVER, GPU, H100, claim, container, device, node, pod, quota, resource_slice
from tests.support.oracle import device_class, is_judged, pinned, quota_admits, settle, where_it_binds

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
    for seed in range(5):
        dice = random.Random(seed)
        kube.wipe()
        styles = build(kube, dice)
        for round_ in range(16):
            words, probes = (manifest_request if round_ % 4 == 3 else typed_request)(dice, styles)
            answer = gpus(f"{words} -o json").json
            ours = {fit["node"] for fit in answer["fits"]}
            under_quota = {fit["node"] for fit in gpus(f"{words} ns=capped -o json").json["fits"]}
            # Whether a container may have several shares is the kubelet's to say, and none runs here.
            in_doubt = {miss["node"] for miss in answer["near_misses"] if "time-slice" in miss["reasons"][0]}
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
    assert verdicts["fits"] + verdicts["refused"] >= 1000 and min(verdicts.values()) >= 50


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


def test_why_names_the_taint_that_the_scheduler_does_not(kube, gpus):
    kube.create(node("kept", taints=["team=a"]), node("other", {"amd.com/gpu": 1}, {}))
    kube.create(pod("a/stuck"))
    until(lambda: is_judged(kube.items("/api/v1/pods")[0]))
    assert "doesn't tolerate the taint team=a" in gpus("why stuck").out
