"""One job's status: its members, what they do, and why it waits."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from propcache import cached_property

from bot.engine import Judgement, judge, never_because, not_judged
from bot.model import Job, Member, Snapshot, Wait, WaitReason
from bot.model.alerts import Stall
from bot.model.allowance import Allowance
from bot.model.grouping import Jobs
from bot.model.jobs import JobKey
from bot.model.per_snapshot import once_per_snapshot
from bot.model.reasons import (
    Deadlock,
    NodeClosed,
    NodesTooSmall,
    NoFlavor,
    OverQuota,
    OwnOldPod,
    Reason,
    SelectorMismatch,
    SetAside,
    TooFewFree,
    TooLittle,
    subject_of,
)
from bot.status.activity import Activity
from bot.status.members import MemberState, members_of
from bot.status.stalls import stalls_of
from bot.what_if import find_deadlocks


class Explanation(NamedTuple):
    """Why a job waits."""

    reason: Reason
    is_final: bool = False  # it can never start as it is
    is_checked: bool = True  # otherwise it is only the scheduler's word

    @property
    def gist(self) -> Hashable:
        """The same for reasons that differ only in their figures."""
        reason = self.reason
        if isinstance(reason, TooFewFree):
            return TooFewFree, reason.better_nodes_excluded
        if isinstance(reason, TooLittle | SelectorMismatch | NodeClosed):
            return subject_of(reason)
        if isinstance(reason, OverQuota):
            return reason.quota, reason.resource
        if isinstance(reason, NodesTooSmall) and reason.resource == "gpu":
            return NodesTooSmall, reason.better_nodes_excluded
        if isinstance(reason, WaitReason) and (reason.code, reason.about) == ("at_limit", "namespace"):
            return reason.about  # whichever quota it is
        return reason


class JobStatus:
    def __init__(self, job: Job, activity: Activity) -> None:
        self.job = job
        self._snapshot = activity.snapshot
        self._activity = activity

    # Its members

    @cached_property
    def members(self) -> list[MemberState]:
        return members_of(self.job, self._activity, self.is_stalled)

    @property
    def stall(self) -> Stall | None:
        """An array has the stall of its first task that hangs."""
        return next(iter(self._stalls.values()), None)

    def is_stalled(self, holder: Member) -> bool:
        """It is one of those that the others wait for, or all of them spin."""
        return (holder.node, holder.identity) in self._stalls

    @cached_property
    def _stalls(self) -> dict[object, Stall]:
        stalls = stalls_of(self.job, self._activity)
        return {(holder.node, holder.identity): stall for stall, holders in stalls for holder in holders}

    @property
    def broken(self) -> list[Member]:
        """The members that hold GPUs and do no work."""
        return [holder for holder in self.job.holders if holder.is_broken]

    @property
    def has_started(self) -> bool:
        """It stays true whatever becomes of the job: a job doesn't start again when its node is mended."""
        return self._is_true_of_all([self._has_run(holder) for holder in self.job.holders])

    @property
    def is_working(self) -> bool:
        return self._is_true_of_all([it.status != "not started" and not it.is_broken for it in self.job.holders])

    def _is_true_of_all(self, members: Sequence[bool]) -> bool:
        """None may still wait. Of an array, any task will do."""
        if self.job.is_array:
            return any(members)
        return not self.job.waiting and all(members)

    def _has_run(self, holder: Member) -> bool:
        if holder.status == "node down":  # which hides the pod's own status
            pods = self._activity.nodes[holder.node].members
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
        judgement = not_judged(self._snapshot, self.job)
        with Allowance().spending():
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
        return _deadlocks(self._snapshot).get(self.job.key) if self.job.holders else None

    def explains(self, part: Job) -> bool:
        """This part of it waits for the same reason as the whole, so the job's explanation is also its own."""
        return part.wait is not None and self.job.wait is not None and part.wait.reason == self.job.wait.reason


@once_per_snapshot
def _deadlocks(snapshot: Snapshot) -> dict[JobKey, Deadlock | OwnOldPod]:
    jobs = Jobs(snapshot)
    in_several_parts = [jobs[key] for key in jobs.waiting_parts if key.kind]
    return find_deadlocks(snapshot, in_several_parts)


def says_little(wait: Wait) -> bool:
    """The scheduler has not said what is in the way."""
    return wait.reason.code == "not_placed" or wait.reason.is_vague
