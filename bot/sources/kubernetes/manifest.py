"""Read a user's manifests as one job."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from bot import languages
from bot.config import Kubernetes
from bot.languages import figure, tr
from bot.model import Job, Unjudged
from bot.sources.files import Document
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
from bot.sources.kubernetes.objects import Named, amount, convert
from bot.sources.kubernetes.podspec import QUEUE_LABELS, PodSpec, Template, as_one_job, job_of, terms_of
from bot.sources.kubernetes.saved import objects_in
from bot.sources.kubernetes.workload_kinds import KINDS, MOST_PODS, Json, Part, full_kind, parts_of

_MOST_ROLES = 64
_OWN_TOPOLOGY = ("/exclusive-topology", "/topology-required-placement")
_GIVEN_BY_CONTROLLERS = ("job-name", "controller-uid", "kubeflow.org/", "sigs.k8s.io/", "ray.io/", "volcano.sh/")


def read_manifest(
    found: Sequence[Document], settings: Kubernetes, namespace: str | None, default_namespace: str | None
) -> Job:
    """`namespace` overrides the manifest's own, and `default_namespace` stands in for a missing one.

    Raises ValueError for one that we can't judge.
    """
    items = [
        msgspec.json.decode(raw, type=Json) | {"kind": kind} for it in found for kind, raw in objects_in(it) if kind
    ]
    workloads = [item for item in items if full_kind(item) in KINDS]
    if not workloads:
        # Translators: follows a file's name and a colon.
        raise ValueError(tr("holds no {kinds}", kinds=languages.current().joined(KINDS, "or")))
    manifest = _Manifest(items, settings)
    members_by_workload = [manifest.members_of(item, namespace, default_namespace) for item in workloads]
    with_gpus = [members for members in members_by_workload if any(member.gpus for member in members)]
    if not with_gpus:
        raise ValueError(tr("it asks for no GPUs"))
    members = [member for members in with_gpus for member in members]
    if len({member.team for member in members}) > 1:
        raise ValueError(tr("its workloads are in several namespaces; give those of one"))
    if len({_queues_of(members) for members in with_gpus}) > 1:
        raise ValueError(tr("its workloads go to different queues; give those of one"))
    if len(members) > _MOST_ROLES or sum(member.members for member in members) > MOST_PODS:
        roles, pods = figure(_MOST_ROLES), figure(MOST_PODS)
        raise ValueError(tr("a job may have at most {roles} roles and {pods} pods", roles=roles, pods=pods))
    return replace(as_one_job(members), written_for="pod")


def _queues_of(members: Sequence[Job]) -> tuple[str | None, str | None]:
    traits = dict(members[0].traits)
    return traits.get("queue"), traits.get("gang-queue")


def _minds_unforeseen_labels(pod: Template) -> bool:
    """Its rules name a label that its controller may add, and whose value we can't tell."""
    keys = {key for terms in terms_of(pod.spec).values() for term in terms for key in term.label_keys}
    return any(mark in key for key in keys - pod.metadata.labels.keys() for mark in _GIVEN_BY_CONTROLLERS)


class _Manifest:
    def __init__(self, items: list[Json], settings: Kubernetes) -> None:
        self._settings = settings
        self._by_name = {(item["kind"], convert(item, Named).metadata.name): item for item in items}
        self._claims: dict[str, Claim] = {}
        own_classes: dict[str, GpuClass] = {}
        for (kind, name), item in self._by_name.items():
            if kind.startswith("ResourceClaim"):
                self._claims[name] = read_claim(convert(item, ClaimObject), settings)
            elif kind == "DeviceClass" and (gpu_class := read_class(convert(item, ClassObject), settings)):
                own_classes[name] = gpu_class
        self._classes = gpu_classes(own_classes, settings)

    def members_of(self, item: Json, namespace: str | None, default_namespace: str | None) -> list[Job]:
        """One for each role. Of stages that run one after another, the largest counts."""
        meta = convert(item, Named).metadata
        team = namespace or meta.namespace or default_namespace
        # A queue's label sits on the workload, and its controller passes it on.
        inherited = {key: value for key, value in meta.labels.items() if key in QUEUE_LABELS}
        is_placed_by_its_controller = any(key.endswith(_OWN_TOPOLOGY) for key in meta.annotations)
        stages: dict[str, list[Job]] = {}
        for part in parts_of(item, full_kind(item), self._by_name):
            member = self._member(part._replace(labels={**part.labels, **inherited}), team)
            if is_placed_by_its_controller or not part.is_complete:
                member = member.with_unjudged(Unjudged("rest_of_spec"))
            if "gang-queue" in dict(member.traits):  # whose default priority may depend on it
                member = member.with_trait("kind", full_kind(item))
            stages.setdefault(part.stage, []).append(replace(member, name=meta.name, team=team))
        return max(stages.values(), key=lambda members: sum(member.gpus for member in members), default=[])

    def _member(self, part: Part, team: str | None) -> Job:
        pod = convert(part.template, Template)
        pod.metadata.namespace = team or ""
        pod.metadata.labels = {**part.labels, **pod.metadata.labels}
        self._check_gpu_amounts(pod.spec)
        job = self._with_claims(job_of(pod.metadata, pod.spec, self._settings), pod.spec)
        for resource in self._requested_without_its_limit(pod.spec):  # which a LimitRange may yet supply
            job = job.with_unjudged(Unjudged("gpu_limit", resource))
        role = replace(job.roles[0], name=part.role, members=part.count_)
        if _minds_unforeseen_labels(pod):
            job, role = job.with_unjudged(Unjudged("pod_affinity")), replace(role, rules=())
        return replace(job, roles=(role,))

    def _check_gpu_amounts(self, spec: PodSpec) -> None:
        for container in spec.containers:
            for name, value in (container.resources.limits | container.resources.requests).items():
                if vendors.kind_of(name, self._settings) and amount(value, 1000) % 1000:
                    raise ValueError(tr("{key} must be a whole number, not {value}", key=name, value=value))

    def _requested_without_its_limit(self, spec: PodSpec) -> Iterator[str]:
        for container in (*spec.init_containers, *spec.containers):
            for name, value in container.resources.requests.items():
                if vendors.kind_of(name, self._settings) and amount(value) != amount(
                    container.resources.limits.get(name, 0)
                ):
                    yield name

    def _with_claims(self, job: Job, spec: PodSpec) -> Job:
        names = [use.resource_claim_template_name or use.resource_claim_name for use in spec.resource_claims]
        job = with_claims(job, filter(None, map(self._claims.get, names)), self._classes)
        missing = [name for name in names if name not in self._claims]
        if not missing:
            return job
        if not job.gpus:
            kind, name = "ResourceClaimTemplate", missing[0]
            raise ValueError(tr("add the {kind} {name} to the file: it says how many GPUs", kind=kind, name=name))
        return job.with_unjudged(Unjudged("resource_claims"))
