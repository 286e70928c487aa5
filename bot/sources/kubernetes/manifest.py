"""Read a user's workload manifest as a request."""

import msgspec
from msgspec import field, structs

from bot.config import Kubernetes
from bot.errors import InputError
from bot.files import documents, read_utf8, shown
from bot.model import Request
from bot.sources.kubernetes import dra, vendors
from bot.sources.kubernetes.objects import Named, Object, amount, decode
from bot.sources.kubernetes.podspec import Template, request_of
from bot.sources.kubernetes.saved import objects_in
from bot.wording import MIB

_WORKLOADS = ("Pod", "Job", "CronJob", "Deployment", "StatefulSet", "ReplicaSet")


class ControllerSpec(Object):
    template: Template = field(default_factory=Template)
    job_template: "Controller | None" = None
    replicas: int | None = None
    parallelism: int = 1
    completions: int | None = None


class Controller(Named):
    spec: ControllerSpec = field(default_factory=ControllerSpec)


def read_manifest(path: str, settings: Kubernetes, namespace: str | None, default_namespace: str) -> Request:
    """`namespace` overrides the manifest's own, and `default_namespace` stands in for a missing one."""
    found = documents(path, read_utf8(path, limit=4 * MIB))
    try:
        items = [item for document in found for item in objects_in(document)]
        parsed = (decode(raw, dra.ClaimObject) for kind, raw in items if kind.startswith("ResourceClaim"))
        claims = {claim.metadata.name: dra.read_claim(claim, settings) for claim in parsed}
        requests = [
            _request(kind, raw, claims, settings, (namespace, default_namespace))
            for kind, raw in items
            if kind in _WORKLOADS
        ]
    except ValueError as error:
        raise InputError(f"{shown(path)}: {error}") from None
    if not requests:
        raise InputError(f"{shown(path)}: holds no {', '.join(_WORKLOADS[:-1])} or {_WORKLOADS[-1]}")
    with_gpus = [request for request in requests if request.gpus]
    if len(with_gpus) != 1:
        problem = f"{len(with_gpus)} workloads ask for GPUs; give one" if with_gpus else "it asks for no GPUs"
        raise InputError(f"{shown(path)}: {problem}")
    return with_gpus[0]


def _request(
    kind: str,
    raw: msgspec.Raw,
    claims: dict[str, dra.Claim | None],
    settings: Kubernetes,
    namespaces: tuple[str | None, str],
) -> Request:
    if kind == "Pod":
        pod, copies = decode(raw, Template), 1
    else:
        controller = decode(raw, Controller)
        spec = (controller.spec.job_template or controller).spec
        pod = spec.template
        pod.metadata.namespace = controller.metadata.namespace
        pod.metadata.labels |= controller.metadata.labels  # Kueue's queue label sits on the Job
        copies = spec.replicas or min(spec.parallelism, spec.completions or spec.parallelism)
    pod.metadata.namespace = namespaces[0] or pod.metadata.namespace or namespaces[1]
    for container in pod.spec.containers:
        for name, value in (container.resources.limits | container.resources.requests).items():
            if vendors.kind_of(name, settings) and amount(value, 1000) % 1000:
                raise ValueError(f"{name} must be a whole number, not {value}")
    names = [use.resource_claim_template_name or use.resource_claim_name for use in pod.spec.resource_claims]
    request = dra.with_claims(request_of(pod.metadata, pod.spec, settings), filter(None, map(claims.get, names)))
    if missing := [name for name in names if name not in claims]:
        if not request.gpus:
            raise ValueError(f"add the ResourceClaimTemplate {missing[0]} to the file: it says how many GPUs")
        request = structs.replace(request, unchecked=(*request.unchecked, "resource claims"))
    return structs.replace(request, copies=max(1, copies))
