"""Jobs with volume claims, against the real kube-scheduler and the real binder of volumes.

Each case has three nodes, a namespace and storage classes to itself. We play the provisioner.
"""

import json
import random
import time
from collections import Counter, defaultdict

import pytest

from bot.config import Config
from bot.engine import judge
from bot.model.volumes import HOSTNAME
from bot.sources.job_files import read_job_file
from tests.support.control_plane import ControlPlane
from tests.support.objects import (
    H100,
    container,
    controller,
    csi_node,
    item,
    mounting,
    node,
    pod,
    storage_class,
    volume,
    volume_claim,
)
from tests.support.oracle import settle, snapshot_now

CASES = 200
QUIET = 4  # seconds without a change, after which no more pods start
ZONE, OLD_ZONE = "topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"
ONE_NODE, ONE_POD, MANY = "ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany"
BOUND = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
STORAGE = "storage.k8s.io/v1"


@pytest.fixture
def kube(tmp_path, monkeypatch):
    """One of its own, which is quicker than lifting the finalizers of all those volumes afterwards."""
    with ControlPlane(tmp_path) as plane:
        monkeypatch.setenv("KUBECONFIG", plane.kubeconfig)
        yield plane


class Case:
    def __init__(self, dice, cell):
        self.dice, self.cell = dice, cell
        self.hosts = [f"{cell}-{letter}" for letter in "abc"]
        self.cluster, self.file, self.running, self.deleted = [], [], [], []
        for host in self.hosts:
            zone = dice.choice([{ZONE: "x"}, {ZONE: "x"}, {ZONE: "y"}, {ZONE: "y", OLD_ZONE: "y"}, {}])
            self.cluster.append(node(host, dice.choice([4, 8, 8, 8, 8]), H100 | {"cell": cell, HOSTNAME: host} | zone))
        self.members = dice.choice([1, 1, 1, 2, 2, 3])
        self.spec = {"containers": [container(8)], "nodeSelector": {"cell": cell}, "volumes": []}
        self.template, self.provisioner_is_stuck = None, False
        dice.choice([self.bound, self.bound, self.unbound, self.unbound, self.one_each])("data")
        if dice.random() < 0.2:
            self.bound("more")
        if dice.random() < 0.1:
            self.spec["containers"] = [container(4)]
        elif dice.random() < 0.2:
            self.fill_with_volumes()

    def fill_with_volumes(self):
        """Each node can attach two, and some have them."""
        for host in self.hosts:
            self.cluster.append(csi_node(host, 2))
            for name in (f"{host}-{number}" for number in range(self.dice.choice([0, 1, 2, 2]))):
                claim = volume_claim(f"{self.cell}/{name}", name, meta=BOUND, volumeName=name)
                self.cluster += [volume(name, name), claim]
                self.running.append(pod(f"{self.cell}/{name}", host, 0, volumes=mounting(name)))

    def place(self):
        host = self.dice.choice(self.hosts)
        return self.dice.choice([None, None, {ZONE: ["x"]}, {ZONE: ["x", "y"]}, {HOSTNAME: [host]}])

    def mode(self):
        return self.dice.choice([ONE_NODE, ONE_POD, MANY] if self.members == 1 else [ONE_NODE, ONE_POD, *[MANY] * 5])

    def bound(self, name):
        dice, mode, own = self.dice, self.mode(), f"{self.cell}-{name}"
        labels = dice.choice([{}, {}, {ZONE: "x"}, {ZONE: "x__y"}, {OLD_ZONE: "x"}, {OLD_ZONE: "y"}])
        claim = volume_claim(f"{self.cell}/{name}", own, mode, meta=BOUND, volumeName=own)
        self.spec["volumes"].append(mounting(name)[0] | {"name": name})
        fate = dice.choice(["missing", "deleted", "in use", "in use", *["idle"] * 8])
        if fate != "missing":
            self.cluster += [volume(own, own, mode, on=self.place(), meta={"labels": labels}), claim]
        if fate == "deleted":
            self.deleted.append(claim)
        if fate == "in use":
            self.running.append(pod(f"{self.cell}/uses-{name}", dice.choice(self.hosts), 1, volumes=mounting(name)))

    def a_class(self, mode, volumes):
        """With some free volumes, in the cluster or in the job's file."""
        dice, name = self.dice, self.cell
        into = dice.choice([self.cluster, self.file])
        kind = dice.choice(["none", "static", "static", "local", "local", "dynamic", "dynamic", "measured", "at once"])
        topologies = dice.choice([None, {ZONE: ["x"]}, {ZONE: ["y"]}])
        if kind in ("none", "static"):
            place = self.place()
            into += [storage_class(name, makes=False, waits=dice.random() < 0.5)] * (kind == "static")
            for number in range(volumes):
                meta = {"labels": {"tier": dice.choice(["hot", "hot", "cold"])}}
                into.append(volume(f"{name}-{number}", name, mode, dice.choice([5, 10, 10, 20]), on=place, meta=meta))
        elif kind == "local":
            into.append(storage_class(name, makes=False))
            for number in range(volumes):
                on = {HOSTNAME: [dice.choice(self.hosts)]}
                into.append(volume(f"{name}-{number}", name, mode, dice.choice([5, 10, 20]), on=on))
        elif kind == "measured":
            self.cluster.append(storage_class(name) | {"provisioner": "measured.example.com"})
            for host in self.hosts:
                room = {"nodeTopology": {"matchLabels": {HOSTNAME: host}}, "capacity": dice.choice(["5Gi", "1Ti"])}
                self.cluster.append(
                    item("CSIStorageCapacity", host, name, version=STORAGE, storageClassName=name) | room
                )
        else:
            into.append(storage_class(name, waits=kind == "dynamic", topologies=topologies))
        return kind, into

    def unbound(self, name):
        mode = self.mode()
        kind, into = self.a_class(mode, self.dice.choice([0, 1, 1, 1, 3] if self.members == 1 else [0, 1, 1]))
        spec = {"selector": {"matchLabels": {"tier": "hot"}}} if kind == "static" and self.dice.random() < 0.4 else {}
        into = self.dice.choice([into, self.file])
        self.provisioner_is_stuck = kind == "at once" and into is self.cluster
        into.append(volume_claim(f"{self.cell}/{name}", self.cell, mode, **spec))
        self.spec["volumes"] += mounting(name)

    def one_each(self, name):
        self.a_class(ONE_NODE, self.members + self.dice.choice([-1, 0, 1, 2]))
        template = {"metadata": {"name": name}, "spec": volume_claim(name, self.cell)["spec"]}
        if self.dice.random() < 0.4:
            self.spec["volumes"].append(
                {"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": template["spec"]}}}
            )
            return
        self.template = template
        if self.dice.random() < 0.5:  # left by an earlier run
            old = f"{self.cell}-old"
            self.cluster.append(volume(old, old, on={HOSTNAME: [self.dice.choice(self.hosts)]}))
            self.cluster.append(volume_claim(f"{self.cell}/{name}-job-0", old, meta=BOUND, volumeName=old))

    def workload(self):
        spec = {"replicas": self.members, "template": {"spec": self.spec}, "podManagementPolicy": "Parallel"}
        return controller(
            "StatefulSet", "job", self.cell, volumeClaimTemplates=[self.template] * bool(self.template), **spec
        )

    def submitted(self):
        """Only a claim template needs the controller."""
        if self.template:
            return [self.workload()]
        return [item("Pod", f"job-{number}", self.cell, spec=self.spec) for number in range(self.members)]

    def starts(self, pods):
        return len(pods) == self.members + len(self.running) and not would_hang(self, pods)

    def judgement(self, snapshot):
        text = "\n".join(map(json.dumps, [*self.file, self.workload()]))
        job = read_job_file("job", text.encode(), Config(), None, None)
        return judge(snapshot, job.submitted_to(snapshot, self.cell))


