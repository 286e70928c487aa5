"""Find displaced pods' replacements a node, one after another."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace
from propcache import cached_property

from bot.engine import Placement, copies, find_placement, judge, place_of, preempted_by_its_queue, with_its_volumes
from bot.model import Job, Member, PodRule, Requirement, Snapshot, Unjudged
from bot.model.per_snapshot import hides_usage, repelling_rules
from bot.model.volumes import HOSTNAME, Mount, Tie, is_for_one_node
from bot.what_if.preemption import Preemption, preemption_for
from bot.what_if.shortlists import Shortlist

_NODES_AT_A_TIME = 32


class Home(NamedTuple):
    node: str
    victims: Sequence[Member]  # that it preempts
    unjudged: tuple[Unjudged, ...]


@dataclass(eq=False)
class Seekers:
    """Pods that seek room, and that the scheduler can't tell apart."""

    job: Job  # one of them
    minds_other_pods: bool = False  # by a rule of theirs, or of another pod
    number: int = 0
    doubts: set[Unjudged] = field(default_factory=set)  # about the nodes that they were given


class Replacements:
    """What controllers would make for the pods that go, sorted into those alike."""

    def __init__(self, snapshot: Snapshot, pods: Sequence[Member], drained: Snapshot) -> None:
        templates = {id(it): it for pod in pods if (it := pod.eviction.replacement)}.values()
        self._rules = {*repelling_rules(snapshot), *(rule for it in templates for rule in it.roles[0].rules)}
        self._alike: dict[Hashable, Seekers] = {}
        self._drained = drained
        self._values_left: dict[str, set[str | None]] = {}  # of each label, on the nodes that stay
        self._claim_uses = Counter(f"{pod.team}/{claim}" for pod in pods for claim in set(pod.volume_claims))

    @property
    def all(self) -> list[Seekers]:
        return [seekers for seekers in self._alike.values() if seekers.number]

    def like(self, pod: Member, holders: Sequence[Member] = (), domain: Requirement | None = None) -> Seekers | None:
        """The seekers that its replacement is one of, or None if nothing recreates it. `holders` are its job's."""
        template = pod.eviction.replacement
        if template is None:
            return None
        claimed = None if pod.gpus else next((holder for holder in holders if holder.name == pod.name), None)
        domain = domain if template.roles[0].same else None
        matching = self._rules_matching(pod, template) if self._rules or template.roles[0].rules else ()
        # Pods alike share one template, whose hash would take longer than all the rest.
        key = id(template), pod.amounts, claimed and (claimed.resource, claimed.gpus)
        volumes: Hashable = None
        if pod.volume_claims or template.shape.mounts:
            template = self._with_volumes(pod, template)
            volumes = *map(self._place_left_by, template.shape.ties), template.unjudged, template.stopped_by
        alike = key, matching, domain, volumes
        if alike not in self._alike:
            job = _replacement(pod, template, claimed, domain)
            self._alike[alike] = Seekers(job, minds_other_pods=bool(matching) or job.has_rules)
        return self._alike[alike]

    def _place_left_by(self, tie: Tie) -> Hashable:
        """None for every volume that only drained nodes reach, or else each local one would be tried on all nodes."""
        match tie.choices:
            case [[Requirement(key=key, operator="In", values=values)]] if not tie.seats:
                if key not in self._values_left:
                    staying = [node for node in self._drained.all_nodes if node.allocatable["pods"]]
                    self._values_left[key] = {node.labels.get(key) for node in staying}
                new_nodes_may_do = self._drained.node_groups and key != HOSTNAME
                if self._values_left[key].isdisjoint(values) and not new_nodes_may_do:
                    return None
        return place_of(tie)

    def _with_volumes(self, pod: Member, template: Job) -> Job:
        """It finds the old pod's claims again. So do the others that share one, each on a node of its own."""
        mounts = [Mount(pod.team, claim) for claim in pod.volume_claims]
        job = template.with_shape(replace(template.shape, mounts=(*template.shape.mounts, *mounts)))
        storage = self._drained.storage
        for mount in mounts:
            claim = (storage.claims or {}).get(mount.key)
            driver = storage.driver_of(mount.key)
            if claim and self._claim_uses[mount.key] > 1 and is_for_one_node(claim.modes, driver):
                job = job.with_unjudged(Unjudged("volume", storage.shown(mount.claim), about="shared"))
        return with_its_volumes(self._drained, replace(job, name=pod.name))

    def _rules_matching(self, pod: Member, template: Job) -> tuple[PodRule, ...]:
        rules = [it for it in (*self._rules, *template.roles[0].rules) if it.teams is None or pod.team in it.teams]
        labels = pod.labels if rules else {}
        return tuple(rule for rule in rules if rule.matches(pod.team, labels))


def _replacement(pod: Member, template: Job, claimed: Member | None, domain: Requirement | None) -> Job:
    shape = template.shape.asking(**pod.amounts)
    if claimed:  # through DRA, so its spec doesn't say how many
        shape = replace(shape, gpus=claimed.gpus, resource=claimed.resource)
        template = template.with_unjudged(Unjudged("device_selectors"))
    role = replace(template.roles[0], shape=shape.narrowed(domain) if domain else shape)
    return replace(template, roles=(replace(role, labels=tuple(pod.labels.items())),), team=pod.team)


