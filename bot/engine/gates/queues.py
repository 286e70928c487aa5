"""Queues in front of the scheduler. Kueue's picks a flavor of node for a job."""

from typing import NamedTuple

from msgspec.structs import replace

from bot.engine.filters.pools import PoolPicker
from bot.engine.gates.gang_queues import cpu_and_memory_asked
from bot.engine.gates.quotas import Traits, charges, identities
from bot.model import Job, Pool, Requirement, Shape, Snapshot, Taint, Unjudged
from bot.model.queues import Flavor, Queue
from bot.model.reasons import NoFlavor


class _Unsuited(NamedTuple):
    """A flavor, with the taints that a job doesn't tolerate, or else the selector that rules it out."""

    flavor: str
    taints: tuple[Taint, ...] = ()
    requirement: Requirement | None = None


class _Refused(NamedTuple):
    now: bool
    always: bool


def through_queue(snapshot: Snapshot, job: Job) -> Job:
    name = _queue_of(snapshot, job)
    if not name:
        return job
    queue = snapshot.queues.get(name)
    if queue is None and any(other.flavors for other in snapshot.queues.values()):
        job = job.with_unjudged(Unjudged("no_such_queue", name))
    if queue is None or not queue.flavors:
        return job.with_unjudged(Unjudged("queue_rules"))
    job = job.with_trait("queue", name)
    return _with_a_flavor(
        snapshot, job if _is_judged(queue, job) else job.with_unjudged(Unjudged("queue_rules")), queue
    )


def taints_of_flavors(snapshot: Snapshot, job: Job) -> list[tuple[Taint, ...]]:
    """For each flavor of its queue from which nothing else keeps it."""
    queue = snapshot.queues.get(_queue_of(snapshot, job), Queue())
    found = [_unsuited(flavor, job.shape) for flavor in queue.flavors]
    return [it.taints for it in found if it and it.taints]


def _queue_of(snapshot: Snapshot, job: Job) -> str:
    if job.already_admitted or not (job.traits or snapshot.team_defaults):
        return ""
    return next(iter(identities(snapshot, job.team, job.user, dict(job.traits))), {}).get("queue", "")


def _flavored_shapes(queue: Queue, job: Job) -> list[Shape]:
    shapes = dict.fromkeys(role.shape for role in job.roles)
    return [shape for shape in shapes if shape.gpus or cpu_and_memory_asked(shape) & queue.flavored]


def _is_judged(queue: Queue, job: Job) -> bool:
    # Kueue gives each role a flavor of its own, and we give one to all.
    has_one_choice = len(_flavored_shapes(queue, job)) == 1 or len(queue.flavors) == 1
    is_covered = all(cpu_and_memory_asked(role.shape) <= queue.resources for role in job.roles)
    return queue.is_judged and is_covered and has_one_choice


def _with_a_flavor(snapshot: Snapshot, job: Job, queue: Queue) -> Job:
    """The first that has quota for it, whether or not its nodes have room: Kueue doesn't look at them."""
    shapes = _flavored_shapes(queue, job)
    flavors = list(queue.flavors)
    for shape in shapes:
        unsuited = [it for flavor in queue.flavors if (it := _unsuited(flavor, shape))]
        if len(unsuited) == len(queue.flavors):
            return job.kept_out_by(_no_flavor(dict(job.traits)["queue"], unsuited))
        flavors = [flavor for flavor in flavors if all(it.flavor != flavor.name for it in unsuited)]
    if len(queue.flavors) > 1 and len(shapes) > 1:
        return job
    options = [_in_flavor(job, flavor, shapes) for flavor in flavors]
    if job.shape.is_typed:  # its snippet will name the flavor's nodes, so it may choose
        options.sort(key=lambda option: -_roomiest(snapshot, option.shape).vacant)
        options = [option for option in options if _roomiest(snapshot, option.shape).total] or options
    return min(options, key=lambda option: _by_quotas(snapshot, option))


def _unsuited(flavor: Flavor, shape: Shape) -> _Unsuited | None:
    """Only the flavor's own labels are compared with what the pod selects."""
    unmet = [
        [rule for rule in choice if rule.key in flavor.labels and not rule.met_by(flavor.labels)]
        for choice in shape.node_choices
    ]
    if all(unmet):
        return _Unsuited(flavor.name, requirement=unmet[0][0] if unmet else None)
    tolerations = (*shape.tolerations, *flavor.tolerations)
    blocking = [taint for taint in flavor.taints if taint.blocks and not (shape.is_typed and taint.marks_gpus)]
    untolerated = tuple(taint for taint in blocking if not any(it.covers(taint) for it in tolerations))
    return _Unsuited(flavor.name, untolerated) if untolerated else None


def _no_flavor(queue: str, unsuited: list[_Unsuited]) -> NoFlavor:
    if tainted := [(it.flavor, taint) for it in unsuited for taint in it.taints]:
        flavors, taints = zip(*tainted, strict=True)
        return NoFlavor(queue, flavors, taints)
    return NoFlavor(queue, (unsuited[0].flavor,), requirement=unsuited[0].requirement)


def _in_flavor(job: Job, flavor: Flavor, shapes: list[Shape]) -> Job:
    selector = [Requirement(key, "In", (value,)) for key, value in flavor.labels.items()]

    def in_it(shape: Shape) -> Shape:
        if shape not in shapes:
            return shape
        return replace(shape.narrowed(*selector), tolerations=shape.tolerations + flavor.tolerations)

    return job.with_every_shape(in_it).with_trait("flavor", flavor.name)


def _roomiest(snapshot: Snapshot, shape: Shape) -> Pool:
    picker = PoolPicker(shape)
    pools = [pool for node in snapshot.nodes if shape.selects(node) for pool in picker.pools_on(node)]
    return max(pools, key=lambda pool: pool.vacant, default=Pool(""))


def _by_quotas(snapshot: Snapshot, job: Job) -> _Refused:
    traits: Traits = {**dict(job.traits), "team": job.team or ""}
    pool = Pool(job.shape.resource) if job.shape.resource else _roomiest(snapshot, job.shape)
    exceeded = [charge for charge in charges(snapshot.quotas, traits, job, job.shape, pool) if charge.is_exceeded]
    return _Refused(bool(exceeded), any(charge.asked > (charge.quota.most_now or 0) for charge in exceeded))
