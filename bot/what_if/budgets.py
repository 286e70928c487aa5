"""Disruption budgets, as the eviction API applies them."""

from collections import defaultdict
from collections.abc import Iterable

from bot.model import Member, satisfies
from bot.model.jobs import JobKey, key_of
from bot.model.rules import DisruptionBudget


class Budgets:
    """What the budgets still allow, as one drain goes on."""

    def __init__(self, budgets: Iterable[DisruptionBudget]) -> None:
        self._by_team: dict[str, list[DisruptionBudget]] = defaultdict(list)
        for budget in budgets:
            self._by_team[budget.team].append(budget)
        self._spent: dict[DisruptionBudget, set[str]] = defaultdict(set)  # by these pods
        self._at_stake: dict[DisruptionBudget, set[str]] = defaultdict(set)  # and in another order, by these
        self._asked_by: dict[DisruptionBudget, set[JobKey]] = defaultdict(set)

    def cover(self, pod: Member) -> bool:
        return bool(self._covering(pod))

    def ask(self, pod: Member) -> tuple[str, ...]:
        """Ask to evict a pod. Returns the names of the budgets that refuse."""
        budgets = self._covering(pod)
        if len(budgets) > 1:  # the API refuses outright
            return tuple(budget.name for budget in budgets)
        for budget in self._drawn_on(pod):
            self._asked_by[budget].add(key_of(pod))
            if len(self._spent[budget]) >= budget.allowed:
                self.doubt(pod)
                return (budget.name,)
        return ()

    def spend(self, pod: Member) -> None:
        """Count a pod that goes, with nothing to take its place."""
        for budget in self._drawn_on(pod):
            self._spent[budget].add(pod.name)
        self.doubt(pod)

    def doubt(self, pod: Member) -> None:
        """Count a pod that in some order may go, with nothing to take its place."""
        for budget in self._drawn_on(pod):
            self._at_stake[budget].add(pod.name)

    def is_shared(self, pod: Member) -> bool:
        """Its budget allows some evictions, and several jobs ask for them."""
        return any(budget.allowed and len(self._asked_by[budget]) > 1 for budget in self._drawn_on(pod))

    def could_refuse(self, pod: Member) -> tuple[str, ...]:
        """The budget that allows some evictions, but that other pods may use up before it asks."""
        for budget in self._drawn_on(pod):
            at_stake = self._at_stake[budget]
            others = len(at_stake) - 1 if pod.name in at_stake else len(at_stake)
            if 0 < budget.allowed <= others:
                return (budget.name,)
        return ()

    def _drawn_on(self, pod: Member) -> list[DisruptionBudget]:
        """The budget that its eviction would use, if any. A pod with several is refused before any is drawn on."""
        budgets = self._covering(pod)
        if len(budgets) > 1:
            return []
        return [it for it in budgets if pod.eviction.is_ready or not it.lets_unready_go]

    def _covering(self, pod: Member) -> list[DisruptionBudget]:
        if pod.eviction.is_pending or pod.team not in self._by_team:
            return []
        labels = pod.labels
        return [budget for budget in self._by_team[pod.team] if satisfies(labels, budget.selector)]
