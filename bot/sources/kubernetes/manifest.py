"""Read a user's manifests as one job."""

from collections.abc import Sequence
from functools import cached_property

import msgspec
from msgspec.structs import replace

from bot import languages
from bot.config import Kubernetes
from bot.languages import figure, tr
from bot.model import Job, Snapshot, Unjudged
from bot.model.api_server import SecurityLevel
from bot.model.jobs import Array
from bot.model.reasons import Obstacle
from bot.model.refusals import Invalid, NoSuchObject
from bot.model.text import clip
from bot.sources.files import Document
from bot.sources.kubernetes import kinds, validation, vendors
from bot.sources.kubernetes.channels import with_channels_judged
from bot.sources.kubernetes.claims import gpu_classes, with_claims
from bot.sources.kubernetes.gangs import PodGroup
from bot.sources.kubernetes.mounts import with_the_files_storage
from bot.sources.kubernetes.objects import Json, Named, amount, at, convert
from bot.sources.kubernetes.placeholders import check_filled_in, without_placeholders
from bot.sources.kubernetes.pod_jobs import QUEUE_LABELS, as_one_job, job_of
from bot.sources.kubernetes.pod_labels import mistakes_in_rules, turn_in
from bot.sources.kubernetes.pod_security import violations
from bot.sources.kubernetes.pod_templates import MOST_PODS, Part
from bot.sources.kubernetes.podspec import PodSpec, pod_of
from bot.sources.kubernetes.queues_in_file import with_the_files_queues
from bot.sources.kubernetes.references import Lack, Referable
from bot.sources.kubernetes.saved import objects_in
from bot.sources.kubernetes.submission import Destination, destination_of, mistakes_in_resources, referable
from bot.sources.kubernetes.workload_kinds import (
    KINDS,
    WorkloadKind,
    kind_of,
    least_pods,
    mistakes_in_workload,
    parts_of,
    tasks_in,
)

_MOST_ROLES = 64
_MOST_REFUSALS = 8
_GIVE_GPUS = ("TrainingRuntime", "ClusterTrainingRuntime", "ServingRuntime", "modelFormat", "ResourceClaimTemplate")
_OTHER_KINDS_THAT_COUNT = {"PersistentVolumeClaim", "PersistentVolume", "PodGroup", "ResourceClaim"}
_OTHER_KINDS_THAT_COUNT |= {kind.name for kind in kinds.REFERABLE if kind is not kinds.NAMESPACES}


def _queues_of(members: Sequence[Job]) -> tuple[str | None, str | None]:
    traits = dict(members[0].traits)
    return traits.get("queue"), traits.get("gang-queue")


def _limits_gpus(tree: object, settings: Kubernetes) -> bool:
    if isinstance(tree, list):
        return any(_limits_gpus(item, settings) for item in tree)
    if not isinstance(tree, dict):
        return False
    limits = tree.get("limits")
    if isinstance(limits, dict) and any("/" in name and vendors.kind_of(name, settings) for name in limits):
        return True
    return _limits_gpus(list(tree.values()), settings)


def _bears_on_the_verdict(item: Json) -> bool:
    return bool(kind_of(item).parts) or item["kind"] in _OTHER_KINDS_THAT_COUNT


def _lacking(job: Job, lack: Lack) -> Job:
    return job.with_unjudged(lack) if isinstance(lack, Unjudged) else replace(job, stopped_by=(lack, *job.stopped_by))


def _under_pod_security(job: Job, part: Part, kind: WorkloadKind, level: SecurityLevel) -> Job:
    broken = list(violations(at(part.template, "spec"), level))
    if broken and kind.may_secure_pods and all(it.mistake == "wanted_by_policy" for it in broken):
        return job.with_unjudged(Unjudged("security_context"))
    return replace(job, stopped_by=(*job.stopped_by, *broken))


def _may_get_gpus(job: Job) -> bool:
    """As it stands, or from a runtime or a claim that we haven't found."""
    if job.gpus:
        return True
    is_unseen = any(doubt.code in ("unreadable", "claims") for doubt in job.unjudged)
    return is_unseen or any(isinstance(it, NoSuchObject) and it.kind in _GIVE_GPUS for it in job.stopped_by)


