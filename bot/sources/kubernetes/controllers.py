"""What Jobs, ReplicaSets and StatefulSets add to their pods: those still missing, limits, and how a Job ended."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import field
from msgspec.structs import replace

from bot.config import Kubernetes
from bot.model import Job, Member, Node, Role, Unjudged, Wait, WaitReason
from bot.model.endings import Ending
from bot.model.jobs import Completions
from bot.model.text import clip
from bot.sources.kubernetes import objects
from bot.sources.kubernetes.objects import Condition, Named, Object, Reference, amounts, epoch
from bot.sources.kubernetes.owners import owner_called, owner_of, user_of
from bot.sources.kubernetes.pod_jobs import job_of
from bot.sources.kubernetes.pod_requests import requested, shape_of
from bot.sources.kubernetes.pod_status import said
from bot.sources.kubernetes.podspec import Template

KINDS = ("Job", "ReplicaSet", "StatefulSet")


class FailureRule(Object):
    action: str = ""
    on_pod_conditions: list[Condition] = []


class FailurePolicy(Object):
    rules: list[FailureRule] = []


class ControllerSpec(Object):
    replicas: int = 1
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False
    active_deadline_seconds: int | None = None
    backoff_limit: int = 6
    backoff_limit_per_index: int | None = None
    pod_failure_policy: FailurePolicy = field(default_factory=FailurePolicy)
    template: Template = field(default_factory=Template)


class ControllerStatus(objects.Status):
    replicas: int = 0
    active: int = 0
    succeeded: int = 0
    failed: int = 0
    failed_indexes: str | None = None  # as in "1,3-5"
    start_time: str | None = None


class Controller(Named):
    spec: ControllerSpec = field(default_factory=ControllerSpec)
    status: ControllerStatus = field(default_factory=ControllerStatus)


class Event(Named):
    involved_object: Reference = field(default_factory=Reference)
    reason: str = ""
    message: str = ""
    first_timestamp: str | None = None


class Controlled(NamedTuple):
    """What we keep of a controller. All but the missing pods is only for a Job."""

    missing: Job | None  # the GPU pods that it wants and doesn't have
    job: tuple[str, str] = ("", "")  # its team and its name, as its pods' owner has it
    ends: float | None = None  # by its deadline
    evictions_left: int | None = None  # only where they could run out
    sweep: Completions | None = None
    ended: Job | None = None  # with its ending, once it is over


class Refusal(NamedTuple):
    """A quota refused a controller's pods."""

    kind: str  # of the controller
    key: str
    wait: Wait
    job: Job | None  # as far as the event alone tells


def read_job(batch: Controller, settings: Kubernetes) -> Controlled | None:
    meta, spec, status = batch.metadata, batch.spec, batch.status
    job = meta.namespace or "default", settings.workload_name(meta.name)
    ending = _ending(status, settings)
    sweep = _sweep(spec, status, is_over=ending is not None)
    if ending:
        ended = _ended(batch, ending, settings)
        return Controlled(None, job, sweep=sweep, ended=ended) if ended else None
    if spec.suspend:
        return Controlled(None, job, sweep=sweep) if sweep else None
    settled = status.succeeded + _failed_indexes(status)
    remaining = spec.parallelism if spec.completions is None else spec.completions - settled
    missing = _missing_pods(batch, "Job", min(spec.parallelism, remaining) - status.active, settings)
    started = epoch(status.start_time)
    ends = started + spec.active_deadline_seconds if started and spec.active_deadline_seconds else None
    left = _evictions_left(spec, status.failed)
    could_run_out = left is not None and left < spec.parallelism
    if not (missing or ends or could_run_out or sweep):
        return None
    return Controlled(missing, job, ends, left if could_run_out else None, sweep)


def _sweep(spec: ControllerSpec, status: ControllerStatus, is_over: bool) -> Completions | None:
    """With more completions than run at once, or with indexes that fail one by one, each pod works alone."""
    most_together = max(1, spec.parallelism) if spec.backoff_limit_per_index is None else 1
    if spec.completions is None or spec.completions <= most_together:
        return None
    failed = _failed_indexes(status)
    if is_over and spec.backoff_limit_per_index is None:  # nothing says which tasks its failed pods were for
        failed = max(0, min(status.failed, spec.completions - status.succeeded))
    retried = max(0, status.failed - failed * (1 + (spec.backoff_limit_per_index or 0)))
    seconds = spec.template.spec.active_deadline_seconds
    return Completions(spec.completions, spec.parallelism, status.succeeded, failed, retried, is_over, seconds)


def _failed_indexes(status: ControllerStatus) -> int:
    spans = re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", status.failed_indexes or "")
    return sum(int(last or first) - int(first) + 1 for first, last in spans)


def _ending(status: ControllerStatus, settings: Kubernetes) -> Ending | None:
    """The controller first says what the end will be, then stops the pods, and then says that it is over."""
    for name in ("FailureTarget", "Failed", "SuccessCriteriaMet", "Complete"):
        condition = status.condition(name)
        if condition.status != "True":
            continue
        at = epoch(condition.last_transition_time)
        if name in ("SuccessCriteriaMet", "Complete"):
            return Ending("COMPLETED", at, exit_code=0)
        return job_failure(condition.reason, condition.message, at, settings)
    return None


