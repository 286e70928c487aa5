"""Kubernetes objects for tests: valid for the real API server, and for files."""

from datetime import UTC, datetime

import msgspec

from bot.config import Kubernetes
from bot.sources.kubernetes import saved

GPU = "nvidia.com/gpu"
H100 = {f"{GPU}.product": "NVIDIA-H100-80GB-HBM3", f"{GPU}.memory": "81559"}
A100 = {f"{GPU}.product": "NVIDIA-A100-SXM4-40GB", f"{GPU}.memory": "40960"}
DRIVER = "gpu.nvidia.com"
LONG_AGO = "2026-01-01T00:00:00Z"
NO_PODS = {"apiVersion": "v1", "kind": "PodList", "items": []}  # beside any others: with none saved, usage is unknown


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def item(kind, name, namespace=None, *, version="v1", meta=None, **fields):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **(meta or {})}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def taint(text):
    spec, _, effect = text.partition(":")
    key, _, value = spec.partition("=")
    return {"key": key, "value": value, "effect": effect or "NoSchedule"}


def node(name, gpus=8, labels=H100, *, healthy=None, cpu=64, gib=512, slots=110, **more):
    gpus = {GPU: gpus} if isinstance(gpus, int) else gpus
    capacity = {"cpu": cpu, "memory": f"{gib}Gi", "pods": slots, **gpus}
    allocatable = capacity | ({} if healthy is None else {GPU: healthy})
    ready = {"type": "Ready", "status": more.get("ready", "True"), "message": more.get("message", "")}
    if "since" in more:
        ready["lastTransitionTime"] = stamp(more["since"])
    return item(
        "Node",
        name,
        meta={
            "labels": dict(labels),
            "annotations": more.get("annotations", {}),
            "creationTimestamp": stamp(more["created"]) if "created" in more else LONG_AGO,
        },
        spec={"unschedulable": more.get("cordoned", False), "taints": [*map(taint, more.get("taints", ()))]},
        status={
            "capacity": {key: str(value) for key, value in capacity.items()},
            "allocatable": {key: str(value) for key, value in allocatable.items()},
            "conditions": [ready, *more.get("conditions", ())],
        },
    )


def container(gpus=0, cpu=None, gib=None, name="main", **more):
    limits = dict(gpus) if isinstance(gpus, dict) else {GPU: gpus} if gpus else {}
    limits |= ({"cpu": cpu} if cpu else {}) | ({"memory": f"{gib}Gi"} if gib else {})
    limits = {key: str(value) for key, value in limits.items()}
    return {"name": name, "image": "image", "resources": {"limits": limits, "requests": limits}, **more}


def pod(label, on=None, gpus=1, cpu=1, gib=1, *, phase=None, user=None, meta=None, status=None, **spec):
    namespace, _, name = label.rpartition("/")
    meta = ({"annotations": {"user": user}} if user else {}) | (meta or {})
    spec = {"containers": [container(gpus, cpu, gib)], **({"nodeName": on} if on else {}), **spec}
    started = {"startTime": LONG_AGO} if on else {}
    status = {"phase": phase or ("Running" if on else "Pending"), **started, **(status or {})}
    return item("Pod", name, namespace or "default", meta=meta, spec=spec, status=status)


def controller(kind, name, namespace=None, *, meta=None, **spec):
    """With what the API server demands of a Job, a Deployment or a StatefulSet filled in."""
    template = spec["template"]
    if kind == "Job":
        spec["template"] = template | {"spec": {"restartPolicy": "Never"} | template["spec"]}
        return item(kind, name, namespace, version="batch/v1", meta=meta, spec=spec)
    labels = template.get("metadata", {}).get("labels") or {"app": name}
    spec |= {"selector": {"matchLabels": labels}, "template": template | {"metadata": {"labels": labels}}}
    return item(kind, name, namespace, version="apps/v1", meta=meta, spec=spec)


def quota(namespace, hard, used=None, name="gpus", **spec):
    hard, used = ({key: str(value) for key, value in (it or {}).items()} for it in (hard, used))
    return item("ResourceQuota", name, namespace, spec={"hard": hard, **spec}, status={"hard": hard, "used": used})


def workload(label, pod_sets, message="insufficient unused quota for nvidia.com/gpu in flavor f", owners=()):
    """For Kueue. Each pod set is a number of pods, and the GPUs of each."""
    namespace, _, name = label.rpartition("/")
    sets = [
        {"name": f"set-{number}", "count": count, "template": {"spec": {"containers": [container(gpus)]}}}
        for number, (count, gpus) in enumerate(pod_sets)
    ]
    conditions = [{"type": "QuotaReserved", "status": "False", "reason": "Pending", "message": message}]
    meta = {"ownerReferences": [{"name": owner} for owner in owners]}
    return item("Workload", name, namespace, meta=meta, spec={"podSets": sets}, status={"conditions": conditions})