def provision(kube, stuck):
    """A volume that the class's own topologies reach, as a network disk's would."""
    classes = {it["metadata"]["name"]: it for it in kube.items(f"/apis/{STORAGE}/storageclasses")}
    made = {it["metadata"]["name"] for it in kube.items("/api/v1/persistentvolumes")}
    for claim in kube.items("/api/v1/persistentvolumeclaims"):
        meta, spec = claim["metadata"], claim["spec"]
        is_asked_for = "volume.kubernetes.io/storage-provisioner" in meta.get("annotations", {})
        if is_asked_for and meta["uid"] not in made and meta["namespace"] not in stuck:
            terms = classes[spec["storageClassName"]].get("allowedTopologies", [{"matchLabelExpressions": []}])
            on = {it["key"]: it["values"] for it in terms[0]["matchLabelExpressions"]}
            owner = {key: meta[key] for key in ("name", "namespace", "uid")}
            kube.create(volume(meta["uid"], spec["storageClassName"], spec["accessModes"][0], on=on, claimRef=owner))


def placed_pods(kube):
    pods = defaultdict(list)
    for each in kube.items("/api/v1/pods?fieldSelector=spec.nodeName!="):
        pods[each["metadata"]["namespace"]].append(each["spec"])
    return pods


def pods_once_quiet(kube, cases, promised):
    """Those that were promised a start get longer."""
    stuck = {case.cell for case in cases if case.provisioner_is_stuck}
    pods, since = None, time.monotonic()
    while True:
        time.sleep(1.5)
        provision(kube, stuck)
        if (now := placed_pods(kube)) != pods:
            pods, since = now, time.monotonic()
        patience = QUIET if all(case.starts(pods.get(case.cell, [])) for case in promised) else 6 * QUIET
        if time.monotonic() - since > patience:
            return pods


