"""What decides a preemption or an eviction: priority classes and disruption budgets."""

from collections.abc import Mapping

from msgspec import field

from bot.config import Kubernetes
from bot.model.rules import DisruptionBudget, Priority
from bot.sources.kubernetes.objects import Named, Object, Selector


class PriorityClass(Named):
    value: int = 0
    global_default: bool = False
    preemption_policy: str = ""


class BudgetSpec(Object):
    selector: Selector | None = None
    unhealthy_pod_eviction_policy: str = ""


class BudgetStatus(Object):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0


class BudgetObject(Named):
    spec: BudgetSpec = field(default_factory=BudgetSpec)
    status: BudgetStatus = field(default_factory=BudgetStatus)


def read_priority(item: PriorityClass, settings: Kubernetes) -> tuple[Priority, bool]:
    """With whether it is the default."""
    return Priority(item.value, item.preemption_policy != "Never"), item.global_default


def priorities(classes: Mapping[str, tuple[Priority, bool]]) -> dict[str, Priority]:
    by_name = {name: priority for name, (priority, _) in classes.items()}
    defaults = [priority for priority, is_default in classes.values() if is_default]
    return by_name | {"": min(defaults, key=lambda priority: priority.value)} if defaults else by_name


def read_budget(budget: BudgetObject, settings: Kubernetes) -> DisruptionBudget | None:
    """An empty selector takes in the whole namespace, and a missing one nothing."""
    meta, spec, status = budget.metadata, budget.spec, budget.status
    if spec.selector is None:
        return None
    is_met = status.current_healthy >= status.desired_healthy > 0
    lets_unready_go = is_met or spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
    selector = spec.selector.requirements
    name = settings.workload_name(meta.name)  # it is usually called after its workload
    return DisruptionBudget(meta.namespace, name, selector, status.disruptions_allowed, lets_unready_go)
