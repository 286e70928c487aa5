"""The events that tell of an ending. They outlive their pod or Job by an hour, and only they name a preemptor."""

import re
from typing import NamedTuple

from msgspec import field

from bot.config import Kubernetes
from bot.model import Job, Shape
from bot.model.endings import Ending
from bot.model.jobs import Role
from bot.sources.kubernetes import controllers
from bot.sources.kubernetes.objects import Object, Reference, epoch
from bot.sources.kubernetes.owners import owner_called
from bot.sources.kubernetes.pod_status import BY_A_TAINT, said

OF_STOPPED_PODS = ("Preempted", "Evicted", "TaintManagerEviction")
_OF_PODS = {  # how it ended, and the reason that its status had
    "Preempted": ("PREEMPTED", "PreemptionByScheduler"),
    "Evicted": ("EVICTED", "Evicted"),
    "TaintManagerEviction": ("EVICTED", BY_A_TAINT),
    "Preempting": ("PREEMPTED", "Preempting"),
    "DeadlineExceeded": ("TIMEOUT", "DeadlineExceeded"),
}
_JOB_FAILURES = ("DeadlineExceeded", "BackoffLimitExceeded", "PodFailurePolicy", "FailedIndexes")
_POD_OF_A_JOB = re.compile(r"(.+)-[b-z2-9]{5}")
_UNKNOWN_GPUS = (Role(Shape(0)),)


class Origin(Object):
    host: str = ""


class Event(controllers.Event):
    related: Reference = field(default_factory=Reference)
    source: Origin = field(default_factory=Origin)
    last_timestamp: str | None = None
    event_time: str | None = None


class EndingEvent(NamedTuple):
    """How one pod or Job ended, as far as an event tells. Only a Job has an `owner`."""

    job: Job
    uid: str
    batch_jobs: tuple[str, ...] = ()  # that a pod of this name may be of
    preemptor: str = ""  # a pod's key


def read_event(event: Event, settings: Kubernetes) -> EndingEvent | None:
    about = event.involved_object
    at = epoch(event.last_timestamp or event.event_time or event.metadata.creation_timestamp)
    team, name = about.namespace or event.metadata.namespace, settings.workload_name(about.name)
    if about.kind == "Job" and event.reason in ("Completed", *_JOB_FAILURES):
        ending = Ending("COMPLETED", at, exit_code=0)
        if event.reason in _JOB_FAILURES:
            ending = controllers.job_failure(event.reason, event.message, at, settings)
        owner = owner_called("Job", about.name, settings, uid=about.uid)
        return EndingEvent(Job(_UNKNOWN_GPUS, name, team, owner=owner, ending=ending), about.uid)
    if about.kind != "Pod" or event.reason not in _OF_PODS or event.message.startswith("Cancelling"):
        return None
    how, reason = _OF_PODS[event.reason]
    on_node = re.search(r" on node ([\w.-]*\w)", event.message)
    node = on_node[1] if on_node else event.source.host
    other = event.related
    by = f"{other.namespace}/{settings.workload_name(other.name)}" if other.name else ""
    ending = Ending(how, at, nodes=node, reason=reason, message=said(event.message, settings), node=node, by=by)
    batch_jobs = tuple(map(settings.workload_name, _jobs_that_could_own(about.name)))
    return EndingEvent(
        Job(_UNKNOWN_GPUS, name, team, ending=ending), about.uid, batch_jobs, f"{other.namespace}/{other.name}"
    )


def _jobs_that_could_own(pod: str) -> list[str]:
    """A Job's pod has its name, perhaps an index, and five random characters."""
    named = _POD_OF_A_JOB.fullmatch(pod)
    if named is None:
        return []
    stem, _, index = named[1].rpartition("-")
    return [named[1], stem] if index.isdecimal() else [named[1]]
