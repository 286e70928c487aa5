"""A job's volume claims: those that stop it, and those that tie its members to some nodes."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import islice

from msgspec.structs import replace

from bot.engine.gates.attaching import Attacher
from bot.engine.gates.binding import Binder, Binding
from bot.model import Job, Member, Node, Requirement, Role, Shape, Snapshot, Unjudged
from bot.model.volumes import HOSTNAME, Mount, Storage, Tie, is_attached, is_for_one_node

_MOST_SHAPES = 32  # each is tried on every node


def with_its_volumes(snapshot: Snapshot, job: Job) -> Job:
    """Its mounts become ties."""
    if not any(role.shape.mounts for role in job.roles):
        return job
    roles = [part for role in job.roles for part in _by_their_own_claims(role, snapshot.storage)]
    bindings = _Bindings(snapshot, replace(job, roles=tuple(roles)))
    tied = tuple(bindings.tied(role) for role in roles)
    for binding in bindings.all:
        if binding.stopped_by and binding.stopped_by not in job.stopped_by:
            job = job.kept_out_by(binding.stopped_by)
        if binding.doubt and binding.doubt.code == "unreadable":
            job = job.with_unjudged(Unjudged("volumes"))
        if binding.doubt:
            job = job.with_unjudged(binding.doubt)

    shapes = {role.shape for role in tied}
    if len(shapes) > max(_MOST_SHAPES, len({replace(role.shape, mounts=()) for role in job.roles})):
        return job.with_every_shape(lambda shape: replace(shape, mounts=())).with_unjudged(Unjudged("volumes"))
    if len(shapes) > 1 and any(tie.seats for shape in shapes for tie in shape.ties):
        job = job.with_unjudged(Unjudged("volumes"))  # the search among several roles doesn't count volumes
    return replace(job, roles=tied)


def _by_their_own_claims(role: Role, storage: Storage) -> Iterator[Role]:
    """A StatefulSet's member finds the claims of its number again, and so may be tied where the others are not."""
    numbered = [mount for mount in role.shape.mounts if mount.first_ordinal is not None]
    if not numbered:
        yield role
        return

    def from_number(number: int, members: int) -> Role:
        mounts = [replace(it, claim=f"{it.claim}-{number}") if it in numbered else it for it in role.shape.mounts]
        return replace(role, shape=replace(role.shape, mounts=tuple(mounts)), members=members)

    first = numbered[0].first_ordinal or 0
    without_claims = []
    for number in range(first, first + role.members):
        if any(f"{mount.key}-{number}" in (storage.claims or ()) for mount in numbered):
            yield from_number(number, 1)
        else:
            without_claims.append(number)
    if without_claims:
        yield from_number(without_claims[0], len(without_claims))