def _misplaces_anything(job: Job) -> bool:
    mistakes = {it.mistake for it in job.stopped_by if isinstance(it, Invalid)}
    return not mistakes.isdisjoint(("misplaced", "misspelt", "no_such_resource"))


class Manifest:
    """The objects of a user's file. Its methods raise ValueError for a file that we can't judge."""

    def __init__(self, found: Sequence[Document], settings: Kubernetes) -> None:
        objects = [(kind, raw) for document in found for kind, raw in objects_in(document) if kind]
        items = [msgspec.json.decode(raw, type=Json) | {"kind": kind} for kind, raw in objects]
        self._settings = settings
        names = {str(at(item, "metadata").get("name")) for item in items}
        items = [without_placeholders(item, names) if _bears_on_the_verdict(item) else item for item in items]
        self._workloads = [item for item in items if kind_of(item).parts]
        others = [item for item in items if not _bears_on_the_verdict(item)]
        self._strange_kinds = [clip(item["kind"], 80) for item in others if _limits_gpus(item, settings)]
        if not self._workloads and not self._strange_kinds:
            judged = [kind.name for kind in KINDS.values() if kind.parts]
            # Translators: follows a file's name and a colon.
            raise ValueError(tr("holds no {kinds}", kinds=languages.current().joined(judged, "or")))
        self._by_name = {(item["kind"], str(at(item, "metadata").get("name", ""))): item for item in items}
        self._anywhere = Destination("default", referable(self._by_name, settings, {}, ""))

    def namespace(self, default: str | None) -> str | None:
        """The one namespace of its workloads with GPUs."""
        namespaces = {convert(item, Named).metadata.namespace or default for item in self._gpu_workloads}
        if len(namespaces) > 1:
            raise ValueError(tr("its workloads are in several namespaces; give those of one"))
        namespace = namespaces.pop()
        check_filled_in(namespace, "metadata.namespace")
        return namespace

    def as_written(self, namespace: str) -> Job:
        """The job as far as the file alone tells."""
        return self._job_in(self._anywhere._replace(name=namespace))

    def job_on(self, snapshot: Snapshot, namespace: str) -> Job:
        """The job as that cluster would take it, with its defaults and its refusals."""
        destination = destination_of(namespace, snapshot, self._by_name, self._settings)
        job = with_channels_judged(snapshot, self._job_in(destination))
        is_in_kueue = "queue" in {*dict(job.traits), *snapshot.team_defaults.get(namespace, {})}
        return replace(job, least_members=self._least_members(job, is_in_kueue))

    def applied_to(self, snapshot: Snapshot, namespace: str) -> Snapshot:
        return with_the_files_queues(snapshot, namespace, self._by_name, self._settings)

    def _job_in(self, destination: Destination) -> Job:
        members_by_workload = [self._members_of(item, destination) for item in self._gpu_workloads]
        members = [member for members in members_by_workload for member in members]
        if len({_queues_of(members) for members in members_by_workload}) > 1:
            raise ValueError(tr("its workloads go to different queues; give those of one"))
        if len(members) > _MOST_ROLES or sum(member.members for member in members) > MOST_PODS:
            roles, pods = figure(_MOST_ROLES), figure(MOST_PODS)
            raise ValueError(tr("a job may have at most {roles} kinds of pod and {pods} pods", roles=roles, pods=pods))
        mistakes = [mistake for item in self._gpu_workloads for mistake in mistakes_in_workload(item)]
        refusals = [*mistakes, *(refusal for member in members for refusal in member.stopped_by)]
        job = replace(as_one_job(members), written_for="pod", stopped_by=tuple(dict.fromkeys(refusals)))
        if not (_may_get_gpus(job) or _misplaces_anything(job)):
            raise ValueError(self._why_no_gpus())
        if len(self._gpu_workloads) == 1 and (tasks := tasks_in(self._gpu_workloads[0])) > 1:
            job = replace(job, tasks=tasks, array=Array(job.members, running=0, ended=0))
        if self._strange_kinds:
            job = job.with_unjudged(Unjudged("quoted", self._strange_kinds[0]))
        return replace(job, stopped_by=job.stopped_by[:_MOST_REFUSALS])

    @cached_property
    def _gpu_workloads(self) -> list[Json]:
        members = [(item, self._members_of(item, self._anywhere)) for item in self._workloads]
        with_gpus = [item for item, its in members if any(map(_may_get_gpus, its))]
        # GPUs that are asked for in the wrong place are none to us, and it is the mistake that must be named.
        workloads = with_gpus or [item for item, its in members if any(map(_misplaces_anything, its))]
        if not workloads:
            raise ValueError(self._why_no_gpus())
        return workloads

    def _why_no_gpus(self) -> str:
        if self._strange_kinds:
            return tr("its GPUs are in a {kind}, and I don't know what pods that makes", kind=self._strange_kinds[0])
        example = "{limits: {nvidia.com/gpu: 1}}"
        return tr("it asks for no GPUs; a container asks with resources: {example}", example=example)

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
        stages: dict[str, list[Job]] = {}
        for number, part in enumerate(parts_of(item, destination.others)):
            member = self._member(part._replace(labels={**part.labels, **inherited}), kind, destination)
            if len(self._workloads) == 1:  # several controllers keep no order among them
                member = replace(member, roles=(replace(member.roles[0], turn=turn_in(kind.name, number, part.role)),))
            if part.lack:
                member = _lacking(member, part.lack)
            if not part.is_complete or isinstance(part.lack, Unjudged):
                member = member.with_unjudged(Unjudged("rest_of_spec"))
            if "gang-queue" in dict(member.traits):  # whose default priority may depend on it
                member = member.with_trait("kind", kind.name)
            stages.setdefault(part.stage, []).append(replace(member, name=meta.name))
        return max(stages.values(), key=lambda members: sum(member.gpus for member in members), default=[])

    def _member(self, part: Part, kind: WorkloadKind, destination: Destination) -> Job:
        pod = pod_of(part, destination.name)
        self._check_gpu_amounts(pod.spec)
        refusals: list[Obstacle] = [*mistakes_in_rules(part)]
        if not kind.is_finished_by_a_runtime:
            refusals += validation.in_pod(part.template)
        # A template is checked as it is written, and its pods again once they have their defaults.
        if kind.name != "Pod":
            refusals += mistakes_in_resources(pod.spec)
        destination.add_defaults(pod.spec)
        refusals += mistakes_in_resources(pod.spec)
        refusals += destination.refusals(pod.spec)
        refusals += destination.apply_runtime_class(pod.spec)  # last, since no LimitRange counts its overhead

        job = self._with_claims(job_of(pod.metadata, pod.spec, self._settings), pod.spec, destination.others)
        job = with_the_files_storage(job, self._by_name)
        refusals += destination.lack_of_queue(job.trait("gang-queue"))
        role = replace(job.roles[0], name=part.role, members=part.pods, least_members=part.least)
        job = replace(job, roles=(role,), stopped_by=(*job.stopped_by, *refusals))
        return job if part.lack else _under_pod_security(job, part, kind, destination.security_level)

    def _check_gpu_amounts(self, spec: PodSpec) -> None:
        for container in spec.containers:
            for name, value in (container.resources.limits | container.resources.requests).items():
                if vendors.kind_of(name, self._settings) and amount(value, 1000) % 1000:
                    raise ValueError(tr("{key} must be a whole number, not {value}", key=name, value=value))

    def _with_claims(self, job: Job, spec: PodSpec, others: Referable) -> Job:
        claims = []
        for use in spec.resource_claims:
            template = use.resource_claim_template_name
            by_name = others.of("ResourceClaimTemplate" if template else "ResourceClaim")
            if claim := by_name.get(template or use.resource_claim_name):
                claims.append(claim)
            elif template:
                job = _lacking(job, others.lack("ResourceClaimTemplate", template))
            else:  # one that exists may have its devices already, and share them
                job = job.with_unjudged(Unjudged("resource_claims" if job.gpus else "claims"))
        return with_claims(job, claims, gpu_classes(others.of("DeviceClass"), self._settings))
