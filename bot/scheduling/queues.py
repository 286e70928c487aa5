"""Queues in front of the scheduler: Kueue's, which picks a flavor of node for a job, and Volcano's and KAI's."""

from typing import NamedTuple

from msgspec.structs import replace

from bot.model import Job, Pool, Requirement, Shape, Snapshot, Unjudged
from bot.model.queues import Flavor, Queue
from bot.model.reasons import NoFlavor
from bot.scheduling.pools import PoolPicker
from bot.scheduling.quotas import Traits, charges, identities

_NO_FLAVOR = ("flavor", "")  # the trait of a job that none of its queue's flavors suits


class _Refused(NamedTuple):
    now: bool
    always: bool


def through_queues(snapshot: Snapshot, job: Job) -> Job:
    job = _through_gang_queue(snapshot, job)
    if job.already_admitted or not (job.traits or snapshot.team_defaults):
        return job
    traits = next(iter(identities(snapshot, job.team, job.user, dict(job.traits))), {})
    if "queue" not in traits:
        return job
    queue = snapshot.queues.get(traits["queue"])
    if queue is None and any(other.flavors for other in snapshot.queues.values()):
        job = job.with_unjudged(Unjudged("no_such_queue", traits["queue"]))
    if queue is None or not queue.flavors:
        return job.with_unjudged(Unjudged("kueue"))
    job = job.with_trait("queue", traits["queue"])
    return _with_a_flavor(snapshot, job if _is_judged(queue, job) else job.with_unjudged(Unjudged("kueue")), queue)


def flavor_obstacle(job: Job) -> NoFlavor | None:
    """For a job that has been `through_queues`."""
    return NoFlavor(dict(job.traits)["queue"]) if _NO_FLAVOR in job.traits else None


def _through_gang_queue(snapshot: Snapshot, job: Job) -> Job:
    """Fair shares decide only between jobs that wait. With no other, a job within the caps starts if it has room."""
    queue = snapshot.queues.get(dict(job.traits).get("gang-queue", ""))
    if queue is None or not queue.is_judged or any("gang-queue" in dict(it.traits) for it in snapshot.waiting):
        return job
    return replace(job, unjudged=tuple(doubt for doubt in job.unjudged if doubt.code != "other_scheduler"))


def _is_judged(queue: Queue, job: Job) -> bool:
    asked = set()
    for role in job.roles:
        asked |= {"cpu"} if role.shape.cpu_milli_needed else set()
        asked |= {"memory"} if role.shape.memory_bytes_needed else set()
    # Kueue gives each role a flavor of its own, and we give one to all.
    has_one_choice = len({role.shape for role in job.roles}) == 1 or len(queue.flavors) == 1
    return queue.is_judged and asked <= queue.resources and has_one_choice


def _with_a_flavor(snapshot: Snapshot, job: Job, queue: Queue) -> Job:
    """The first that has quota for it, whether or not its nodes have room: Kueue doesn't look at them."""
    if len(queue.flavors) > 1 and len({role.shape for role in job.roles}) > 1:
        return job
    flavors = [flavor for flavor in queue.flavors if all(_suits(flavor, role.shape) for role in job.roles)]
    options = [_in_flavor(job, flavor) for flavor in flavors]
    if job.shape.is_typed:  # its snippet will name the flavor's nodes, so it may choose
        options.sort(key=lambda option: -_roomiest(snapshot, option.shape).vacant)
        options = [option for option in options if _roomiest(snapshot, option.shape).total] or options
    if not options:
        return job.with_trait(*_NO_FLAVOR)
    return min(options, key=lambda option: _by_quotas(snapshot, option))


def _suits(flavor: Flavor, shape: Shape) -> bool:
    """Only the flavor's own labels are compared with what the pod selects."""
    selects_it = any(
        all(rule.met_by(flavor.labels) for rule in choice if rule.key in flavor.labels) for choice in shape.node_choices
    )
    tolerations = (*shape.tolerations, *flavor.tolerations)
    untolerated = [taint for taint in flavor.taints if not any(it.covers(taint) for it in tolerations)]
    return selects_it and not any(taint.blocks and not (shape.is_typed and taint.marks_gpus) for taint in untolerated)


def _in_flavor(job: Job, flavor: Flavor) -> Job:
    selector = [Requirement(key, "In", (value,)) for key, value in flavor.labels.items()]

    def in_it(shape: Shape) -> Shape:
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
