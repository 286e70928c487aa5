"""Disruption budgets, as the eviction API applies them."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from bot.model import Resident, satisfies
from bot.model.rules import DisruptionBudget
from bot.scheduling.whole_jobs import JobKey, key_of


class Budgets:
    """Through one drain."""

    def __init__(self, budgets: Iterable[DisruptionBudget]) -> None:
        self._by_team: dict[str, list[DisruptionBudget]] = defaultdict(list)
        for budget in budgets:
            self._by_team[budget.team].append(budget)
        self._spent: Counter[DisruptionBudget] = Counter()
        self._asked_by: dict[DisruptionBudget, set[JobKey]] = defaultdict(set)

    @property
    def are_contested(self) -> bool:
        """One is used up, and several jobs draw on it."""
        return any(spent >= it.allowed and len(self._asked_by[it]) > 1 for it, spent in self._spent.items())

    def ask(self, pod: Resident) -> tuple[str, ...]:
        """To evict it. Returns the names of those that refuse."""
        budgets = self._covering(pod)
        if len(budgets) > 1:  # the API refuses outright
            return tuple(budget.name for budget in budgets)
        for budget in budgets:
            self._asked_by[budget].add(key_of(pod))
            if _draws_on(budget, pod) and self._spent[budget] >= budget.allowed:
                return (budget.name,)
        return ()

    def spend(self, pod: Resident) -> None:
        """It is evicted, and nothing takes its place."""
        self._spent.update(budget for budget in self._covering(pod) if _draws_on(budget, pod))

    def holding(self, pods: Iterable[Resident]) -> list[Resident]:
        """Of pods whose replacements we don't follow: those that stay if none of these starts."""
        held = []
        for pod in pods:
            if self.ask(pod):
                held.append(pod)
            else:
                self.spend(pod)
        return held

    def _covering(self, pod: Resident) -> list[DisruptionBudget]:
        if pod.eviction.is_pending or pod.team not in self._by_team:
            return []
        labels = pod.labels
        return [budget for budget in self._by_team[pod.team] if satisfies(labels, budget.selector)]


def _draws_on(budget: DisruptionBudget, pod: Resident) -> bool:
    return pod.eviction.is_ready or not budget.lets_unready_go
