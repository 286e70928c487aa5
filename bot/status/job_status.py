"""One job's status: its members, what they do, why it waits, and how it ended."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from bot.engine.verdicts import Judgement, judge, never_because
from bot.model import Job, Member, Wait, WaitReason
from bot.model.alerts import Stall
from bot.model.jobs import Ending, JobKey
from bot.model.per_snapshot import nodes_by_name
from bot.model.reasons import Deadlock, NoFlavor, OverQuota, OwnOldPod, Reason, SetAside
from bot.status.activity import GpuReadings
from bot.status.members import MemberState, members_of
from bot.status.stalls import stalls_of


class Explanation(NamedTuple):
    """Why a job waits."""

    reason: Reason
    is_final: bool = False  # it can never start as it is
    is_checked: bool = True  # otherwise it is only the scheduler's word


class JobStatus:
    def __init__(
        self, job: Job, readings: GpuReadings, deadlocks: Callable[[], Mapping[JobKey, Deadlock | OwnOldPod]]
    ) -> None:
        self.job = job
        self._snapshot = readings.snapshot
        self._readings = readings
        self._deadlocks = deadlocks

    # Its members

    @cached_property
    def members(self) -> list[MemberState]:
        return members_of(self.job, self._readings, self.is_stalled)

    @property
    def stall(self) -> Stall | None:
        """Of an array, that of its first task that has one."""
        return next(iter(self._stalls.values()), None)

    def is_stalled(self, holder: Member) -> bool:
        """It is one of those that the others wait for, or all of them spin."""
        return (holder.node, holder.identity) in self._stalls

    @cached_property
    def _stalls(self) -> dict[object, Stall]:
        stalls = stalls_of(self.job, self._readings)
        return {(holder.node, holder.identity): stall for stall, holders in stalls for holder in holders}

    @property
    def broken(self) -> list[Member]:
        """They hold GPUs, and do no work."""
        return [holder for holder in self.job.holders if holder.is_broken]

    @property
    def has_started(self) -> bool:
        """Whatever has become of it since: a job doesn't start again when its node is mended."""
        return self._holds_for_the_job([self._has_run(holder) for holder in self.job.holders])

    @property
    def is_working(self) -> bool:
        return self._holds_for_the_job([it.status != "not started" and not it.is_broken for it in self.job.holders])

    def _holds_for_the_job(self, members: Sequence[bool]) -> bool:
        """What holds for every member, with none still waiting. Of an array, any task will do."""
        if self.job.is_array:
            return any(members)
        return not self.job.waiting and all(members)

    def _has_run(self, holder: Member) -> bool:
        if holder.status == "node down":  # which hides the pod's own status
            pods = nodes_by_name(self._snapshot)[holder.node].members
            return not any(pod.eviction.is_pending for pod in pods if pod.label == holder.label)
        return holder.status != "not started" and (holder.failure is None or holder.failure.restarts > 0)

    # While any of them waits

    @cached_property
    def explanation(self) -> Explanation:
        """The scheduler's reason; or ours, where that says more."""
        assert self.job.wait
        theirs = self.job.wait.reason
        if not says_little(self.job.wait):
            return Explanation(self.never or theirs, is_final=self.never is not None)
        verdict, causes = self.judgement.verdict, self.judgement.causes
        if verdict == "never":
            return Explanation(causes[0], is_final=True)
        if verdict == "unknown":
            return Explanation(theirs)
        if theirs.is_vague:
            named = [it for it in causes if isinstance(it, Deadlock | OwnOldPod | NoFlavor | SetAside | OverQuota)]
            return Explanation(named[0] if named else theirs)
        return Explanation(causes[0] if causes else WaitReason("fits_by_our_check"))

    @cached_property
    def judgement(self) -> Judgement:
        judgement = judge(self._snapshot, self.job)
        if self.deadlock and judgement.verdict == "waits":
            return replace(judgement, causes=[self.deadlock, *judgement.causes])
        return judgement

    @cached_property
    def never(self) -> Reason | None:
        """Why it can never start as it is. For most jobs this is far quicker than `explanation`."""
        return never_because(self._snapshot, self.job)

    @property
    def deadlock(self) -> Deadlock | OwnOldPod | None:
        return self._deadlocks().get(self.job.key) if self.job.holders else None

    # Afterwards

    @property
    def ending(self) -> Ending | None:
        """None while any of its members waits or holds GPUs."""
        return self.job.ending


def says_little(wait: Wait) -> bool:
    """The scheduler has not said what is in the way."""
    return wait.reason.code == "not_placed" or wait.reason.is_vague


def waits_with(part: Job, job: Job) -> bool:
    """For the same reason as its job, so that the job's explanation is also its own."""
    return part.wait is not None and job.wait is not None and part.wait.reason == job.wait.reason