def would_hang(case, pods):
    """The kubelet's part: a ReadWriteOnce volume is attached to one node at a time."""
    claims = [it for it in (*case.cluster, *case.file) if it["kind"] == "PersistentVolumeClaim"]
    for claim in (it for it in claims if it["spec"]["accessModes"] == [ONE_NODE]):
        mounted = {"claimName": claim["metadata"]["name"]}
        users = [it for it in pods if any(each.get("persistentVolumeClaim") == mounted for each in it["volumes"])]
        if len({it["nodeName"] for it in users}) > 1:
            return True
    return False


def test_no_verdict_on_a_job_with_volumes_is_wrong(kube):
    dice = random.Random(0)
    cases = [Case(dice, f"disk-{number}") for number in range(CASES)]

    for case in cases:
        kube.namespace(case.cell)
    kube.create(item("CSIDriver", "measured.example.com", version=STORAGE, spec={"storageCapacity": True}))
    kube.create(*(it for case in cases for it in (*case.cluster, *case.running)))
    for claim in (it for case in cases for it in case.deleted):
        kube.delete(claim)  # its finalizer keeps it
    snapshot = snapshot_now()
    judgements = [case.judgement(snapshot) for case in cases]

    kube.create(*(it for case in cases for it in case.file))
    settle(kube)
    with kube.controllers(
        "persistentvolume-binder-controller", "ephemeral-volume-controller", "statefulset-controller"
    ):
        kube.create(*(it for case in cases for it in case.submitted()))
        promised = [case for case, it in zip(cases, judgements, strict=True) if it.verdict == "fits"]
        pods = pods_once_quiet(kube, cases, promised)

    seen, wrong = Counter(), []
    for case, judgement in zip(cases, judgements, strict=True):
        own = pods[case.cell]
        seen[judgement.verdict] += 1
        seen.update(cause.problem for cause in judgement.causes if hasattr(cause, "problem"))
        if judgement.verdict == "unknown":
            print(case.cell, judgement.causes)
        elif case.starts(own) != (judgement.verdict == "fits"):
            wrong.append((case.cell, judgement.verdict, judgement.causes, [it["nodeName"] for it in own]))
    print(dict(seen))
    assert not wrong, "\n".join(map(str, wrong))
    assert seen["unknown"] <= 0.02 * CASES and min(seen["fits"], seen["never"]) >= CASES / 4
