"""Which of a Kueue queue's flavors suit a role, and what the role becomes in one."""

from collections.abc import Sequence

from msgspec.structs import replace

from bot.engine.filters.pools import PoolPicker
from bot.model import Job, Pool, Requirement, Role, Shape, Snapshot, Taint
from bot.model.amounts import is_port
from bot.model.identities import identities_of
from bot.model.queues import ClusterQueue, Flavor, ResourceGroup
from bot.model.reasons import NoFlavor, QueueRefuses


def queue_of(snapshot: Snapshot, job: Job) -> str:
    """The LocalQueue that it has yet to pass."""
    if job.already_admitted or not (job.traits or snapshot.team_defaults):
        return ""
    return next(iter(identities_of(snapshot, job)), {}).get("queue", "")


def cluster_queue_of(snapshot: Snapshot, job: Job) -> ClusterQueue | None:
    local = snapshot.queues.get(queue_of(snapshot, job))
    return snapshot.queue_tree.queues.get(local.cluster_queue) if local else None


def taints_of_flavors(snapshot: Snapshot, job: Job) -> list[tuple[Taint, ...]]:
    """The taints that it doesn't tolerate, for each flavor of its queue from which nothing else keeps it."""
    queue = cluster_queue_of(snapshot, job)
    selected = [flavor for flavor in queue.flavors if _selects(job.shape, flavor)] if queue else []
    return [taints for flavor in selected if (taints := _untolerated(snapshot, job.shape, flavor))]


def requests_of(snapshot: Snapshot, queue: ClusterQueue, role: Role) -> dict[str, int]:
    """Of all its members together."""
    shape = role.shape
    wanted = {**shape.needs, **dict(shape.other_gpus)}
    if not (shape.share and shape.share.splits_whole_cards):  # which asks in annotations
        wanted[_typed_resource(snapshot, queue, shape) if shape.resource is None else shape.resource] = shape.gpus
    return {resource: amount * role.members for resource, amount in wanted.items() if amount and not is_port(resource)}


def _typed_resource(snapshot: Snapshot, queue: ClusterQueue, shape: Shape) -> str:
    covered = [resource for group in queue.groups for resource in sorted(group.resources)]
    pools = sorted(pools_for(snapshot, shape), key=lambda pool: -pool.vacant)
    with_quota = (resource for pool in pools for resource in covered if pool.answers_to(resource))
    return next(with_quota, pools[0].resource if pools else "")


def pools_for(snapshot: Snapshot, shape: Shape) -> list[Pool]:
    picker = PoolPicker(shape)
    return [pool for node in snapshot.nodes if shape.selects(node) for pool in picker.pools_on(node)]


def suitable(snapshot: Snapshot, queue: ClusterQueue, group: ResourceGroup, role: Role) -> list[Flavor]:
    """In the order that they are tried. Typed words may choose, since their snippet will name the flavor's nodes."""
    flavors = [it for it in _open_to(snapshot, role.shape, group) if _has_its_topology(snapshot, queue, role, it)]
    if not role.shape.is_typed or len(flavors) == 1:
        return flavors
    vacant = {it.name: [pool.vacant for pool in pools_for(snapshot, in_flavor(role.shape, it))] for it in flavors}
    return sorted((it for it in flavors if vacant[it.name]), key=lambda it: -max(vacant[it.name])) or flavors


def _open_to(snapshot: Snapshot, shape: Shape, group: ResourceGroup) -> list[Flavor]:
    return [it for it in group.flavors if _selects(shape, it) and not _untolerated(snapshot, shape, it)]


def _selects(shape: Shape, flavor: Flavor) -> bool:
    return any(not _unmet(choice, flavor) for choice in shape.node_choices)


def _unmet(choice: Sequence[Requirement], flavor: Flavor) -> list[Requirement]:
    """Only the flavor's own labels are compared with what the pod selects."""
    return [rule for rule in choice if rule.key in flavor.labels and not rule.met_by(flavor.labels)]


def _untolerated(snapshot: Snapshot, shape: Shape, flavor: Flavor) -> tuple[Taint, ...]:
    shape = in_flavor(shape, flavor)
    return tuple(shape.untolerated(flavor.taints) or (_on_all_its_nodes(snapshot, shape) if flavor.places_pods else ()))


def _on_all_its_nodes(snapshot: Snapshot, shape: Shape) -> list[Taint]:
    """Kueue looks for nodes before the API server has given any pod the toleration for the GPU nodes' taint."""
    taints: list[Taint] = []
    for node in filter(shape.selects, snapshot.all_nodes):
        taints = [taint for taint in shape.untolerated(node.taints) if taint.marks_gpus]
        if not taints:
            break
    return taints


def _has_its_topology(snapshot: Snapshot, queue: ClusterQueue, role: Role, flavor: Flavor) -> bool:
    level = _level_of(snapshot, role)
    if level is None:
        return not flavor.places_pods or all(it.places_pods for it in queue.flavors)
    if not flavor.places_pods:
        return role.shape.is_typed
    return not (level and flavor.levels) or level in flavor.levels


def _level_of(snapshot: Snapshot, role: Role) -> str | None:
    return snapshot.label_for(role.same) if role.same else role.prefers


def why_none_suits(snapshot: Snapshot, local_queue: str, group: ResourceGroup, role: Role) -> NoFlavor | QueueRefuses:
    shape = role.shape
    if flavors := _open_to(snapshot, shape, group):
        level = _level_of(snapshot, role)
        if level is None:
            return QueueRefuses(local_queue, "only_topology")
        return QueueRefuses(local_queue, "level" if any(it.places_pods for it in flavors) else "no_topology", level)
    selected = [flavor for flavor in group.flavors if _selects(shape, flavor)]
    if tainted := [(it.name, taint) for it in selected for taint in _untolerated(snapshot, shape, it)]:
        names, taints = zip(*tainted, strict=True)
        return NoFlavor(local_queue, names, taints)
    requirement = _unmet(shape.node_choices[0], group.flavors[0])[0] if shape.node_choices else None
    return NoFlavor(local_queue, (group.flavors[0].name,), requirement=requirement)


def in_flavor(shape: Shape, flavor: Flavor) -> Shape:
    selector = [Requirement(key, "In", (value,)) for key, value in flavor.labels.items()]
    selector += [Requirement(level, "Exists") for level in flavor.levels]
    return replace(shape.narrowed(*selector).tolerating(flavor.tolerations), flavors=(*shape.flavors, flavor.name))
