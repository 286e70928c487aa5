"""When GPU pods must end, and how they did."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from bot.config import Kubernetes
from bot.model import Job, Member, Node

_MOST_KEPT = 2000


class EndedPod(Struct, frozen=True, gc=False):
    job: Job  # with its ending


class Endings:
    """Remembered for a while, since a preempted pod is deleted within seconds."""

    def __init__(self) -> None:
        self._jobs: dict[tuple[str, float | None], Job] = {}

    def note(self, job: Job) -> None:
        self._jobs[job.label, job.since] = job
        if len(self._jobs) > 2 * _MOST_KEPT:
            latest = sorted(self._jobs.items(), key=lambda item: _ended_at(item[1]))[-_MOST_KEPT:]
            self._jobs = dict(latest)

    def all(self) -> tuple[Job, ...]:
        return tuple(self._jobs.values())


def _ended_at(job: Job) -> float:
    return (job.ending.at if job.ending else None) or 0


def with_deadlines(nodes: tuple[Node, ...], deadlines: Mapping[str, float], settings: Kubernetes) -> tuple[Node, ...]:
    """`deadlines` are those of Jobs, by namespace/name. Their pods don't show them."""
    if not deadlines:
        return nodes
    by_job = {}
    for key, ends in deadlines.items():
        namespace, _, name = key.partition("/")
        by_job[namespace, settings.workload_name(name)] = ends

    def limited(holder: Member) -> Member:
        is_of_a_job = holder.owner is not None and holder.owner.kind == "Job"
        ends = by_job.get((holder.team, holder.job_name)) if is_of_a_job else None
        return replace(holder, ends=min(ends, holder.ends or ends)) if ends else holder

    def with_limits(node: Node) -> Node:
        holders = tuple(map(limited, node.holders))
        if holders == node.holders:
            return node
        return replace(node, holders=holders, members=tuple(map(limited, node.members)))

    return tuple(map(with_limits, nodes))
