"""The API server's part in a verdict. A file's own pods have been through it in `sources/kubernetes/submission.py`."""

import math

from msgspec.structs import replace

from bot.model import Job, Pool, Shape, Snapshot, Toleration, Unjudged
from bot.model.amounts import LIMIT, is_extended
from bot.model.api_server import LimitRange, with_defaults
from bot.model.refusals import OutOfRange


def through_the_api_server(snapshot: Snapshot, job: Job) -> Job:
    if job.already_admitted:
        return job
    api_server = snapshot.api_server
    if job.shape.is_typed:
        if job.seconds:  # its snippet will have a deadline, which some quotas select on
            job = job.with_trait("deadline", str(math.ceil(job.seconds)))
        is_restricted = api_server.security_levels.get(job.team or "") == "restricted"
        return job.with_trait("pod-security", "restricted") if is_restricted else job  # which its snippet must meet
    if api_server.adds_gpu_tolerations is None and any(_lacks_a_toleration(snapshot, it.shape) for it in job.roles):
        return job.with_unjudged(Unjudged("gpu_toleration"))
    return job.with_every_shape(_with_gpu_tolerations) if api_server.adds_gpu_tolerations else job


def _with_gpu_tolerations(shape: Shape) -> Shape:
    """One for each extended resource that it asks for, so a MIG slice's doesn't cover nvidia.com/gpu."""
    resources = [shape.resource, *dict(shape.other_gpus), *filter(is_extended, shape.amounts)]
    return shape.tolerating(Toleration(resource, effect="NoSchedule") for resource in resources if resource)


def _lacks_a_toleration(snapshot: Snapshot, shape: Shape) -> bool:
    """Whether some taint keeps it off, unless the API server adds its GPU tolerations."""
    taints = {taint for node in snapshot.nodes for taint in node.taints}
    return shape.untolerated(taints) != _with_gpu_tolerations(shape).untolerated(taints)


def within_limit_ranges(shape: Shape, pool: Pool, ranges: tuple[LimitRange, ...]) -> tuple[Shape, list[OutOfRange]]:
    """A typed shape as its snippet would state it, and the bounds that it breaks even so."""
    stated = {}
    for resource in ("cpu", "memory"):
        stated[resource] = shape.amounts[resource] or _nearest_allowed(resource, shape.needs[resource], ranges)
    shape = shape.asking(**stated)
    stated[pool.resource] = shape.gpus
    requests, limits = with_defaults(stated, stated, ranges)
    out_of_range = [broken for limit_range in ranges for broken in limit_range.broken_by(requests, limits)]

    # What the snippet leaves out, such as ephemeral storage, it is given.
    given = {resource: amount for resource, amount in requests.items() if amount and resource not in stated}
    gpu_resources = {resource for limit_range in ranges for resource in limit_range.gpu_resources}
    shape = replace(
        shape.asking(**{resource: amount for resource, amount in given.items() if resource not in gpu_resources}),
        other_gpus=tuple((name, n) for name, n in given.items() if name in gpu_resources and not pool.answers_to(name)),
        limits=tuple((resource + LIMIT, limits.get(resource, 0)) for resource in requests if resource not in stated),
    )
    return shape, out_of_range


def _nearest_allowed(resource: str, usual: int, ranges: tuple[LimitRange, ...]) -> int:
    amount = usual
    for limit_range in ranges:
        amount = max(amount, limit_range.least.get(resource, amount))
        amount = min(amount, limit_range.most.get(resource, amount))
    return amount
