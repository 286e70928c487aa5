"""Pod affinity, anti-affinity and spread, as kube-scheduler applies them. A domain is one value of a node label."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from bot.model import Job, Node, PodRule, Role, Snapshot
from bot.model.per_snapshot import once_per_snapshot, repelling_rules
from bot.model.reasons import BreaksPodRule


class MatchingPods(NamedTuple):
    """The pods that one rule matches."""

    rule: PodRule
    by_domain: Counter[str]  # for a spread, it has the empty domains too
    roles: frozenset[Role]  # of the job itself, whose members will count

    def in_domain_of(self, node: Node) -> int:
        return self.by_domain.get(node.labels.get(self.rule.key, _NO_DOMAIN), 0)


_NO_DOMAIN = "\0"


class Neighbours:
    """What one role's members must mind. `add` changes it, as the job's own members are placed."""

    def __init__(self, snapshot: Snapshot, job: Job, role: Role) -> None:
        self.role = role
        self._team = job.team
        self._labels = dict(role.labels)
        self._roles = job.roles
        near = [rule for rule in role.rules if rule.kind == "near"]
        self._spreads = [rule for rule in role.rules if rule.kind == "spread"]
        # A pod draws another only if it matches every one of that one's affinity rules.
        self.near = [self._count(snapshot, rule, near) for rule in near]
        self.apart = [self._count(snapshot, rule, [rule]) for rule in role.rules if rule.kind == "apart"]
        self.spread = [self._count_spread(snapshot, rule) for rule in self._spreads]
        self._repelled: dict[str, Counter[str]] = {}  # by key, then by domain
        for rule, domains in repelling_rules(snapshot).items():
            self._note_repelling(rule, domains)

    @property
    def follows_its_first_member(self) -> bool:
        """No pod draws it yet, so the first may land anywhere, and the others must join it."""
        return bool(self.near) and self.role in self.near[0].roles and not self.near[0].by_domain.total()

    @property
    def is_entangled(self) -> bool:
        """Whether a rule, its own or theirs, ties it to the other roles of its job."""
        minds_another = any(count.roles - {self.role} for count in (*self.near, *self.apart, *self.spread))
        others_rules = [rule for role in self._roles if role != self.role for rule in role.rules]
        return minds_another or any(rule.matches(self._team, self._labels) for rule in others_rules)

    def lasting_obstacle(self, node: Node) -> BreaksPodRule | None:
        """A rule that keeps it off the node, however the job's own members are placed."""
        for count in (*self.near, *self.spread):
            if count.rule.key not in node.labels:
                return BreaksPodRule(count.rule.kind, count.rule.key)
        others_could_draw_it = bool(self.near and self.near[0].roles - {self.role})
        spreads = [count for count in self.spread if not count.roles]
        return self._obstacle(node, [] if others_could_draw_it else self.near, spreads)

    def allows(self, node: Node) -> bool:
        """Whether the next member may go on a node that has no lasting obstacle."""
        return self._obstacle(node, self.near, self.spread) is None

    def as_seen_from(self, node: Node) -> Hashable:
        """Nodes that agree in this, and in their domains of several nodes, are alike to its rules."""
        counts = [count.in_domain_of(node) for count in (*self.near, *self.apart, *self.spread)]
        return *counts, *(self._is_in_spread(rule, node) for rule in self._spreads)

    def add(self, role: Role, node: Node, members: int) -> None:
        """Count so many members of a role as placed on the node. A negative number takes them off again."""
        for count in (*self.near, *self.apart, *self.spread):
            is_counted = count.rule.kind != "spread" or self._is_in_spread(count.rule, node)
            if role in count.roles and count.rule.key in node.labels and is_counted:
                count.by_domain[node.labels[count.rule.key]] += members
        for rule in role.rules:
            if rule.kind == "apart" and rule.key in node.labels:
                self._note_repelling(rule, Counter({node.labels[rule.key]: members}))

    def _obstacle(
        self, node: Node, near: Sequence[MatchingPods], spreads: Sequence[MatchingPods]
    ) -> BreaksPodRule | None:
        for count in near:
            if not count.in_domain_of(node) and not self.follows_its_first_member:
                return BreaksPodRule("near", count.rule.key)
        for count in self.apart:
            if count.in_domain_of(node):
                return BreaksPodRule("apart", count.rule.key)
        for key, domains in self._repelled.items():
            if domains.get(node.labels.get(key, _NO_DOMAIN)):
                return BreaksPodRule("repelled", key)
        for count in spreads:
            counts_itself = self.role in count.roles
            if count.in_domain_of(node) + counts_itself - emptiest(count) > count.rule.max_skew:
                return BreaksPodRule("spread", count.rule.key)
        return None

    def _note_repelling(self, rule: PodRule, domains: Counter[str]) -> None:
        if rule.matches(self._team, self._labels):
            self._repelled.setdefault(rule.key, Counter()).update(domains)

    def _count(self, snapshot: Snapshot, rule: PodRule, all_of: Sequence[PodRule]) -> MatchingPods:
        by_domain: Counter[str] = Counter()
        for node, pods in _matching_pods(snapshot, tuple(all_of)):
            if rule.key in node.labels:
                by_domain[node.labels[rule.key]] += pods
        return MatchingPods(rule, by_domain, self._roles_matching(all_of))

    def _count_spread(self, snapshot: Snapshot, rule: PodRule) -> MatchingPods:
        domains = {node.name: node.labels[rule.key] for node in snapshot.all_nodes if self._is_in_spread(rule, node)}
        by_domain = Counter(dict.fromkeys(domains.values(), 0))
        for node, pods in _matching_pods(snapshot, (rule,)):
            if node.name in domains:
                by_domain[domains[node.name]] += pods
        return MatchingPods(rule, by_domain, self._roles_matching([rule]))

    def _is_in_spread(self, rule: PodRule, node: Node) -> bool:
        shape = self.role.shape
        if any(other.key not in node.labels for other in self._spreads):
            return False
        if not rule.counts_unselected_nodes and not shape.selects(node):
            return False
        return rule.counts_tainted_nodes or not shape.untolerated(node.taints)

    def _roles_matching(self, rules: Iterable[PodRule]) -> frozenset[Role]:
        return frozenset(
            role for role in self._roles if all(rule.matches(self._team, dict(role.labels)) for rule in rules)
        )


