"""Whether a job has a place, now or on the empty cluster. It gives no reasons, and so is quick."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from msgspec.structs import replace

from bot.engine import copies
from bot.engine.alike import demands_when_empty, smaller_fits_no_worse, without_its_size
from bot.engine.dividing import divisions, evenly_on
from bot.engine.empty import emptied, parts_emptied, with_all_its_members
from bot.engine.gates.passing import through_the_gates
from bot.engine.placement.placing import Placement, place
from bot.engine.survey import Survey, survey_quickly
from bot.model import Gap, Job, Role, Snapshot, Unjudged
from bot.model.pace import give_way
from bot.model.per_snapshot import repelling_rules


def find_placement(snapshot: Snapshot, job: Job) -> Placement | None:
    """Any placement for the job. It fits exactly if there is one that `is_sure`."""
    job = as_the_scheduler_sees_it(snapshot, at_its_least(job))
    return or_divided(snapshot, job, _place_quickly(snapshot, job))


def or_divided(snapshot: Snapshot, job: Job, placement: Placement | None) -> Placement | None:
    """This placement, unless another division of the job's totals has a surer one."""
    if job.division is None or (placement and placement.is_sure):
        return placement
    for divided in divisions(snapshot, job):
        other = _place_quickly(snapshot, divided)
        if other and other.is_sure:
            return other
        placement = placement or other
    return placement


def _place_quickly(snapshot: Snapshot, job: Job) -> Placement | None:
    surveys = []
    for role in job.roles:
        surveys.append(survey_quickly(snapshot, job, role))
        if surveys[-1].best_group is None:
            return None
    return place_with_doubts(snapshot, job, surveys)


def at_its_least(job: Job) -> Job:
    """The job cut down to its minimum, towards which the members that run already count."""
    return job.cut_to(job.least_members - len(job.holders)) if job.least_members else job


def as_the_scheduler_sees_it(snapshot: Snapshot, job: Job) -> Job:
    job = through_the_gates(snapshot, job)
    return _with_roles_alike_merged(snapshot, job) if len(job.roles) > 1 else _as_wide_as_it_gets(snapshot, job)


def _as_wide_as_it_gets(snapshot: Snapshot, job: Job) -> Job:
    """A range of nodes gets all that have room. Only then is it held to the limits on anything but nodes."""
    division = job.division
    if division is None or not division.takes_most or not job.one_per_node:
        return job
    quotas = tuple(quota for quota in snapshot.quotas if quota.resource == "nodes" and not quota.is_minimum)
    by_nodes = replace(snapshot, quotas=quotas)

    def is_too_wide(nodes: int) -> bool:
        return _place_quickly(by_nodes, evenly_on(nodes, job, division)) is None

    more = bisect_left(range(job.members + 1, division.most_nodes + 1), True, key=is_too_wide)
    return replace(evenly_on(job.members + more, job, division), division=None) if more else job


def _with_roles_alike_merged(snapshot: Snapshot, job: Job) -> Job:
    """A master and its workers often differ only in name. As one role they need no search."""
    rules = [*(rule for role in job.roles for rule in role.rules), *repelling_rules(snapshot)]
    merged: dict[Hashable, Role] = {}
    for role in job.roles:
        matched_by = tuple(rule.matches(job.team, dict(role.labels)) for rule in rules)
        key = (role.shape, role.rules, role.partitions, role.turn, matched_by, role.same and role.name)
        if earlier := merged.get(key):
            parts = dict(earlier.parts or [(earlier.name, earlier.members)])
            parts[role.name] = parts.get(role.name, 0) + role.members
            role = replace(earlier, members=earlier.members + role.members, parts=tuple(parts.items()))
        merged[key] = role
    return replace(job, roles=tuple(merged.values()))


def place_with_doubts(snapshot: Snapshot, job: Job, surveys: Sequence[Survey]) -> Placement | None:
    """Place the job, and add what is unjudged about the job itself and what we could not read."""
    placement = None if job.stopped_by else place(snapshot, surveys)
    if placement is None:
        return None
    unjudged = [doubt for doubt in job.unjudged if not doubt.harmless]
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


def fits_when_empty(snapshot: Snapshot, job: Job) -> bool:
    """Most fit on a few nodes already, which spares a look at thousands."""
    job = with_all_its_members(job)
    if any(find_placement(part, job) for part in parts_emptied(snapshot, job)):
        return True
    return find_placement(emptied(snapshot, job), job) is not None


def which_fit_when_empty(snapshot: Snapshot, jobs: Sequence[Job]) -> list[bool]:
    """For a whole queue. Of the jobs that differ only in CPUs and memory, it is mostly enough to try the largest."""
    known: dict[Hashable, bool] = {}

    def fits(job: Job) -> bool:
        demands = demands_when_empty(snapshot, job)
        if demands not in known:
            known[demands] = fits_when_empty(snapshot, job)
        return known[demands]

    families: dict[Hashable, list[int]] = defaultdict(list)  # the indexes of their jobs
    for index, job in enumerate(jobs):
        give_way()
        if smaller_fits_no_worse(snapshot, job):
            families[demands_when_empty(snapshot, without_its_size(job))].append(index)
    known_to_fit: set[int] = set()
    for family in families.values():
        if fits(_largest_of([jobs[index] for index in family])):
            known_to_fit.update(family)
    return [index in known_to_fit or fits(job) for index, job in enumerate(jobs)]


def _largest_of(family: Sequence[Job]) -> Job:
    cpu, memory = (max(job.shape.needs[resource] for job in family) for resource in ("cpu", "memory"))
    return family[0].with_every_shape(lambda shape: shape.asking(cpu=cpu, memory=memory))


def never_fitting(snapshot: Snapshot, waiting: Iterable[Job]) -> list[Job]:
    """The jobs that lack the hardware for good. Whose they are doesn't count, so most are alike and judged once."""
    jobs = list(waiting)
    anyones = [replace(job, user=None, team=job.team if job.has_rules else None, seconds=None) for job in jobs]
    fit = which_fit_when_empty(copies.without_quotas(snapshot) if snapshot.quotas else snapshot, anyones)
    return [job for job, fits in zip(jobs, fit, strict=True) if not fits]