class _Bindings:
    """Each of a job's claims is bound once, however many roles share it."""

    def __init__(self, snapshot: Snapshot, job: Job) -> None:
        self.all: list[Binding] = []
        self._snapshot, self._job = snapshot, job
        self._binder = Binder(snapshot.storage, heeds_quotas=not job.already_admitted)
        self._attacher = Attacher(snapshot, job)
        self._shared: dict[str, list[Binding]] = {}
        self._ties: dict[Hashable, Tie] = {}

    def tied(self, role: Role) -> Role:
        bindings = []
        by_driver: dict[str, dict[Mount, Binding]] = defaultdict(dict)
        for mount in role.shape.mounts:
            its = [self._binder.bind(mount, role.members)] if mount.is_per_member else self._of_shared(mount)
            by_driver[its[0].driver][mount] = its[0]
            bindings += its
        for driver, bound in by_driver.items():
            if driver and is_attached(driver):
                bindings.append(self._where_it_attaches(role, driver, bound))
        self.all += bindings
        # Claims in one place go under the first one's name, so that their members stay alike.
        ties = [self._ties.setdefault(place_of(it.tie), it.tie) for it in bindings if it.tie]
        return replace(role, shape=replace(role.shape, mounts=(), ties=tuple(dict.fromkeys(ties))))

    def _where_it_attaches(self, role: Role, driver: str, bound: Mapping[Mount, Binding]) -> Binding:
        mounts = list(bound)
        full, crowded = self._attacher.tight_nodes(role, driver, mounts)
        if not all(it.is_counted for it in bound.values()):  # so it may be sent to a full node, and hang there
            full, crowded = [], [*full, *crowded]
        elsewhere = ((Requirement("metadata.name", "NotIn", tuple(node.name for node in full)),),)
        tie = Tie(self._binder.problem(mounts[0], "node_is_full"), elsewhere) if full else None
        may_fill_one = any(all(_may_get(role.shape, it.tie, node) for it in bound.values()) for node in crowded)
        return Binding(tie=tie, doubt=Unjudged("volumes") if may_fill_one else None)

    def _of_shared(self, mount: Mount) -> list[Binding]:
        if mount.key not in self._shared:
            sharers = [role for role in self._job.roles if any(it.key == mount.key for it in role.shape.mounts)]
            binding = self._binder.bind(mount, _members_in(sharers))
            self._shared[mount.key] = [binding]
            if "ReadWriteOncePod" in binding.modes:
                self._shared[mount.key].append(self._for_one_pod(mount, sharers))
            elif binding.modes and is_for_one_node(binding.modes, binding.driver):
                self._shared[mount.key].append(self._for_one_node(mount, sharers, binding.tie))
        return self._shared[mount.key]

    def _for_one_pod(self, mount: Mount, sharers: Sequence[Role]) -> Binding:
        if _members_in(sharers) > 1:
            return Binding(stopped_by=self._binder.problem(mount, "for_one_pod"))
        if users := self._users_of(mount):
            return Binding(tie=Tie(self._binder.problem(mount, "with_another_pod", users[0].name), ()))
        return Binding()

    def _for_one_node(self, mount: Mount, sharers: Sequence[Role], tie: Tie | None) -> Binding:
        """The scheduler doesn't heed ReadWriteOnce. A pod that it puts on a second node hangs there."""
        users = self._users_of(mount)
        if len({pod.node for pod in users if not pod.eviction.is_pending}) > 1:
            return Binding()  # its driver doesn't heed it either, as with NFS
        are_several = _members_in(sharers) > 1
        if are_several and self._need_several_nodes(sharers):
            return Binding(stopped_by=self._binder.problem(mount, "for_one_node"))
        if not users and (not (are_several or mount.has_later_users) or self._keep_to_one_node(sharers)):
            return Binding()

        nodes = (node for node in self._snapshot.all_nodes if any(_may_get(it.shape, tie, node) for it in sharers))
        may_go_astray = len(list(islice(nodes, 2))) > 1
        claim = self._binder.problem(mount, "for_one_node").claim
        if not users:
            return Binding(doubt=Unjudged("volume", claim, about="shared") if may_go_astray else None)
        user = min(users, key=lambda pod: pod.eviction.is_pending)
        its_node = ((Requirement("metadata.name", "In", (user.node,)),),)
        beside_it = Tie(self._binder.problem(mount, "on_another_node", user.name), its_node)
        doubt = Unjudged("volume", claim, names=(user.node,), about="attached")
        return Binding(tie=beside_it, doubt=doubt if may_go_astray else None)

    def _users_of(self, mount: Mount) -> list[Member]:
        """A changed copy of the cluster may be rid of some. One whose node it leaves out is still there."""
        own_old_pod = self._job.name if self._job.already_admitted else None
        users = [pod for pod in self._snapshot.storage.users_of(mount) if pod.name != own_old_pod]
        names = {pod.node for pod in users}
        nodes = [node for node in self._snapshot.all_nodes if node.name in names] if users else []
        present = {node.name: {pod.identity for pod in node.members} for node in nodes}
        return [pod for pod in users if pod.node not in present or pod.identity in present[pod.node]]

    def _need_several_nodes(self, sharers: Sequence[Role]) -> bool:
        for role in sharers:
            others = [it for it in sharers if it is not role or role.members > 1]
            apart = [rule for rule in role.rules if rule.kind == "apart"]
            if any(rule.matches(self._job.team, dict(other.labels)) for rule in apart for other in others):
                return True
        shape = sharers[0].shape
        pools = [pool for node in self._snapshot.nodes for pool in node.pools if pool.answers_to(shape.resource or "")]
        gpus = sum(role.members * role.shape.gpus for role in sharers if role.shape.resource == shape.resource)
        return not shape.share and shape.gpus <= max((pool.capacity for pool in pools), default=-1) < gpus

    def _keep_to_one_node(self, sharers: Sequence[Role]) -> bool:
        for role in sharers:
            near = [rule for rule in role.rules if rule.kind == "near" and rule.key == HOSTNAME]
            if not any(all(rule.matches(self._job.team, dict(it.labels)) for it in sharers) for rule in near):
                return False
        return True


def place_of(tie: Tie) -> Hashable:
    """Ties that agree in this differ only in the claim that they name."""
    return tie.elsewhere.problem, tie.choices, tie.seats


def _members_in(roles: Sequence[Role]) -> int:
    return sum(role.members for role in roles)


def _may_get(shape: Shape, tie: Tie | None, node: Node) -> bool:
    """Whether the scheduler might put a member there now. It errs towards yes."""
    has_the_gpus = not shape.gpus or any(pool.vacant >= shape.gpus or pool.cards for pool in node.pools)
    if node.refuses_all or not has_the_gpus or not shape.selects(node):
        return False
    return tie is None or bool(tie.members_on(node.labels, 1))
