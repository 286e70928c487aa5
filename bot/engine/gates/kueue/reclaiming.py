"""Whom Kueue would preempt for a job: in its own queue, and in those that borrow from its cohort."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from bot.model.cohorts import Ledger, Slot, Usage
from bot.model.queues import Admitted, ClusterQueue, Preempts, QueueTree

HasNodes = Callable[[Sequence[Admitted]], bool]
"""Whether the job has a place once these are gone."""


class Applicant(NamedTuple):
    """A job as Kueue ranks it."""

    queue: ClusterQueue
    priority: int
    submitted: float

    @property
    def turn(self) -> tuple[int, float]:
        """The lower goes first."""
        return -self.priority, self.submitted

    def outranks(self, other: Admitted, policy: Preempts) -> bool:
        if policy == "LowerOrNewerEqualPriority" and self.priority == other.priority:
            return self.submitted < other.submitted
        return policy == "Any" or (policy != "Never" and self.priority > other.priority)


class _Candidate(NamedTuple):
    job: Admitted
    meets_at: str  # the lowest branch that has both its queue and the applicant's
    is_owed: bool  # what it borrows is the applicant's side's own


def victims_for(
    tree: QueueTree, ledger: Ledger, applicant: Applicant, usage: Usage, has_nodes: HasNodes | None = None
) -> list[Admitted]:
    """Empty if no preemption would let it in. `has_nodes` is for a job that Kueue places itself."""
    return _Search(tree, ledger, applicant, usage, has_nodes).victims()


class _Search:
    def __init__(
        self, tree: QueueTree, ledger: Ledger, applicant: Applicant, usage: Usage, has_nodes: HasNodes | None
    ) -> None:
        self._tree, self._ledger, self._applicant, self._usage = tree, ledger, applicant, usage
        self._queue = applicant.queue
        self._has_nodes = has_nodes or (lambda gone: True)
        lacking = [slot for slot, amount in usage.items() if amount > ledger.left(self._queue.name, slot)]
        self._contested: list[Slot] = list(usage) if has_nodes else lacking

    def victims(self) -> list[Admitted]:
        others = sorted(self._in_other_queues(), key=_first_to_go)
        own = self._outranked(self._queue, self._queue.preempts_its_own)
        candidates = others + sorted((_Candidate(job, self._queue.name, False) for job in own), key=_first_to_go)
        candidates.sort(key=lambda candidate: not candidate.job.is_evicted)
        for may_borrow in self._attempts(others):
            if victims := self._fewest(list(self._in_turn(candidates, may_borrow)), may_borrow):
                return victims
        return []

    def _attempts(self, others: Sequence[_Candidate]) -> tuple[bool, ...]:
        """Whether the applicant may end up borrowing, in the order that Kueue tries."""
        if not others:
            return (True,)
        if self._queue.preempts_to_borrow_up_to is not None:
            return True, False
        if any(self._ledger.borrows(self._queue.name, slot, 1) for slot in self._contested):
            return (True,)
        return (True, False) if any(candidate.is_owed for candidate in others) else (False, True)

    def _outranked(self, queue: ClusterQueue, policy: Preempts) -> Iterator[Admitted]:
        for job in () if queue.is_stopped else queue.admitted:
            if self._applicant.outranks(job, policy) and any(slot in job.usage for slot in self._contested):
                yield job

    def _in_other_queues(self) -> Iterator[_Candidate]:
        if self._queue.reclaims == "Never":
            return
        lineage = list(self._ledger.lineage(self._queue.name))
        owner = self._ledger.owner_of(self._queue.name, self._usage)
        for index, cohort in enumerate(lineage[1:], 1):
            for queue in self._borrowers_under(cohort, lineage[index - 1]):
                for job in self._outranked(queue, self._queue.reclaims):
                    yield _Candidate(job, cohort, is_owed=owner in lineage[:index])

    def _borrowers_under(self, cohort: str, but: str) -> Iterator[ClusterQueue]:
        for name in self._ledger.tree[cohort].children:
            if name == but or not self._borrows(self._ledger, name):
                continue
            if name in self._tree.queues:
                yield self._tree.queues[name]
            yield from self._borrowers_under(name, but)

    def _borrows(self, ledger: Ledger, name: str) -> bool:
        return any(ledger.borrows(name, slot) for slot in self._contested)

    def _in_turn(self, candidates: Sequence[_Candidate], may_borrow: bool) -> Iterator[tuple[Admitted, Ledger]]:
        """Each that may still go when its turn comes, and the ledger once it has gone too."""
        ledger = self._ledger
        for candidate in candidates:
            if self._may_go(candidate, ledger, may_borrow):
                ledger = ledger.after(candidate.job.queue, candidate.job.usage, -1)
                yield candidate.job, ledger

    def _may_go(self, candidate: _Candidate, ledger: Ledger, may_borrow: bool) -> bool:
        job = candidate.job
        if job.queue == self._queue.name:
            return True
        highest = self._queue.preempts_to_borrow_up_to
        yields_to_a_borrower = highest is not None and job.priority <= min(highest, self._applicant.priority - 1)
        if may_borrow and not (candidate.is_owed or yields_to_a_borrower):
            return False
        lineage = list(ledger.lineage(job.queue))
        return all(self._borrows(ledger, name) for name in lineage[: lineage.index(candidate.meets_at)])

    def _fewest(self, turns: Sequence[tuple[Admitted, Ledger]], may_borrow: bool) -> list[Admitted]:
        """As many as it takes, and then each is put back that can be, the last first."""
        jobs = [job for job, _ in turns]
        last = bisect_left(range(len(turns)), True, key=lambda n: self._fits(turns[n][1], jobs[: n + 1], may_borrow))
        if last == len(turns):
            return []
        victims, ledger = jobs[: last + 1], turns[last][1]
        for job in reversed(jobs[:last]):
            others = [victim for victim in victims if victim is not job]
            with_it = ledger.after(job.queue, job.usage)
            if self._fits(with_it, others, may_borrow):
                victims, ledger = others, with_it
        return victims

    def _fits(self, ledger: Ledger, gone: Sequence[Admitted], may_borrow: bool) -> bool:
        name = self._queue.name
        if not may_borrow and ledger.owner_of(name, self._usage) != name:
            return False
        return ledger.has_room(name, self._usage) and self._has_nodes(gone)


def _first_to_go(candidate: _Candidate) -> tuple[bool, int, float, str]:
    return not candidate.is_owed, candidate.job.priority, -candidate.job.since, candidate.job.uid