def device(name, kind="gpu", model="NVIDIA H100 80GB HBM3", memory="80Gi", attributes=None, **more):
    strings = {"type": kind, "productName": model, "uuid": f"GPU-{name}", **(attributes or {})}
    attributes = {key: {"string": value} for key, value in strings.items()}
    return {"name": name, "attributes": attributes, "capacity": {"memory": {"value": memory}}, **more}


def resource_slice(on, devices, generation=1, driver=DRIVER, **more):
    pool = {"name": on, "generation": generation, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": on, "pool": pool, "devices": devices, **more}
    return item("ResourceSlice", f"{on}-{driver}-{generation}", version="resource.k8s.io/v1", spec=spec)


def claim(label, count=1, on=None, devices=(), pods=(), device_class=DRIVER, **result):
    namespace, _, name = label.rpartition("/")
    request = {"name": "gpus", "exactly": {"deviceClassName": device_class, "count": count}}
    results = [{"request": "gpus", "driver": DRIVER, "pool": on, "device": d, **result} for d in devices]
    users = [{"resource": "pods", "name": user, "uid": user} for user in pods]
    status = {"status": {"allocation": {"devices": {"results": results}}, "reservedFor": users}} if on else {}
    spec = {"devices": {"requests": [request]}}
    return item("ResourceClaim", name, namespace or "default", version="resource.k8s.io/v1", spec=spec, **status)


def storage_class(name, *, makes=True, waits=True, topologies=None, default=False):
    """`topologies` has the values that each label may have."""
    fields = {
        "provisioner": "disks.example.com" if makes else "kubernetes.io/no-provisioner",
        "volumeBindingMode": "WaitForFirstConsumer" if waits else "Immediate",
    }
    if topologies:
        expressions = [{"key": key, "values": values} for key, values in topologies.items()]
        fields["allowedTopologies"] = [{"matchLabelExpressions": expressions}]
    meta = {"annotations": {"storageclass.kubernetes.io/is-default-class": str(default).lower()}}
    return item("StorageClass", name, version="storage.k8s.io/v1", meta=meta, **fields)


def volume(name, of_class="", mode="ReadWriteOnce", gib=10, *, on=None, meta=None, **spec):
    """`on` has the values that each label of its nodes may have."""
    spec |= {"storageClassName": of_class, "accessModes": [mode], "capacity": {"storage": f"{gib}Gi"}}
    if on:
        expressions = [{"key": key, "operator": "In", "values": values} for key, values in on.items()]
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": expressions}]}}
    source = {} if "nfs" in spec else {"csi": {"driver": "disks.example.com", "volumeHandle": name}}
    return item("PersistentVolume", name, meta=meta, spec=source | spec)


def volume_claim(label, of_class="", mode="ReadWriteOnce", gib=10, *, meta=None, **spec):
    namespace, _, name = label.rpartition("/")
    spec |= {"accessModes": [mode], "resources": {"requests": {"storage": f"{gib}Gi"}}}
    spec |= {} if of_class is None else {"storageClassName": of_class}
    return item("PersistentVolumeClaim", name, namespace or "default", meta=meta, spec=spec)


def bound_claim(label, mode="ReadWriteOnce", of_class="", **of_its_volume):
    """A claim and its volume, as the binder leaves them."""
    name, bound = label.replace("/", "-"), {"status": {"phase": "Bound"}}
    return [
        volume_claim(label, of_class, mode, volumeName=name) | bound,
        volume(name, of_class, mode, **of_its_volume) | bound,
    ]


def csi_node(name, most_volumes):
    driver = {"name": "disks.example.com", "nodeID": name, "allocatable": {"count": most_volumes}}
    return item("CSINode", name, version="storage.k8s.io/v1", spec={"drivers": [driver]})


def mounting(*claims):
    return [{"name": f"v{n}", "persistentVolumeClaim": {"claimName": claim}} for n, claim in enumerate(claims)]


def snapshot(items, now=0, settings=None):
    raw = [(it["kind"], msgspec.Raw(msgspec.json.encode(it))) for it in (*items, NO_PODS)]
    return saved.snapshot_of(raw, settings or Kubernetes(name="prod"), now)


def small_cluster():
    """wrk-1 is full, wrk-2 is empty, wrk-3 has 5 free, wrk-4 has no CPUs left, and wrk-5 is cordoned."""
    return [
        node("wrk-1"),
        node("wrk-2", 4, A100),
        node("wrk-3"),
        node("wrk-4", cpu=8),
        node("wrk-5", cordoned=True),
        node("cpu-1", {}, {}),
        pod("nlp/big", "wrk-1", 8),
        pod("vision/a", "wrk-3", 2, user="otter"),
        pod("vision/b", "wrk-3", 1),
        pod("vision/done", "wrk-3", 4, phase="Succeeded"),
        pod("bio/prep", "wrk-4", 2, cpu=8),
    ]
