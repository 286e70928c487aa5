"""Read a user's manifests as one job."""

from collections.abc import Sequence
from functools import cached_property

import msgspec
from msgspec.structs import replace

from bot import languages
from bot.config import Kubernetes
from bot.languages import figure, tr
from bot.model import Job, Snapshot, Unjudged
from bot.model.reasons import Obstacle
from bot.model.refusals import Invalid
from bot.sources.files import Document
from bot.sources.kubernetes import validation, vendors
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
from bot.sources.kubernetes.gangs import PodGroup
from bot.sources.kubernetes.objects import Json, Named, amount, at, convert
from bot.sources.kubernetes.pod_labels import turn_in
from bot.sources.kubernetes.pod_security import violations
from bot.sources.kubernetes.pod_templates import MOST_PODS, Part
from bot.sources.kubernetes.podspec import QUEUE_LABELS, PodSpec, as_one_job, job_of, pod_of
from bot.sources.kubernetes.saved import objects_in
from bot.sources.kubernetes.submission import Destination, destination_of, mistakes_in_resources
from bot.sources.kubernetes.workload_kinds import (
    KINDS,
    WorkloadKind,
    kind_of,
    least_pods,
    mistakes_in_workload,
    parts_of,
)

_MOST_ROLES = 64
_MOST_REFUSALS = 8
_OWN_TOPOLOGY = "/topology-required-placement"


def _queues_of(members: Sequence[Job]) -> tuple[str | None, str | None]:
    traits = dict(members[0].traits)
    return traits.get("queue"), traits.get("gang-queue")