def neighbours_of(snapshot: Snapshot, job: Job, role: Role) -> Neighbours | None:
    """None where no rule could touch it. A typed job has no labels for another pod's rule to match."""
    if job.has_rules or (not role.shape.is_typed and repelling_rules(snapshot)):
        return Neighbours(snapshot, job, role)
    return None


def emptiest(spread: MatchingPods) -> int:
    """The pods in its emptiest domain. Domains that it wants and that do not exist count as empty."""
    return min(spread.by_domain.values(), default=0) if len(spread.by_domain) >= spread.rule.min_domains else 0


@once_per_snapshot
def _known_matches(snapshot: Snapshot) -> dict[tuple[PodRule, ...], list[tuple[Node, int]]]:
    return {}


def _matching_pods(snapshot: Snapshot, rules: tuple[PodRule, ...]) -> list[tuple[Node, int]]:
    """The nodes that have pods which match all of these rules, each with how many. Remedies ask again and again."""
    known = _known_matches(snapshot)
    if rules in known:
        return known[rules]
    teams, skips_leavers = rules[0].teams, rules[0].kind == "spread"
    found = []
    for node in snapshot.all_nodes:
        pods = 0
        for member in node.members:
            if (teams is None or member.team in teams) and not (skips_leavers and member.is_leaving):
                labels = member.labels
                pods += all(rule.matches(member.team, labels) for rule in rules)
        if pods:
            found.append((node, pods))
    known[rules] = found
    return found
