"""The one engine that says whether a job starts. Everything else asks it, about a changed job or cluster."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from bot.engine.causes import causes_of, lasting_causes, lasting_first
from bot.engine.dividing import at_its_finest, on_enough_nodes
from bot.engine.filters.node_filter import NodeFilter
from bot.engine.fitting import (
    as_the_scheduler_sees_it,
    at_its_least,
    find_placement,
    fits_when_empty,
    or_divided,
    place_with_doubts,
)
from bot.engine.gates.kueue.deciding import as_large_as_it_preempts_for
from bot.engine.gates.passing import through_the_gates
from bot.engine.growth import growth_that_starts, verdict_with_autoscalers
from bot.engine.placement.placing import Placement
from bot.engine.survey import Order, Survey, lacking_room, survey_roles
from bot.model import Job, Snapshot, Unjudged, WaitReason
from bot.model.per_snapshot import hides_usage
from bot.model.reasons import (
    Reason,
    Verdict,
)


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    causes: Sequence[Reason]  # why it is not `fits`, the hardest first
    placement: Placement | None  # where the hardware is free for all of it, whatever the verdict
    survey: Survey  # of the role that lacks room, or else the first


def judge(snapshot: Snapshot, job: Job, order: Order | None = None) -> Judgement:
    job = _as_much_as_starts(snapshot, as_large_as_it_preempts_for(snapshot, job))
    if job.division:
        job = on_enough_nodes(snapshot, through_the_gates(snapshot, job))
    seen = as_the_scheduler_sees_it(snapshot, job)
    surveys = survey_roles(snapshot, seen, order)
    as_asked = place_with_doubts(snapshot, seen, surveys)
    placement = or_divided(snapshot, seen, as_asked)
    if placement and placement is not as_asked:
        surveys = survey_roles(snapshot, at_its_finest(seen, placement.members), order)
    verdict, causes = _verdict(snapshot, job, surveys, placement)
    if job.wait:
        verdict, causes = _with_wait_reason(job.wait.reason, verdict, causes)
    return Judgement(verdict, causes, placement, lacking_room(surveys) or surveys[0])


def not_judged(snapshot: Snapshot, job: Job) -> Judgement:
    """What holds if `judge` is stopped midway."""
    no_nodes = Survey(job, job.roles[0], NodeFilter(snapshot, job, job.roles[0]))
    return Judgement("unknown", [Unjudged("too_much_work")], None, no_nodes)


def _as_much_as_starts(snapshot: Snapshot, job: Job) -> Job:
    """A job that can start without all its members is judged with as many as are sure of room, or with its minimum."""
    if not job.least_members:
        return job

    def is_too_many(members: int) -> bool:
        placement = find_placement(snapshot, job.cut_to(members))
        return placement is None or not placement.is_sure

    least = at_its_least(job).members
    more = bisect_left(range(least + 1, job.members + 1), True, key=is_too_many)
    return job.cut_to(least + more)


def never_because(snapshot: Snapshot, job: Job) -> Reason | None:
    """The hardest cause, if its verdict is `never`. For most jobs this is far quicker than `judge`."""
    is_final = job.wait is not None and job.wait.reason.is_final
    if not is_final and fits_when_empty(snapshot, job):
        return None
    judgement = judge(snapshot, job)
    return judgement.causes[0] if judgement.verdict == "never" else None


def _verdict(
    snapshot: Snapshot, job: Job, surveys: Sequence[Survey], placement: Placement | None
) -> tuple[Verdict, Sequence[Reason]]:
    if not all(isinstance(reason, WaitReason) for reason in job.stopped_by):
        return "never", job.stopped_by
    if beyond_us := [doubt for doubt in job.unjudged if doubt.code == "claims"]:
        return "unknown", beyond_us
    if job.written_for == "pod" and not job.gpus:  # how many it needs is in an object that we can't read
        return "unknown", [doubt for doubt in job.unjudged if doubt.code == "unreadable"]
    if placement:
        return ("fits" if placement.is_sure else "unknown"), placement.unjudged

    causes_now = causes_of(snapshot, surveys, is_empty=False)
    growth = growth_that_starts(snapshot, job)
    if lasting := lasting_causes(snapshot, job):
        causes = lasting_first(lasting, [] if snapshot.usage_unknown else causes_now)
        return verdict_with_autoscalers(snapshot, job, causes, growth)
    if hides_usage(snapshot) and _usage_is_hidden(surveys):
        return "unknown", [Unjudged("usage")]
    return "waits", [*causes_now, growth] if growth else causes_now


def _usage_is_hidden(surveys: Sequence[Survey]) -> bool:
    """Whether we can't see what runs on some node that could take a member if it is empty."""
    for survey in surveys:
        for _, pool in survey.too_few_gpus:
            if pool.unjudged and pool.unjudged.code == "usage" and pool.capacity >= survey.role.shape.gpus:
                return True
    return False


def _with_wait_reason(
    reason: WaitReason, verdict: Verdict, causes: Sequence[Reason]
) -> tuple[Verdict, Sequence[Reason]]:
    """A job that the scheduler holds back doesn't start, however much room there is."""
    if reason.only_lacks_room:
        return verdict, causes
    if verdict == "never":
        return "never", [*causes, reason]
    obstacles = causes if verdict == "waits" else []
    return ("never" if reason.is_final else "waits"), [reason, *obstacles]
