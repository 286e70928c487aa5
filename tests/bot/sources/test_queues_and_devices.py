"""Kueue's queues and DRA's devices, where upstream does something that their names don't suggest."""

import json

import pytest

from tests.support.objects import (
    DRIVER,
    GPU,
    claim,
    container,
    controller,
    device,
    item,
    node,
    pod,
    quota,
    resource_slice,
    workload,
)

BARE = node("n", {}, {})
CARDS = resource_slice("n", [device(f"gpu-{n}") for n in range(2)])


def cluster_queue(nominal, used=0, cohort="", **resource):
    flavors = [{"name": "f", "resources": [{"name": GPU, "nominalQuota": nominal, **resource}]}]
    status = {"flavorsReservation": [{"name": "f", "resources": [{"name": GPU, "total": used}]}]}
    return item(
        "ClusterQueue", "cq", spec={"cohortName": cohort, "resourceGroups": [{"flavors": flavors}]}, status=status
    )


def local_queue(name, **spec):
    return item("LocalQueue", name, "nlp", spec={"clusterQueue": "cq", **spec})


def judged(ask, items, gpus, queue=None, **spec):
    labels = {"kueue.x-k8s.io/queue-name": queue} if queue else {}
    template = {"spec": {"containers": [container(gpus)], **spec}}
    with open("job.json", "w") as file:
        json.dump(controller("Job", "j", "nlp", meta={"labels": labels}, template=template), file)
    return ask(items, "free -f job.json -o json").json


def test_a_default_local_queue_takes_the_jobs_that_name_none(ask):
    items = [node("n"), cluster_queue(2, used=2), local_queue("default")]
    for answer in (judged(ask, items, 1), ask(items, "free 1 ns=nlp -o json").json):
        assert (answer["verdict"], answer["causes"][0]["code"], answer["fits"]) == ("waits", "over_quota", [])
    elsewhere = ask([*items[:2], local_queue("q")], "free 1 ns=nlp -v").out
    assert "no quota" not in elsewhere and "sent to a queue" in elsewhere


def test_borrowing_has_a_ceiling_and_a_local_queue_can_be_stopped(ask):
    lender = cluster_queue(8, cohort="all") | {"metadata": {"name": "lender"}}
    items = [node("n"), lender, cluster_queue(2, cohort="all", borrowingLimit=1), local_queue("q")]
    assert [judged(ask, items, gpus, "q")["verdict"] for gpus in (3, 4)] == ["unknown", "never"]
    assert judged(ask, items, 8, "q")["causes"][0]["limit"] == 3
    stopped = judged(ask, [*items[:3], local_queue("q", stopPolicy="Hold")], 1, "q")
    assert stopped["verdict"] == "waits" and "local queue nlp/q is stopped" in stopped["causes"][0]["text"]


@pytest.mark.parametrize(
    ("message", "verdict", "words"),
    [
        (
            "flavor a > maximum capacity (2), insufficient unused quota in flavor b",
            "waits",
            "waiting for quota in its Kueue queue",
        ),
        ("ClusterQueue cq doesn't exist", "never", "missing or misconfigured"),
        ("LocalQueue q is stopped", "waits", "queue is stopped"),
        ("workload namespace doesn't match ClusterQueue selector", "never", "is closed to its namespace"),
        ("resource nvidia.com/gpu unavailable in ClusterQueue", "never", "has no quota for a resource"),
    ],
)
def test_kueue_s_messages(ask, message, verdict, words):
    answer = ask([node("n"), workload("a/w", [(1, 1)], message)], "why w -o json").json
    assert answer["verdict"] == verdict and words in answer["waiting"][0]["explanation"]


def test_a_workload_that_asks_through_a_claim_template_is_in_the_queue(ask):
    queued = workload("a/w", [(2, 0)])
    queued["spec"]["podSets"][0]["template"]["spec"]["resourceClaims"] = [{"resourceClaimTemplateName": "t"}]
    template = item("ResourceClaimTemplate", "t", "a", spec={"spec": claim("a/t", 2)["spec"]})
    assert ask([BARE, CARDS, queued, template], "why w -o json").json["gpus"] == 4
    assert ask([BARE, CARDS, queued], "why w -o json").json["waiting"][0]["name"] == "w"


