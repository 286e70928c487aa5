"""Whether Kueue finds nodes for a job, in the flavors where it places the pods itself."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product

from msgspec.structs import replace

from bot.engine import copies
from bot.engine.placement.placing import place
from bot.engine.survey import survey_quickly
from bot.model import Job, Member, Requirement, Role, Snapshot
from bot.model.per_snapshot import once_per_snapshot
from bot.model.queues import Admitted, Flavor

_MOST_ARRANGEMENTS = 64


class NodeSearch:
    """`flavors` has the flavor of each role that Kueue places, by the role's index."""

    def __init__(self, snapshot: Snapshot, job: Job, flavors: Mapping[int, Flavor]) -> None:
        self._snapshot, self._job, self._flavors = snapshot, job, flavors
        self._last_freed: set[Member] | None = None  # of those who had gone, the ones on the nodes last found

    def has_nodes(self, gone: Sequence[Admitted]) -> bool:
        """Most who are put back were on other nodes, and need no new search."""
        is_as_before = self._last_freed is not None and self._last_freed <= set(members_of(self._snapshot, gone))
        return is_as_before or self.arranged(gone) is not None

    def arranged(self, gone: Sequence[Admitted] = ()) -> Job | None:
        """The job, kept to a part of the topology that has room for it once these are gone."""
        leaving = members_of(self._snapshot, gone)
        snapshot = copies.after_leaving(self._snapshot, leaving)
        for job in self.arrangements():
            placed = replace(job, roles=tuple(job.roles[index] for index in self._flavors), already_admitted=True)
            if placement := place(snapshot, [survey_quickly(snapshot, placed, role) for role in placed.roles]):
                nodes = set(placement.nodes)
                self._last_freed = {member for member in leaving if member.node in nodes}
                return job
        return None

    def arrangements(self) -> Iterator[Job]:
        options = [
            self._under_each_parent(role, self._flavors.get(index)) for index, role in enumerate(self._job.roles)
        ]
        return (replace(self._job, roles=roles) for roles in islice(product(*options), _MOST_ARRANGEMENTS))

    def _under_each_parent(self, role: Role, flavor: Flavor | None) -> list[Role]:
        """To Kueue, rack 1 of one block is not rack 1 of another."""
        level = self._snapshot.label_for(role.same or "")
        if flavor is None or level not in flavor.levels:
            return [role]
        above = flavor.levels[: flavor.levels.index(level)]
        parents: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        for node in filter(role.shape.selects, self._snapshot.all_nodes):
            parents[node.labels[level]].add(tuple(node.labels[key] for key in above))
        if all(len(paths) == 1 for paths in parents.values()):
            return [role]
        roles = []
        for path in sorted(set().union(*parents.values())):
            under_it = [Requirement(key, "In", (value,)) for key, value in zip(above, path, strict=True)]
            roles.append(replace(role, shape=role.shape.narrowed(*under_it)))
        return roles


def members_of(snapshot: Snapshot, jobs: Sequence[Admitted]) -> list[Member]:
    return [member for job in jobs for member in _members_by_job(snapshot).get((job.team, job.name), ())]


@once_per_snapshot
def _members_by_job(snapshot: Snapshot) -> dict[tuple[str, str], list[Member]]:
    members = defaultdict(list)
    for node in snapshot.all_nodes:
        for member in node.members:
            members[member.team, member.job_name].append(member)
    return members
