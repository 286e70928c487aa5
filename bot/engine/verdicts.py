"""The one engine that says whether a job starts. Everything else asks it, about a changed job or cluster."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from bot.engine import copies
from bot.engine.causes import node_causes, quota_causes
from bot.engine.growth import doubt_about_growth, growth_that_starts, with_why_no_growth
from bot.engine.placement.placing import Placement, best_group, competition, place
from bot.engine.preparing import as_the_scheduler_sees_it, from_the_start
from bot.engine.survey import Order, Survey, node_order, survey_nodes, survey_quickly
from bot.model import Gap, Job, Role, Snapshot, Unjudged, WaitReason
from bot.model.reasons import (
    NoArrangement,
    NoFlavor,
    OverQuota,
    Reason,
    subject_of,
)
from bot.model.refusals import Invalid, OutOfRange

Verdict = Literal["fits", "unknown", "waits", "never"]
BEST_FIRST: tuple[Verdict, ...] = ("fits", "unknown", "waits", "never")

_NODES_TRIED_FIRST = 24


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    causes: Sequence[Reason]  # why it is not `fits`, the hardest first
    placement: Placement | None  # where the hardware is free for all of it, whatever the verdict
    survey: Survey  # of the role that lacks room, or else the first


def find_placement(snapshot: Snapshot, job: Job) -> Placement | None:
    """The quick half of `judge`: any placement, and no reasons. The job fits exactly if it `is_sure`."""
    job = as_the_scheduler_sees_it(snapshot, _at_its_least(job))
    return _place(snapshot, job, [survey_quickly(snapshot, job, role) for role in job.roles])


def judge(snapshot: Snapshot, job: Job, order: Order | None = None) -> Judgement:
    job = _as_much_as_starts(snapshot, job)
    seen = as_the_scheduler_sees_it(snapshot, job)
    surveys = _surveys(snapshot, seen, order or node_order())
    placement = _place(snapshot, seen, surveys)
    verdict, causes = _verdict(snapshot, job, surveys, placement)
    if job.wait:
        verdict, causes = _with_wait_reason(job.wait.reason, verdict, causes)
    return Judgement(verdict, causes, placement, _lacking_room(surveys) or surveys[0])


def _at_its_least(job: Job) -> Job:
    """The members that run already count towards its minimum."""
    return job.cut_to(job.least_members - len(job.holders)) if job.least_members else job


def _as_much_as_starts(snapshot: Snapshot, job: Job) -> Job:
    """A job that can start without all its members is judged with as many as are sure of room, or with its minimum."""
    if not job.least_members:
        return job

    def is_too_many(members: int) -> bool:
        placement = find_placement(snapshot, job.cut_to(members))
        return placement is None or not placement.is_sure

    least = _at_its_least(job).members
    more = bisect_left(range(least + 1, job.members + 1), True, key=is_too_many)
    return job.cut_to(least + more)


def fits_when_empty(snapshot: Snapshot, job: Job) -> bool:
    job = from_the_start(job)
    empty = copies.emptied(snapshot, job)
    return find_placement(empty, job) is not None or _might_start_spread_out(empty, job)


def never_fitting(snapshot: Snapshot, waiting: Iterable[Job]) -> list[Job]:
    """For want of hardware, whoever's they are. So most jobs are alike, and those are judged once."""
    unlimited = copies.without_quotas(snapshot)
    examples: dict[Hashable, Job] = {}
    alike = defaultdict(list)
    for job in waiting:
        anyones = replace(job, user=None, team=job.team if job.has_rules else None, seconds=None)
        examples.setdefault(demands_of(anyones), anyones)
        alike[demands_of(anyones)].append(job)
    # Most fit on a few nodes already, which spares a look at thousands.
    stride = max(1, len(snapshot.nodes) // _NODES_TRIED_FIRST)
    a_few = copies.with_nodes(unlimited, snapshot.nodes[::-stride])
    hopeless = []
    for key, example in examples.items():
        if not (fits_when_empty(a_few, example) or fits_when_empty(unlimited, example)):
            hopeless += alike[key]
    return hopeless


def never_because(snapshot: Snapshot, job: Job) -> Reason | None:
    """The hardest cause, if its verdict is `never`. For most jobs this is far quicker than `judge`."""
    is_final = job.wait is not None and job.wait.reason.is_final
    if not is_final and fits_when_empty(snapshot, job):
        return None
    judgement = judge(snapshot, job)
    return judgement.causes[0] if judgement.verdict == "never" else None


def demands_of(job: Job) -> Hashable:
    """Jobs that agree in this have the same placements."""
    roles = job.roles if job.has_rules else tuple([(role.shape, role.members, role.same) for role in job.roles])
    identity = job.team, job.user, job.traits, job.priority, job.already_admitted
    return (
        roles,
        identity,
        job.partitions,
        job.seconds,
        job.licences,
        job.unjudged,
        job.least_members,
        len(job.holders_awaiting_the_rest),
    )


def _surveys(snapshot: Snapshot, job: Job, order: Order) -> list[Survey]:
    return [survey_nodes(snapshot, job, role, order) for role in job.roles]


def _lacking_room(surveys: Sequence[Survey]) -> Survey | None:
    return next((survey for survey in surveys if best_group(survey) is None), None)


def _place(snapshot: Snapshot, job: Job, surveys: Sequence[Survey]) -> Placement | None:
    placement = None if job.stopped_by else place(snapshot, surveys)
    if placement is None:
        return None
    # A job that fits on the nodes that it asks for has no need of more.
    unjudged = [doubt for doubt in job.unjudged if not doubt.harmless and doubt.code != "more_nodes"]
    if _rules_are_hidden(snapshot, job):
        unjudged.append(Unjudged("unreadable", about="rules"))
    unjudged += [Unjudged("unreadable", gap.kind, about="kind") for gap in snapshot.gaps if _depends_on(job, gap)]
    return placement._replace(unjudged=tuple(dict.fromkeys([*unjudged, *placement.unjudged])))


def _rules_are_hidden(snapshot: Snapshot, job: Job) -> bool:
    quota_could_apply = bool(job.team or job.user) and not job.already_admitted
    return any(gap.hides_rules and (gap.topic != "quota" or quota_could_apply) for gap in snapshot.gaps)


def _depends_on(job: Job, gap: Gap) -> bool:
    if job.already_admitted:
        return False
    if gap.needed_for == "manifest":
        return job.written_for == "pod"
    return gap.needed_for in dict(job.traits)


def _verdict(
    snapshot: Snapshot, job: Job, surveys: Sequence[Survey], placement: Placement | None
) -> tuple[Verdict, Sequence[Reason]]:
    if job.stopped_by:
        return "never", job.stopped_by
    if beyond_us := [doubt for doubt in job.unjudged if doubt.code == "claims"]:
        return "unknown", beyond_us
    if placement:
        return ("fits" if placement.is_sure else "unknown"), placement.unjudged

    if _might_start_spread_out(snapshot, job):
        return "unknown", [Unjudged("more_nodes")]

    causes_now = _causes(snapshot, surveys, is_empty=False)
    growth = growth_that_starts(snapshot, job, lambda grown: find_placement(grown, job) is not None)
    if lasting := _lasting_causes(snapshot, job):
        causes = _lasting_first(lasting, [] if snapshot.usage_unknown else causes_now)
        return _verdict_with_autoscalers(snapshot, job, causes, growth)
    if _usage_is_hidden(surveys):
        return "unknown", [Unjudged("usage")]
    return "waits", [*causes_now, growth] if growth else causes_now


def _lasting_causes(snapshot: Snapshot, job: Job) -> list[Reason]:
    """What would stop it on an empty cluster."""
    if fits_when_empty(snapshot, job):
        return []
    job = from_the_start(job)
    empty = copies.emptied(snapshot, job)
    return _causes(empty, _surveys(empty, as_the_scheduler_sees_it(empty, job), node_order()), is_empty=True)


def _verdict_with_autoscalers(
    snapshot: Snapshot, job: Job, causes: Sequence[Reason], growth: Reason | None
) -> tuple[Verdict, Sequence[Reason]]:
    """For a job that today's nodes could never take."""
    unreadable = [Unjudged("unreadable", gap.kind, about="kind") for gap in snapshot.gaps if gap.needed_for == "growth"]
    if not (snapshot.node_groups or unreadable) or any(map(_holds_on_any_node, causes)):
        return "never", causes
    job = from_the_start(job)
    empty = copies.emptied(snapshot, job)

    def starts(grown: Snapshot) -> bool:
        return find_placement(grown, job) is not None

    if growth := growth or growth_that_starts(empty, job, starts):
        return "waits", [growth, *causes]
    if doubt := unreadable[0] if unreadable else doubt_about_growth(empty, job, starts):
        return "unknown", [doubt, *causes]
    return "never", with_why_no_growth(empty, job, causes, starts)


def _holds_on_any_node(cause: Reason) -> bool:
    if isinstance(cause, OverQuota):
        return cause.asked > cause.limit
    return isinstance(cause, Invalid | OutOfRange | NoFlavor)


def _might_start_spread_out(snapshot: Snapshot, job: Job) -> bool:
    """If the scheduler divides its tasks unevenly, or its GPUs over as many nodes as it likes."""
    shape = job.shape
    least = replace(shape.asking(cpu=shape.least_cpu_milli or 0), least_cpu_milli=None)
    if not job.may_use_more_nodes:
        return bool(shape.least_cpu_milli) and find_placement(snapshot, job.with_shape(least)) is not None
    # As members of one GPU, which may share a node. They are no longer nodes, so limits on nodes would count wrongly.
    one_gpu = replace(least.asking(cpu=0, memory=0), gpus=1, left_to_defaults=(), takes_all_memory=False)
    spread_out = replace(job, roles=(Role(replace(one_gpu, exclusive=None), job.gpus),), spread="anywhere")
    quotas = tuple(quota for quota in snapshot.quotas if quota.resource != "nodes" and not quota.is_minimum)
    partitions = {name: replace(partition, exclusive=None) for name, partition in snapshot.partitions.items()}
    return find_placement(replace(snapshot, quotas=quotas, partitions=partitions), spread_out) is not None


def _usage_is_hidden(surveys: Sequence[Survey]) -> bool:
    """On a node that could take a member, if it is empty."""
    for survey in surveys:
        for _, pool in survey.too_few_gpus:
            if pool.unjudged and pool.unjudged.code == "usage" and pool.capacity >= survey.role.shape.gpus:
                return True
    return False


def _causes(snapshot: Snapshot, surveys: Sequence[Survey], is_empty: bool) -> list[Reason]:
    """Of a job that has no placement. A quota refuses every node alike, so the nodes are judged without it."""
    job = surveys[0].job
    if job.stopped_by:
        return list(job.stopped_by)
    over_quota = quota_causes(_lacking_room(surveys) or surveys[0]) if snapshot.quotas else []
    if over_quota:
        unlimited = copies.without_quotas(snapshot)
        surveys = _surveys(unlimited, job, node_order())
        if place(unlimited, surveys):
            return list(over_quota)
    if lacking := _lacking_room(surveys):
        return [*node_causes(lacking, snapshot, is_empty), *over_quota]
    return [competition(surveys) or NoArrangement(job.has_rules), *over_quota]


def _lasting_first(lasting: Sequence[Reason], causes_now: Sequence[Reason]) -> list[Reason]:
    """What would stop it on an empty cluster, and then what else stops it today."""
    quotas_now = {(cause.quota, cause.resource): cause for cause in causes_now if isinstance(cause, OverQuota)}
    causes: list[Reason] = []
    for cause in lasting:
        if isinstance(cause, OverQuota):
            cause = quotas_now.get((cause.quota, cause.resource), cause)  # with what is in use today
        causes.append(cause)

    named = set(map(_subject_of, lasting))
    return causes + [cause for cause in causes_now if _subject_of(cause) not in named]


def _subject_of(cause: Reason) -> Hashable:
    return (cause.quota, cause.resource) if isinstance(cause, OverQuota) else subject_of(cause)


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