@pytest.mark.parametrize(("narrowing", "verdict"), [("", "fits"), (" && device.attributes['x'].y == 1", "unknown")])
def test_a_site_s_own_device_class(ask, narrowing, verdict):
    selectors = [{"cel": {"expression": f"device.driver == '{DRIVER}'{narrowing}"}}]
    items = [
        BARE,
        CARDS,
        item("DeviceClass", "h100", spec={"selectors": selectors}),
        claim("a/c", 2, device_class="h100"),
    ]
    items += [claim("a/nic", device_class="nic"), pod("a/other", gpus=0, resourceClaims=[{"resourceClaimName": "nic"}])]
    items.append(pod("a/w", gpus=0, resourceClaims=[{"resourceClaimName": "c"}]))
    assert [(it["name"], it["gpus"]) for it in ask(items, "queue -o json").json["waiting"]] == [("w", 2)]
    assert ask(items, "why w -o json").json["verdict"] == verdict


@pytest.mark.parametrize(
    ("selector", "effect", "free"),
    [
        ({"driver": DRIVER, "pool": "n"}, "NoSchedule", 0),
        ({"device": "gpu-1"}, "NoExecute", 1),
        ({}, "NoSchedule", 0),
        (None, "NoSchedule", 2),
        ({"pool": "other"}, "NoSchedule", 2),
        ({}, "None", 2),
    ],
)
def test_a_device_taint_rule_takes_gpus_out(ask, selector, effect, free):
    rule = item("DeviceTaintRule", "r", spec={"deviceSelector": selector, "taint": {"key": "bad", "effect": effect}})
    (found,) = ask([BARE, CARDS, rule], "nodes -o json").json["nodes"]
    assert (found["pools"][0]["free"], bool(found["faults"])) == (free, free < 2)


def test_a_card_in_a_virtual_machine_is_held(ask):
    listed = [device("vfio-0", "vfio"), device("gpu-1"), device("vfio-1", "vfio")]
    items = [BARE, resource_slice("n", listed), claim("a/vm", on="n", devices=["vfio-0"], pods=["vm"])]
    (found,) = ask(items, "nodes -o json").json["nodes"]
    assert (found["cards"], found["pools"][0]["held"], found["pools"][0]["free"]) == (2, 1, 1)


def test_amd_partitions_have_cards(ask):
    parts = [
        device(f"gpu-{n}", attributes={"partitionProfile": "cpx_nps4", "parentPciAddr": f"0000:0{n // 8}:00.0"})
        for n in range(16)
    ]
    assert ask([BARE, resource_slice("n", parts, driver="gpu.amd.com")], "nodes -o json").json["nodes"][0]["cards"] == 2


def test_a_card_that_claims_share_has_every_holder_and_room_left(ask):
    items = [BARE, resource_slice("n", [device("gpu-0", allowMultipleAllocations=True)])]
    items += [
        claim(f"{it}/c", on="n", devices=["gpu-0"], pods=["p"], consumedCapacity={"memory": "10Gi"}) for it in "ab"
    ]
    assert [holder["team"] for holder in ask(items, "busy -o json").json["holders"]] == ["a", "b"]
    verdicts = [ask(items, f"free {words} -o json").json["verdict"] for words in ("shared 60gb", "shared 61gb", "1")]
    assert verdicts == ["fits", "waits", "waits"]
    assert "memory: 61440Mi" in ask(items, "snippet shared 60gb").out


def test_a_quota_on_a_class_s_own_resource_name(ask):
    key = f"requests.deviceclass.resource.kubernetes.io/{DRIVER}"
    assert ask([BARE, CARDS, quota("a", {key: 1})], "free 2 ns=a -o json").json["verdict"] == "never"


def test_the_claim_template_is_in_the_version_that_the_cluster_serves(ask):
    out = ask([BARE, CARDS | {"apiVersion": "resource.k8s.io/v1beta1"}], "snippet").out
    assert "apiVersion: resource.k8s.io/v1beta1" in out and "exactly" not in out


@pytest.mark.parametrize(
    ("operator", "value", "verdict"), [("Gt", "900", "fits"), ("Gt", "950", "never"), ("Lt", "951", "fits")]
)
def test_tolerations_that_compare_numbers(ask, operator, value, verdict):
    tolerations = [{"key": "sla", "operator": operator, "value": value}]
    assert judged(ask, [node("n", taints=["sla=950"])], 1, tolerations=tolerations)["verdict"] == verdict
