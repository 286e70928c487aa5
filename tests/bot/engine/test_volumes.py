"""Volume claims, through the command line. tests/real has the scheduler's own word on the same rules."""

import json
from pathlib import Path

import pytest

from bot.model.volumes import HOSTNAME
from tests.support.objects import (
    H100,
    bound_claim,
    container,
    controller,
    csi_node,
    item,
    mounting,
    node,
    pod,
    quota,
    storage_class,
    volume,
    volume_claim,
)

ZONE = "topology.kubernetes.io/zone"
NODES = [node(name, 8, H100 | {HOSTNAME: name, ZONE: zone}) for name, zone in zip("abc", "xxy", strict=True)]
IN_Y, MANY, ONE_POD = {ZONE: ["y"]}, "ReadWriteMany", "ReadWriteOncePod"
DISKS, LOCAL = storage_class("disks"), storage_class("local", makes=False)
OWNED = {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": True}]}


def job(pods=1, gpus=8, **spec):
    spec = {"containers": [container(gpus)], "volumes": mounting("data"), **spec}
    return controller("Job", "j", parallelism=pods, template={"spec": spec})


def stateful_set(pods, of_class, gpus=8):
    claim = {"metadata": {"name": "data"}, "spec": volume_claim("data", of_class)["spec"]}
    template = {"spec": {"containers": [container(gpus)]}}
    return controller("StatefulSet", "s", replicas=pods, template=template, volumeClaimTemplates=[claim])


def user(on, gpus=1, name="old", **more):
    return pod(name, on, gpus, volumes=mounting("data"), **more)


def attached(host, volumes):
    names = [f"{host}{number}" for number in range(volumes)]
    return [pod(f"on-{host}", host, 0, volumes=mounting(*names)), *(it for name in names for it in bound_claim(name))]


def volcano_job(pods, **of_its_volume):
    tasks = [{"name": "t", "replicas": pods, "template": job(volumes=[])["spec"]["template"]}]
    spec = {"schedulerName": "default-scheduler", "tasks": tasks, "volumes": [{"mountPath": "/d", **of_its_volume}]}
    return item("Job", "j", version="batch.volcano.sh/v1alpha1", spec=spec)


def job_set(pods, mode):
    mounted = container(8, volumeMounts=[{"name": "data", "mountPath": "/d"}])
    jobs = [{"name": "w", "template": {"spec": job(pods, containers=[mounted], volumes=[])["spec"]}}]
    claim = {"metadata": {"name": "data"}, "spec": volume_claim("data", "disks", mode)["spec"]}
    spec = {"replicatedJobs": jobs, "volumeClaimPolicies": [{"templates": [claim]}]}
    return item("JobSet", "j", version="jobset.x-k8s.io/v1alpha2", spec=spec)


def on_hosts(*hosts):
    return [volume(f"v{n}", "local", on={HOSTNAME: [host]}) for n, host in enumerate(hosts)]


@pytest.fixture
def submit(ask):
    def run(file, cluster, *options, verb="free", config=None):
        Path("job.json").write_text("\n".join(map(json.dumps, file)))
        return ask([*NODES, *cluster], f"{verb} -f job.json", *options, config=config)

    return run


@pytest.mark.parametrize(
    ("file", "cluster", "nodes"),
    [
        ([job()], bound_claim("data", on=IN_Y), "c"),
        ([job()], bound_claim("data", meta={"labels": {ZONE: "y__z"}}), "c"),
        ([job(3)], bound_claim("data", MANY), "abc"),
        ([job(3)], bound_claim("data", nfs={"server": "files", "path": "/"}), "abc"),
        ([job(3), volume_claim("data", "disks")], [DISKS | {"provisioner": "efs.csi.aws.com"}], "abc"),
        ([job()], [*bound_claim("data"), csi_node("a", 0), csi_node("b", 1), csi_node("c", 1), *attached("c", 1)], "b"),
        ([job(1, 4)], [*bound_claim("data", MANY, on=IN_Y), user("c"), csi_node("c", 1)], "c"),
        ([volcano_job(1, volumeClaimName="data")], bound_claim("data", on=IN_Y), "c"),
        ([job_set(3, MANY)], [DISKS], "abc"),
        ([job(2, 4)], bound_claim("data", on={HOSTNAME: ["b"]}), "b"),
        ([job(1, 4)], [*bound_claim("data", on=IN_Y), user("c")], "c"),
        ([job(), volume_claim("data", None)], [storage_class("disks", topologies=IN_Y, default=True)], "c"),
        ([job(3), volume_claim("data", "now", MANY)], [storage_class("now", waits=False)], "abc"),
        ([job(), volume_claim("data"), volume("mine", on=IN_Y)], [DISKS], "c"),
        ([job(), volume_claim("data", "disks")], [DISKS, *bound_claim("data", on=IN_Y)], "c"),
        (
            [job()],
            [DISKS, volume_claim("data", "disks", meta={"annotations": {"volume.kubernetes.io/selected-node": "b"}})],
            "b",
        ),
        ([job(), volume_claim("data", "manual"), volume("mine", "manual", on=IN_Y)], [], "c"),
        ([stateful_set(3, "disks"), DISKS], [], "abc"),
        ([stateful_set(3, "disks")], [DISKS], "abc"),
        ([stateful_set(2, "local", 1)], [LOCAL, *on_hosts("b", "c")], "bc"),
        ([stateful_set(1, "disks")], [DISKS, *bound_claim("data-s-0", on=IN_Y)], "c"),
    ],
)
def test_it_fits_only_where_its_volumes_can_be(submit, file, cluster, nodes):
    answer = submit(file, cluster, "-o", "json").json
    assert (answer["verdict"], sorted(it["node"] for it in answer["placement"])) == ("fits", list(nodes))


@pytest.mark.parametrize(
    ("file", "cluster", "verdict", "words"),
    [
        ([job()], bound_claim("date"), "never", "no volume (PVC) data (did you mean date?)"),
        ([job()], [DISKS], "never", "no volume (PVC) data"),
        ([job()], bound_claim("other/data"), "never", "no volume (PVC) data"),
        ([job()], [volume_claim("data", meta={"deletionTimestamp": "2026-01-01T00:00:00Z"})], "never", "being deleted"),
        ([job()], [bound_claim("data")[0], volume("other")], "never", "data has lost its disk"),
        (
            [job()],
            bound_claim("data", on={ZONE: ["z"]}),
            "never",
            f"volume data can be used only on other nodes ({ZONE}=z)",
        ),
        ([job(2)], bound_claim("data", MANY, on=IN_Y), "never", "volume data can be used only"),
        ([job()], [*bound_claim("data", on=IN_Y), pod("busy", "c", 8)], "waits", "volume data can be used only"),
        ([job(), volume_claim("data", "fast")], [DISKS], "never", "the storage class fast, which doesn't exist"),
        ([job(), volume_claim("data", None)], [DISKS], "never", "give it a storage class"),
        (
            [job(), volume_claim("data", "local", gib=11)],
            [LOCAL, *on_hosts("a")],
            "never",
            "free disk suits its volume data",
        ),
        ([stateful_set(3, "local", 1)], [LOCAL, *on_hosts("a", "b")], "never", "too few are free"),
        ([job()], [storage_class("now", waits=False), volume_claim("data", "now")], "waits", "waiting for a disk"),
        ([job(2)], bound_claim("data"), "never", "several nodes, and the volume data is ReadWriteOnce"),
        ([volcano_job(1, volumeClaimName="data")], [DISKS], "never", "no volume (PVC) data"),
        ([volcano_job(2, volumeClaim=volume_claim("x", "disks")["spec"])], [DISKS], "never", "pods would hang"),
        ([job_set(2, "ReadWriteOnce")], [DISKS], "never", "volume data-j is ReadWriteOnce"),
        (
            [job()],
            [*bound_claim("data", on=IN_Y), csi_node("c", 2), *attached("c", 2)],
            "waits",
            "can't attach another",
        ),
        ([job()], [*bound_claim("data", on=IN_Y), *attached("c", 25)], "unknown", "I can't check volumes"),
        ([job(), volume_claim("data", "local")], [LOCAL, *on_hosts("a", "b"), csi_node("a", 0)], "unknown", "volumes"),
        (
            [stateful_set(9, "disks", 1)],
            [DISKS, *(csi_node(it, 2) for it in "abc")],
            "unknown",
            "I can't check volumes",
        ),
        ([job(2, 1)], bound_claim("data"), "unknown", "pods on a second node hang"),
        ([job(2, 1)], bound_claim("data", ONE_POD), "never", "only one pod can use"),
        ([job()], [*bound_claim("data", ONE_POD), user("a")], "waits", "ReadWriteOncePod, and old is using it"),
        ([job()], [*bound_claim("data"), user("a")], "waits", "old uses it on another node"),
        ([job(1, 1)], [*bound_claim("data"), user("a")], "unknown", "in use on a, so it hangs"),
        (
            [job(), volume_claim("data", "now")],
            [storage_class("now", waits=False, topologies={ZONE: ["x", "z"]})],
            "unknown",
            "where its node can't reach it",
        ),
        ([job(), volume_claim("other/data", "disks")], [DISKS], "never", "no volume (PVC) data"),
        ([job(), volume_claim("data", "disks", "RWO")], [DISKS], "never", "accessModes must be ReadWriteOnce"),
        ([job()], [], "unknown", "can't read the cluster's persistentvolumeclaims"),
        ([job()], bound_claim("data")[:1], "unknown", "can't read the cluster's persistentvolumes"),
        ([job()], [volume_claim("data", "disks")], "unknown", "can't read the cluster's storageclasses"),
    ],
)
def test_anything_but_a_yes_names_its_cause(submit, file, cluster, verdict, words):
    assert submit(file, cluster, "-o", "json").json["verdict"] == verdict
    assert words in " ".join(submit(file, cluster, "-v").out.split())


def test_a_spread_still_counts_the_zones_that_its_volume_rules_out(submit):
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    spread = job(2, 1, topologySpreadConstraints=[rule | {"labelSelector": {"matchLabels": {"job-name": "j"}}}])
    assert submit([spread], bound_claim("data", MANY, on=IN_Y), "-o", "json").json["verdict"] == "never"


def test_a_driver_that_says_it_is_full_makes_no_volume(submit):
    def room(host, capacity):
        fields = {"storageClassName": "disks", "nodeTopology": {"matchLabels": {HOSTNAME: host}}, "capacity": capacity}
        return item("CSIStorageCapacity", host, "default", version="storage.k8s.io/v1", **fields)

    answer = submit([job(), volume_claim("data", "disks")], [DISKS, room("a", "9Gi"), room("b", "10Gi")], "-o", "json")
    assert [it["node"] for it in answer.json["fits"]] == ["b"]


@pytest.mark.parametrize(
    ("key", "enough", "too_little"),
    [
        ("requests.storage", "20Gi", "19Gi"),
        ("persistentvolumeclaims", 2, 1),
        ("disks.storageclass.storage.k8s.io/requests.storage", "20Gi", "19Gi"),
    ],
)
def test_only_its_new_claims_count_against_a_quota(submit, key, enough, too_little):
    def answer(hard):
        limits = quota("default", {key: hard, "other.storageclass.storage.k8s.io/persistentvolumeclaims": 0})
        return submit([stateful_set(3, "disks")], [DISKS, *bound_claim("data-s-1"), limits], "-o", "json")

    assert answer(enough).json["verdict"] == "fits"
    assert "the quota gpus leaves too little storage" in answer(too_little).out


def test_a_sweep_is_told_that_its_later_pods_would_hang(submit):
    sweep = job(3)
    sweep["spec"]["completions"] = 9
    run = submit([sweep], bound_claim("data"), "-o", "json")
    assert run.json["verdict"] == "unknown" and "second node hang" in run.out


@pytest.mark.parametrize("cluster", [bound_claim("data", MANY, on=IN_Y), bound_claim("data", ONE_POD)])
def test_a_forecast_counts_no_room_that_its_volume_rules_out(submit, cluster):
    (forecast,) = submit([job()], [*cluster, user("c", 8)], "-o", "json", verb="when").json["forecasts"]
    assert forecast["likely"] is None


def test_a_pod_that_waits_is_told_about_its_claim(ask):
    assert "no volume (PVC) data" in ask([*NODES, *bound_claim("date"), user(None)], "why old").out
    held = [*NODES, *bound_claim("data", ONE_POD), user("a", name="first"), user(None)]
    assert "first is using it" in ask(held, "why old").out


def test_hidden_names_hide_those_of_claims(ask):
    items = [*NODES, *bound_claim("secret-plan-2"), pod("p", volumes=mounting("secret-plan"))]
    run = ask(items, "queue -o json", config="hide_names = true")
    assert "no volume (PVC)" in run.out and "secret" not in run.out


@pytest.mark.parametrize(
    ("on", "outcome"), [(None, "moves"), ({ZONE: ["x"]}, "moves"), (IN_Y, "waits"), ({HOSTNAME: ["a"]}, "waits")]
)
@pytest.mark.parametrize("mode", ["ReadWriteOnce", ONE_POD])
def test_a_drain_moves_a_pod_only_within_reach_of_its_volume(ask, on, outcome, mode):
    host = "c" if on == IN_Y else "a"
    items = [*NODES, *bound_claim("data", mode, on=on), user(host, meta=OWNED)]
    (fate,) = ask(items, f"impact {host} -o json").json["jobs"]
    assert fate["outcome"] == outcome


def test_a_drained_pod_waits_for_room_where_another_node_reaches_its_volume(ask):
    items = [*NODES, *bound_claim("data", on={HOSTNAME: ["a", "c"]}), user("a", meta=OWNED), pod("busy", "c", 8)]
    out = ask(items, "impact a").out
    assert "waits" in out and "no other node could take it" not in out
