"""Keep one copy of what two readings have in common.

Slurm lists everything each time, though little has changed, and answers and forecasts still hold earlier snapshots.
"""

from msgspec.structs import replace

from bot.model import Job, Member, Node, Snapshot


class Unchanged:
    """Gives the earlier snapshot's node, member or job in place of a new one that equals it."""

    def __init__(self, earlier: Snapshot | None) -> None:
        self._nodes = {node.name: node for node in earlier.nodes} if earlier else {}
        self._jobs = {job.id: job for job in (*earlier.waiting, *earlier.ended)} if earlier else {}

    def job(self, job: Job | None) -> Job | None:
        known = self._jobs.get(job.id) if job else None
        return known if known == job else job

    def node(self, node: Node) -> Node:
        known = self._nodes.get(node.name, node)
        if known == node:
            return known
        by_id = {member.id: member for member in known.members}

        def kept(members: tuple[Member, ...]) -> tuple[Member, ...]:
            return tuple(by_id[it.id] if by_id.get(it.id) == it else it for it in members)

        return replace(node, members=kept(node.members), holders=kept(node.holders))
