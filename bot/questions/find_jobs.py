"""Find the jobs that someone means."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from bot.errors import InputError, did_you_mean
from bot.languages import tr
from bot.model import Job, Member
from bot.model.grouping import job_of
from bot.model.job_runs import JobRun
from bot.model.jobs import key_of
from bot.model.text import clip
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.status import JobStatus

# As in "vision/train #4 (alice): 2 members".
_AS_PRINTED = re.compile(r"(?P<name>.+?)(?: #(?P<id>[^\s:]+))?(?: \([^()]*\))*(?:: .*)?")
_MOST_SUFFIXES = 4  # after its job's name, in a pod's: as in train-workers-0-3-x7k2p

Work = TypeVar("Work", Job, Member)


class JobIn(NamedTuple):
    cluster: ClusterView
    job: Job

    @property
    def status(self) -> JobStatus:
        return self.cluster.work.status_of(self.job)


def whole_jobs_called(context: Context, name: str) -> list[JobIn]:
    """The jobs that wait or run, and that are called so or have a member that is."""
    return whole_jobs_of(jobs_called(context, name))


def whole_jobs_of(parts: Iterable[JobIn]) -> list[JobIn]:
    keys = dict.fromkeys((cluster, key_of(part)) for cluster, part in parts)
    return [JobIn(cluster, job) for cluster, key in keys if (job := cluster.work.jobs.get(key))]


def jobs_called(context: Context, name: str) -> list[JobIn]:
    """Takes a name, team/name or id; failing those, the start of the names that a controller gave its pods.

    The waiting ones come first, and those that have ended only if there are no others.
    """
    printed = _AS_PRINTED.fullmatch(name)
    if printed and " " in name:
        bare = printed["id"] or printed["name"]
        if bare != name and not _jobs_matching(context, name, exact=True):
            name = bare
    ended: list[JobIn] = []
    for exact in (True, False):
        found = _jobs_matching(context, name, exact)
        if current := [it for it in found if not it.job.ending]:
            return sorted(current, key=lambda it: it.job.wait is None)
        ended = ended or found
        if any(it.job.id for it in ended):  # it has no pods, so lattice-3 is another job than lattice
            break
    return sorted(ended, key=lambda it: it.job.since or 0, reverse=True)


def name_or_id(name: str) -> str:
    """Without its team, and whatever else we print around it."""
    printed = _AS_PRINTED.fullmatch(name)
    typed = printed["id"] or printed["name"] if printed else name
    return typed.lower().rpartition("/")[2].removeprefix("#")


def remembered_run(context: Context, name: str) -> tuple[ClusterView, JobRun] | None:
    """The latest job of that name in our history, or else one with such a pod. Its cluster may have forgotten it."""
    printed = _AS_PRINTED.fullmatch(name)
    for typed in dict.fromkeys([name, printed["id"] or printed["name"]] if printed else [name]):
        team, _, own_name = typed.lower().removeprefix("#").rpartition("/")
        found = []
        for cluster in context.clusters:
            runs = _runs_called(context, cluster, own_name)
            is_any_team = not team or team in cluster.snapshot.profile.kinds
            found += [(cluster, run) for run in runs if is_any_team or team == run.team.lower()]
        if found:
            return max(found, key=lambda it: it[1].submitted)
    return None


def remembered_jobs(context: Context, name: str) -> list[JobIn]:
    found = remembered_run(context, name)
    return [JobIn(found[0], found[1].as_ended_job())] if found else []


def _runs_called(context: Context, cluster: ClusterView, name: str) -> list[JobRun]:
    spellings = {name, cluster.reading.cluster.workload_name(name)}
    runs = [run for spelling in spellings for run in context.records.ended_called(cluster.name, spelling)]
    job_name = name
    for _ in range(_MOST_SUFFIXES):
        job_name = job_name.rpartition("-")[0]
        if job_name and not runs:
            namesakes = context.records.ended_called(cluster.name, job_name)
            runs = [run for run in namesakes if any(seat.member == name for seat in run.seats)]
    return runs


def _jobs_matching(context: Context, name: str, exact: bool) -> list[JobIn]:
    found = []
    for cluster in context.clusters:
        matcher = _JobMatcher(name, cluster, exact)
        jobs = list(matcher.jobs()) or (matcher.jobs_of_helpers() if exact else [])
        found += [JobIn(cluster, job) for job in jobs]
    return found


def unknown_job(context: Context, name: str) -> InputError:
    hint = did_you_mean(name, (job.name for cluster in context.clusters for job in cluster.work.waiting_jobs.values()))
    return InputError(tr("I know no GPU job called {name}, waiting or running.", name=clip(name, 80)) + hint)


class _JobMatcher:
    def __init__(self, typed: str, cluster: ClusterView, exact: bool) -> None:
        team, _, name = typed.lower().removeprefix("#").rpartition("/")
        self._snapshot = cluster.snapshot
        self._exact = exact
        self._team = team
        self._name = name
        self._spellings = {name, cluster.reading.cluster.workload_name(name)}
        self._pod_prefix = f"{name}-"
        self._array_prefixes = (f"{name}_", f"{name.partition('_')[0]}_[")

    def jobs(self) -> Iterator[Job]:
        if self._exact and (by_id := self._lone_waiting_job()):
            yield by_id
            return
        yield from filter(self._means, self._likely((*self._snapshot.waiting, *self._snapshot.ended)))
        holders = [holder for node in self._snapshot.nodes for holder in node.holders]
        is_any_shared = any(map(attrgetter("sharers"), holders))
        yield from _as_jobs(filter(self._means_holder, holders if is_any_shared else self._likely(holders)))

    def _lone_waiting_job(self) -> Job | None:
        """Every button names a job by its id, which nothing else shares. That spares a look at all the others."""
        if not self._name.isdecimal():
            return None
        job = next((job for job in self._snapshot.waiting if job.id == self._name), None)
        return job if job and not job.owner and self._has_team(job.team or "") else None

    def _likely(self, works: Sequence[Work]) -> Sequence[Work]:
        """A quick first pass, which spares `_means` most of tens of thousands."""
        names = self._spellings
        if not self._exact:
            return [it for it in works if it.id or it.name.lower().startswith(self._pod_prefix)]
        likely = []
        for work in works:
            owner = work.owner
            if work.id in names or work.name.lower() in names or (owner and (owner.id or owner.name.lower() in names)):
                likely.append(work)
        return likely

    def jobs_of_helpers(self) -> Iterator[Job]:
        """The jobs of the members without GPUs that are called so."""
        helpers: list[Job | Member] = [*self._snapshot.helpers, *self._snapshot.waiting_helpers]
        keys = {key_of(it) for it in helpers if it.name.lower() in self._spellings and self._has_team(it.team or "")}
        if keys:
            yield from (job for job in self._snapshot.waiting if key_of(job) in keys)
            yield from _as_jobs(holder for holder in self._snapshot.holders if key_of(holder) in keys)

    def _means_holder(self, holder: Member) -> bool:
        if self._exact and holder.sharers and self._has_team(holder.team):
            sharers = {sharer.partition("/")[2] for sharer in holder.sharers}
            if sharers & self._spellings:
                return True
        return self._means(holder) or (self._exact and holder.own_id in self._spellings)

    def _means(self, work: Job | Member) -> bool:
        if self._exact:
            is_called_so = work.name.lower() in self._spellings or work.id in self._spellings
            if work.owner and not is_called_so:
                is_called_so = work.owner.name.lower() in self._spellings or work.owner.id in self._spellings
        else:
            is_array_task = (work.id or "").startswith(self._array_prefixes)
            is_called_so = is_array_task or work.name.lower().startswith(self._pod_prefix)
        return is_called_so and self._has_team(work.team or "")

    def _has_team(self, team: str) -> bool:
        return self._team in ("", team.lower()) or self._team in self._snapshot.profile.kinds


def _as_jobs(holders: Iterable[Member]) -> Iterator[Job]:
    """A running job is all the holders that share its name and id."""
    by_job = defaultdict(list)
    for holder in holders:
        by_job[holder.label, holder.id].append(holder)
    for own in by_job.values():
        yield replace(job_of(own), name=own[0].name)
