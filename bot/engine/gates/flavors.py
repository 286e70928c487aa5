"""A queue in front of the scheduler that picks a flavor of node for each job, as Kueue does."""

from collections.abc import Sequence

from bot.engine.filters.pools import PoolPicker
from bot.engine.gates.gang_queues import cpu_and_memory_asked
from bot.engine.gates.quotas import charges
from bot.model import Job, Pool, Requirement, Shape, Snapshot, Taint, Unjudged
from bot.model.identities import identities_of
from bot.model.queues import Flavor, Queue
from bot.model.reasons import NoFlavor


def with_a_flavor(snapshot: Snapshot, job: Job) -> Job:
    name = _queue_of(snapshot, job)
    if not name:
        return job
    queue = snapshot.queues.get(name)
    if queue is None and any(other.flavors for other in snapshot.queues.values()):
        job = job.with_unjudged(Unjudged("no_such_queue", name))
    if queue is None or not queue.flavors:
        return job.with_unjudged(Unjudged("queue_rules"))
    if not _is_judged(queue, job):
        job = job.with_unjudged(Unjudged("queue_rules"))
    return _in_the_best_flavor(snapshot, job.with_trait("queue", name), queue)


def taints_of_flavors(snapshot: Snapshot, job: Job) -> list[tuple[Taint, ...]]:
    """The taints that it doesn't tolerate, for each flavor of its queue from which nothing else keeps it."""
    queue = snapshot.queues.get(_queue_of(snapshot, job), Queue())
    selected = [flavor for flavor in queue.flavors if _selects(job.shape, flavor)]
    return [taints for flavor in selected if (taints := _untolerated(job.shape, flavor))]


def _queue_of(snapshot: Snapshot, job: Job) -> str:
    if job.already_admitted or not (job.traits or snapshot.team_defaults):
        return ""
    return next(iter(identities_of(snapshot, job)), {}).get("queue", "")


def _flavored_shapes(queue: Queue, job: Job) -> list[Shape]:
    shapes = dict.fromkeys(role.shape for role in job.roles)
    return [shape for shape in shapes if shape.gpus or cpu_and_memory_asked(shape) & queue.flavored]


def _is_judged(queue: Queue, job: Job) -> bool:
    # Kueue gives each role a flavor of its own, and we give one to all.
    has_one_choice = len(_flavored_shapes(queue, job)) == 1 or len(queue.flavors) == 1
    is_covered = all(cpu_and_memory_asked(role.shape) <= queue.resources for role in job.roles)
    return queue.is_judged and is_covered and has_one_choice


def _in_the_best_flavor(snapshot: Snapshot, job: Job, queue: Queue) -> Job:
    """The first flavor that has quota for it, whether or not its nodes have room: Kueue doesn't look at them."""
    shapes = _flavored_shapes(queue, job)
    for shape in shapes:
        if not any(_suits(shape, flavor) for flavor in queue.flavors):
            return job.kept_out_by(_no_flavor(job.trait("queue"), shape, queue.flavors))
    if len(queue.flavors) > 1 and len(shapes) > 1:
        return job
    suitable = [flavor for flavor in queue.flavors if all(_suits(shape, flavor) for shape in shapes)]
    options = [_in_flavor(job, flavor, shapes) for flavor in suitable]
    if job.shape.is_typed:  # its snippet will name the flavor's nodes, so it may choose
        options.sort(key=lambda option: -_roomiest(snapshot, option.shape).vacant)
        options = [option for option in options if _roomiest(snapshot, option.shape).total] or options
    return min(options, key=lambda option: _over_quota_now_and_always(snapshot, option))


def _suits(shape: Shape, flavor: Flavor) -> bool:
    return _selects(shape, flavor) and not _untolerated(shape, flavor)


def _selects(shape: Shape, flavor: Flavor) -> bool:
    return any(not _unmet(choice, flavor) for choice in shape.node_choices)


def _unmet(choice: Sequence[Requirement], flavor: Flavor) -> list[Requirement]:
    """Only the flavor's own labels are compared with what the pod selects."""
    return [rule for rule in choice if rule.key in flavor.labels and not rule.met_by(flavor.labels)]


def _untolerated(shape: Shape, flavor: Flavor) -> tuple[Taint, ...]:
    return tuple(shape.tolerating(flavor.tolerations).untolerated(flavor.taints))


def _no_flavor(queue: str, shape: Shape, flavors: Sequence[Flavor]) -> NoFlavor:
    if tainted := [(it.name, taint) for it in flavors if _selects(shape, it) for taint in _untolerated(shape, it)]:
        names, taints = zip(*tainted, strict=True)
        return NoFlavor(queue, names, taints)
    requirement = _unmet(shape.node_choices[0], flavors[0])[0] if shape.node_choices else None
    return NoFlavor(queue, (flavors[0].name,), requirement=requirement)


def _in_flavor(job: Job, flavor: Flavor, shapes: list[Shape]) -> Job:
    selector = [Requirement(key, "In", (value,)) for key, value in flavor.labels.items()]

    def in_it(shape: Shape) -> Shape:
        return shape.narrowed(*selector).tolerating(flavor.tolerations) if shape in shapes else shape

    return job.with_every_shape(in_it).with_trait("flavor", flavor.name)


def _roomiest(snapshot: Snapshot, shape: Shape) -> Pool:
    picker = PoolPicker(shape)
    pools = [pool for node in snapshot.nodes if shape.selects(node) for pool in picker.pools_on(node)]
    return max(pools, key=lambda pool: pool.vacant, default=Pool(""))


def _over_quota_now_and_always(snapshot: Snapshot, job: Job) -> tuple[bool, bool]:
    traits = {**dict(job.traits), "team": job.team or ""}
    pool = Pool(job.shape.resource) if job.shape.resource else _roomiest(snapshot, job.shape)
    exceeded = [charge for charge in charges(snapshot.quotas, traits, job, job.shape, pool) if charge.is_exceeded]
    return bool(exceeded), any(charge.asked > (charge.quota.most_now or 0) for charge in exceeded)