class Manifest:
    """The objects of a user's file. Its methods raise ValueError for a file that we can't judge."""

    def __init__(self, found: Sequence[Document], settings: Kubernetes) -> None:
        objects = [(kind, raw) for document in found for kind, raw in objects_in(document) if kind]
        items = [msgspec.json.decode(raw, type=Json) | {"kind": kind} for kind, raw in objects]
        self._settings = settings
        self._workloads = [item for item in items if kind_of(item).parts]
        if not self._workloads:
            judged = [kind.name for kind in KINDS.values() if kind.parts]
            # Translators: follows a file's name and a colon.
            raise ValueError(tr("holds no {kinds}", kinds=languages.current().joined(judged, "or")))
        self._by_name = {(item["kind"], convert(item, Named).metadata.name): item for item in items}
        self._claims: dict[str, Claim] = {}
        own_classes: dict[str, GpuClass] = {}
        for (kind, name), item in self._by_name.items():
            if kind.startswith("ResourceClaim"):
                self._claims[name] = read_claim(convert(item, ClaimObject), settings)
            elif kind == "DeviceClass" and (gpu_class := read_class(convert(item, ClassObject), settings)):
                own_classes[name] = gpu_class
        self._classes = gpu_classes(own_classes, settings)

    def namespace(self, default: str | None) -> str | None:
        """The one namespace of its workloads with GPUs."""
        namespaces = {convert(item, Named).metadata.namespace or default for item in self._gpu_workloads}
        if len(namespaces) > 1:
            raise ValueError(tr("its workloads are in several namespaces; give those of one"))
        return namespaces.pop()

    def job_on(self, snapshot: Snapshot, namespace: str) -> Job:
        """The job as that cluster would take it, with its defaults and its refusals."""
        destination = destination_of(namespace, snapshot, self._by_name, self._settings)
        job = self.job_in(destination)
        is_in_kueue = "queue" in {*dict(job.traits), *snapshot.team_defaults.get(namespace, {})}
        return replace(job, least_members=self._least_members(job, is_in_kueue))

    def job_in(self, destination: Destination) -> Job:
        members_by_workload = [self._members_of(item, destination) for item in self._gpu_workloads]
        members = [member for members in members_by_workload for member in members]
        if len({_queues_of(members) for members in members_by_workload}) > 1:
            raise ValueError(tr("its workloads go to different queues; give those of one"))
        if len(members) > _MOST_ROLES or sum(member.members for member in members) > MOST_PODS:
            roles, pods = figure(_MOST_ROLES), figure(MOST_PODS)
            raise ValueError(tr("a job may have at most {roles} roles and {pods} pods", roles=roles, pods=pods))
        refusals: list[Obstacle] = [mistake for item in self._gpu_workloads for mistake in mistakes_in_workload(item)]
        refusals += [refusal for member in members for refusal in member.stopped_by]
        return replace(
            as_one_job(members), written_for="pod", stopped_by=tuple(dict.fromkeys(refusals))[:_MOST_REFUSALS]
        )

    @cached_property
    def _gpu_workloads(self) -> list[Json]:
        anywhere = Destination("default")
        with_gpus = [item for item in self._workloads if any(it.gpus for it in self._members_of(item, anywhere))]
        # GPUs that are asked for in the wrong place are none to us, and it is the mistake that must be named.
        workloads = with_gpus or [item for item in self._workloads if self._misplaces_anything(item)]
        if not workloads:
            raise ValueError(tr("it asks for no GPUs"))
        return workloads

    def _misplaces_anything(self, item: Json) -> bool:
        members = self._members_of(item, Destination("default"))
        mistakes = {it.mistake for member in members for it in member.stopped_by if isinstance(it, Invalid)}
        return not mistakes.isdisjoint(("misplaced", "misspelt", "no_such_resource"))

    def _least_members(self, job: Job, is_in_kueue: bool) -> int | None:
        gang = self._by_name.get(("PodGroup", dict(job.traits).get("gang", "")))
        least = None
        if gang and not is_in_kueue:
            least = convert(gang, PodGroup).spec.least_members
        elif len(self._gpu_workloads) == 1:
            (item,) = self._gpu_workloads
            least = least_pods(item, is_in_kueue)
        if least and least > job.members and not gang:
            raise ValueError(tr("its minimum is more than its number of pods"))
        return least if least and least < job.members else None

    def _members_of(self, item: Json, destination: Destination) -> list[Job]:
        """A job for each role. Of stages that run one after another, the largest counts."""
        meta, kind = convert(item, Named).metadata, kind_of(item)
        # A queue's label sits on the workload, and its controller passes it on.
        inherited = {key: value for key, value in meta.labels.items() if key in QUEUE_LABELS}
        is_placed_by_its_controller = any(key.endswith(_OWN_TOPOLOGY) for key in meta.annotations)
        stages: dict[str, list[Job]] = {}
        for number, part in enumerate(parts_of(item, self._by_name)):
            member = self._member(part._replace(labels={**part.labels, **inherited}), kind, destination)
            if len(self._workloads) == 1:  # several controllers keep no order among them
                member = replace(member, roles=(replace(member.roles[0], turn=turn_in(kind.name, number, part.role)),))
            if is_placed_by_its_controller or not part.is_complete:
                member = member.with_unjudged(Unjudged("rest_of_spec"))
            if "gang-queue" in dict(member.traits):  # whose default priority may depend on it
                member = member.with_trait("kind", kind.name)
            stages.setdefault(part.stage, []).append(replace(member, name=meta.name))
        return max(stages.values(), key=lambda members: sum(member.gpus for member in members), default=[])

    def _member(self, part: Part, kind: WorkloadKind, destination: Destination) -> Job:
        pod = pod_of(part, destination.name)
        self._check_gpu_amounts(pod.spec)
        refusals: list[Obstacle] = []
        if not kind.is_finished_by_a_runtime:
            refusals += validation.in_pod(part.template)
            refusals += violations(at(part.template, "spec"), destination.security_level)
        # A template is checked as it is written, and its pods again once they have their defaults.
        if kind.name != "Pod":
            refusals += mistakes_in_resources(pod.spec)
        destination.add_defaults(pod.spec)
        refusals += mistakes_in_resources(pod.spec)
        refusals += destination.refusals(pod.spec)

        job = self._with_claims(job_of(pod.metadata, pod.spec, self._settings), pod.spec)
        role = replace(job.roles[0], name=part.role, members=part.pods, least_members=part.least)
        return replace(job, roles=(role,), stopped_by=tuple(refusals))

    def _check_gpu_amounts(self, spec: PodSpec) -> None:
        for container in spec.containers:
            for name, value in (container.resources.limits | container.resources.requests).items():
                if vendors.kind_of(name, self._settings) and amount(value, 1000) % 1000:
                    raise ValueError(tr("{key} must be a whole number, not {value}", key=name, value=value))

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
