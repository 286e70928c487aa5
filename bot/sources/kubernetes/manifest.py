"""Read a user's workload manifest as a job."""

import msgspec
from msgspec import field

from bot.config import Kubernetes
from bot.errors import InputError
from bot.model import Job, Unjudged
from bot.model.units import MIB
from bot.sources.files import documents, read_utf8, shown
from bot.sources.kubernetes import vendors
from bot.sources.kubernetes.claims import (
    Claim,
    ClaimObject,
    ClassObject,
    GpuClass,
    gpu_classes,
    read_claim,
    read_class,
    with_claims,
)
from bot.sources.kubernetes.objects import Named, Object, amount, decode
from bot.sources.kubernetes.podspec import Template, job_of
from bot.sources.kubernetes.saved import objects_in

_WORKLOADS = ("Pod", "Job", "CronJob", "Deployment", "StatefulSet", "ReplicaSet")


class ControllerSpec(Object):
    template: Template = field(default_factory=Template)
    job_template: "Controller | None" = None
    replicas: int | None = None
    parallelism: int = 1
    completions: int | None = None


class Controller(Named):
    spec: ControllerSpec = field(default_factory=ControllerSpec)


def read_manifest(path: str, settings: Kubernetes, namespace: str | None, default_namespace: str) -> Job:
    """`namespace` overrides the manifest's own, and `default_namespace` stands in for a missing one."""
    found = documents(path, read_utf8(path, limit=4 * MIB))
    try:
        items = [item for document in found for item in objects_in(document)]
        parsed = (decode(raw, ClaimObject) for kind, raw in items if kind.startswith("ResourceClaim"))
        claims = {claim.metadata.name: read_claim(claim, settings) for claim in parsed}
        own_classes = {}
        for device_class in (decode(raw, ClassObject) for kind, raw in items if kind == "DeviceClass"):
            if gpu_class := read_class(device_class, settings):
                own_classes[device_class.metadata.name] = gpu_class
        classes = gpu_classes(own_classes, settings)
        jobs = []
        for kind, raw in items:
            if kind in _WORKLOADS:
                pod, members = _pod_and_members(kind, raw)
                pod.metadata.namespace = namespace or pod.metadata.namespace or default_namespace
                jobs.append(_job(pod, claims, classes, settings).with_members(members))
    except ValueError as error:
        raise InputError(f"{shown(path)}: {error}") from None
    if not jobs:
        raise InputError(f"{shown(path)}: holds no {', '.join(_WORKLOADS[:-1])} or {_WORKLOADS[-1]}")
    with_gpus = [job for job in jobs if job.gpus]
    if len(with_gpus) != 1:
        problem = f"{len(with_gpus)} workloads ask for GPUs; give one" if with_gpus else "it asks for no GPUs"
        raise InputError(f"{shown(path)}: {problem}")
    return with_gpus[0]


def _pod_and_members(kind: str, raw: msgspec.Raw) -> tuple[Template, int]:
    if kind == "Pod":
        return decode(raw, Template), 1
    controller = decode(raw, Controller)
    spec = (controller.spec.job_template or controller).spec
    pod = spec.template
    pod.metadata.namespace = controller.metadata.namespace
    pod.metadata.labels |= controller.metadata.labels  # Kueue's queue label sits on the Job
    members = spec.replicas or min(spec.parallelism, spec.completions or spec.parallelism)
    return pod, max(1, members)


def _job(pod: Template, claims: dict[str, Claim], classes: dict[str, GpuClass], settings: Kubernetes) -> Job:
    for container in pod.spec.containers:
        for name, value in (container.resources.limits | container.resources.requests).items():
            if vendors.kind_of(name, settings) and amount(value, 1000) % 1000:
                raise ValueError(f"{name} must be a whole number, not {value}")
    names = [use.resource_claim_template_name or use.resource_claim_name for use in pod.spec.resource_claims]
    job = with_claims(job_of(pod.metadata, pod.spec, settings), filter(None, map(claims.get, names)), classes)
    missing = [name for name in names if name not in claims]
    if not missing:
        return job
    if not job.gpus:
        raise ValueError(f"add the ResourceClaimTemplate {missing[0]} to the file: it says how many GPUs")
    return job.with_unjudged(Unjudged("resource_claims"))