def job_failure(reason: str, message: str, at: float | None, settings: Kubernetes) -> Ending:
    """Only where a Job's failure policy ended it does the message say what became of the pod."""
    code = re.search(r"failed with exit code (\d{1,3})\b", message)
    exit_code = int(code[1]) if code else None
    ending = Ending("FAILED", at, exit_code, reason=clip(reason, 60), message=said(message, settings))
    if reason == "DeadlineExceeded":
        return replace(ending, how="TIMEOUT")
    if "has condition DisruptionTarget" in message:
        return replace(ending, how="EVICTED")
    return ending


def _ended(batch: Controller, ending: Ending, settings: Kubernetes) -> Job | None:
    meta, spec, pod = batch.metadata, batch.spec, batch.spec.template
    shape = shape_of(requested(pod.spec), settings)
    shape = replace(shape, gpus=shape.gpus or len(pod.spec.resource_claims))
    if not shape.gpus:
        return None
    pod.metadata.owner_references = [Reference("Job", meta.name, uid=meta.uid, controller=True)]
    owner = owner_of(pod.metadata, settings, pod.spec.gang)
    if owner is None or (owner.kind != "Job" and ending.how == "COMPLETED"):  # the rest of its job may go on
        return None
    return Job(
        roles=(Role(shape, max(1, min(spec.parallelism, spec.completions or spec.parallelism))),),
        name=owner.name,
        team=meta.namespace or "default",
        user=user_of(pod.metadata, settings) or user_of(meta, settings),
        owner=owner,
        since=epoch(meta.creation_timestamp),
        seconds=spec.active_deadline_seconds,
        ending=ending,
    )


def _evictions_left(spec: ControllerSpec, failed: int) -> int | None:
    """None for no limit. An evicted pod counts as a failure, unless the Job's policy says otherwise."""
    for rule in spec.pod_failure_policy.rules:
        if rule.action != "Count" and any(it.type == "DisruptionTarget" for it in rule.on_pod_conditions):
            return None if rule.action == "Ignore" else 0
    if spec.backoff_limit_per_index is not None:
        return None if spec.backoff_limit_per_index else 0
    return max(0, spec.backoff_limit - failed)


def read_replica_set(controller: Controller, settings: Kubernetes, kind: str = "ReplicaSet") -> Controlled | None:
    missing = _missing_pods(controller, kind, controller.spec.replicas - controller.status.replicas, settings)
    return Controlled(missing) if missing else None


def read_stateful_set(controller: Controller, settings: Kubernetes) -> Controlled | None:
    return read_replica_set(controller, settings, "StatefulSet")


def _missing_pods(controller: Controller, kind: str, missing: int, settings: Kubernetes) -> Job | None:
    if missing <= 0:
        return None
    meta, pod = controller.metadata, controller.spec.template
    pod.metadata.namespace = meta.namespace
    pod.metadata.owner_references = [Reference(kind, meta.name)]
    job = job_of(pod.metadata, pod.spec, settings)
    if not job.gpus or job.owner is None:
        return None
    return replace(
        job.with_members(missing),
        name=settings.workload_name(meta.name) if kind == "Job" else job.owner.name,
        user=user_of(pod.metadata, settings) or user_of(meta, settings),
        since=epoch(meta.creation_timestamp),
    )


def read_event(event: Event, settings: Kubernetes) -> Refusal | None:
    found = re.search(r"(?:exceeded|failed) quota: ([^,:]+)(?:, requested: (\S+),)?", event.message)
    refused = event.involved_object
    if event.reason != "FailedCreate" or refused.kind not in KINDS or not found:
        return None
    namespace = refused.namespace or event.metadata.namespace
    wanted = amounts(dict(re.findall(r"requests\.([^=,]+)=([^,]+)", found[2] or "")))
    deployment = refused.name.rpartition("-")[0] if refused.kind == "ReplicaSet" else ""
    owner = owner_called("Deployment" if deployment else refused.kind, deployment or refused.name, settings)
    job = replace(
        Job.of(shape_of(wanted, settings)),
        name=owner.name,
        owner=owner,
        team=namespace,
        since=epoch(event.first_timestamp),
        unjudged=(Unjudged("rest_of_spec"),),
    )
    wait = Wait("quota", WaitReason("at_limit", "namespace", found[1]), "FailedCreate")
    return Refusal(refused.kind, f"{namespace}/{refused.name}", wait, job if job.gpus else None)


def with_deadlines(nodes: tuple[Node, ...], batch_jobs: Iterable[Controlled]) -> tuple[Node, ...]:
    """A Job's deadline ends its pods, which don't show it."""
    deadlines = {batch.job: batch.ends for batch in batch_jobs if batch.ends}
    if not deadlines:
        return nodes

    def limited(holder: Member) -> Member:
        is_of_a_job = holder.owner is not None and holder.owner.kind == "Job"
        ends = deadlines.get((holder.team, holder.job_name)) if is_of_a_job else None
        return replace(holder, ends=min(ends, holder.ends or ends)) if ends else holder

    def with_limits(node: Node) -> Node:
        holders = tuple(map(limited, node.holders))
        if holders == node.holders:
            return node
        return replace(node, holders=holders, members=tuple(map(limited, node.members)))

    return tuple(map(with_limits, nodes))