class Rehoming:
    def __init__(self, snapshot: Snapshot) -> None:
        self._at_first = snapshot
        self._nodes = {node.name: node for node in (*snapshot.plain_nodes, *snapshot.nodes)}
        self._names = list(self._nodes)
        self._with_vacancies = [node.name for node in snapshot.nodes if node.has_vacancies]
        self._shortlists: dict[Seekers, Shortlist] = {}
        self._changed: list[str] = []  # the node of each landing
        self._landings_seen: Counter[Seekers] = Counter()  # by their shortlist
        self._freed: list[str] = []  # the node of each preemption
        self._preemptions_seen: dict[Seekers, int] = {}  # when they last found no room
        # These hold for as long as room only shrinks.
        self._nodes_ruled_out: dict[Seekers, int] = {}
        self._homeless: set[Seekers] = set()
        self._places_left: list[tuple[Seekers, Placement]] = []  # on the node where the last pod landed, for its like

    def first_node_for(self, job: Job) -> str | None:
        placement = find_placement(self._now(), job)
        return placement.nodes[0] if placement else None

    def find(self, pod: Member, seekers: Seekers) -> Home | None:
        if seekers in self._homeless:
            return None
        placement, victims = self._place(seekers)
        if placement is None:
            if not seekers.minds_other_pods:
                self._homeless.add(seekers)
            return None
        (name,) = placement.nodes
        if victims:
            self._nodes[name] = copies.without_members(self._nodes[name], victims)
            if name not in self._with_vacancies:
                self._with_vacancies.append(name)
            self._freed.append(name)
            self._nodes_ruled_out.clear()
            self._homeless.clear()
        shape = seekers.job.shape
        moved = replace(pod, node=name, resource=shape.resource or "", gpus=shape.gpus, other_gpus=shape.other_gpus)
        self._nodes[name] = copies.with_member(self._nodes[name], moved)
        self._changed.append(name)
        seekers.doubts.update(placement.unjudged)
        return Home(name, victims, placement.unjudged)

    def _place(self, seekers: Seekers) -> tuple[Placement | None, Sequence[Member]]:
        if self._places_left and self._places_left[-1][0] is seekers:
            return self._places_left.pop()[1], ()
        self._places_left = []
        if not self._still_has_no_room(seekers) and (placement := self._find_room(seekers)):
            self._preemptions_seen.pop(seekers, None)
            return placement, ()
        if not seekers.minds_other_pods:
            self._preemptions_seen[seekers] = len(self._freed)
        if seekers.job.priority > self._lowest_priority and (preemption := self._preempt(seekers)):
            return preemption.placement, preemption.victims
        return None, ()

    def _still_has_no_room(self, seekers: Seekers) -> bool:
        """Only a preemption can have made some since it last looked."""
        if seekers not in self._preemptions_seen:
            return False
        freed = dict.fromkeys(self._freed[self._preemptions_seen[seekers] :])
        return find_placement(self._only(freed), seekers.job) is None

    def _find_room(self, seekers: Seekers) -> Placement | None:
        if seekers.minds_other_pods:
            return find_placement(self._now(), seekers.job)
        names = self._with_vacancies if seekers.job.gpus else self._names
        if placement := self._on_the_first_with_room(seekers, names):
            self._places_left = [(seekers, placement)] * (placement.offers[0].members - 1)
            return placement
        return find_placement(self._only(names), seekers.job)  # one that is in doubt

    def _preempt(self, seekers: Seekers) -> Preemption | None:
        job = seekers.job
        if seekers not in self._shortlists and self._goes_node_by_node(seekers):
            self._shortlists[seekers] = Shortlist(self._at_first, job)
        if shortlist := self._shortlists.get(seekers):
            shortlist.update(self._nodes[name] for name in self._changed[self._landings_seen[seekers] :])
            self._landings_seen[seekers] = len(self._changed)
            best = shortlist.narrow()
            if preemption := preemption_for(best, job, judge(best, job)):
                return preemption
        now = self._now()
        return preemption_for(now, job, judge(now, job))

    def _goes_node_by_node(self, seekers: Seekers) -> bool:
        """Whether its victims on one node don't depend on the others. Hidden usage anywhere may put it in doubt."""
        job = seekers.job
        if seekers.minds_other_pods or not job.may_preempt or preempted_by_its_queue(self._at_first, job):
            return False
        return not hides_usage(self._at_first) or judge(self._now(), job).verdict == "waits"

    def _on_the_first_with_room(self, seekers: Seekers, names: Sequence[str]) -> Placement | None:
        """A large drain has hundreds of pods, so each goes on from where the last like it stopped."""
        for first in range(self._nodes_ruled_out.get(seekers, 0), len(names), _NODES_AT_A_TIME):
            self._nodes_ruled_out[seekers] = first
            placement = find_placement(self._only(names[first : first + _NODES_AT_A_TIME]), seekers.job)
            if placement and not placement.offers[0].unjudged:
                return placement
        return None

    @cached_property
    def _lowest_priority(self) -> int:
        return min((pod.priority for node in self._at_first.all_nodes for pod in node.members), default=0)

    def _only(self, names: Iterable[str]) -> Snapshot:
        return replace(self._at_first, nodes=tuple([self._nodes[name] for name in names]), plain_nodes=())

    def _now(self) -> Snapshot:
        return copies.with_changed(self._at_first, {name: self._nodes[name] for name in self._changed})
