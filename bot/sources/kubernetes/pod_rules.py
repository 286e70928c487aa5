"""A pod's required affinity and anti-affinity to other pods, and its hard spread constraints."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Literal

from msgspec import field

from bot.model import PodRule, Requirement
from bot.model.interning import interner
from bot.model.refusals import Invalid
from bot.model.selectors import satisfies
from bot.model.text import clip
from bot.sources.kubernetes.objects import Object, Selector

_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_NO_NAMESPACE = "-"  # an empty list would mean its own
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
# A new pod gets this label only once its priority is known, so a rule is taken to hold at every priority.
_JOB_SET_PRIORITY = "jobset.sigs.k8s.io/priority"
_interned = interner()


class Term(Object):
    label_selector: Selector | None = None
    topology_key: str = ""
    match_label_keys: list[str] = []
    mismatch_label_keys: list[str] = []
    namespaces: list[str] = []
    namespace_selector: Selector | None = None

    # For a spread
    when_unsatisfiable: str = ""
    max_skew: int = 1
    min_domains: int = 0
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"

    @property
    def is_judged(self) -> bool:
        by_namespace = self.namespace_selector.requirements if self.namespace_selector else ()
        return all(rule.key == _NAMESPACE_NAME and rule.operator == "In" for rule in by_namespace)

    def name_its_namespaces(self, labels_by_namespace: Mapping[str, Mapping[str, str]]) -> None:
        """Put the namespaces that it selects by their labels in place of its selector."""
        if self.is_judged or not self.namespace_selector or not labels_by_namespace:
            return
        wanted = self.namespace_selector.requirements
        if satisfies({}, wanted):  # kube-scheduler 1.34 takes such a selector for every namespace, whatever it excludes
            return
        selected = [
            name for name, its in labels_by_namespace.items() if satisfies({**its, _NAMESPACE_NAME: name}, wanted)
        ]
        self.namespaces = [*self.namespaces, *selected] or [_NO_NAMESPACE]
        self.namespace_selector = None

    @property
    def requirements(self) -> list[Requirement]:
        stated = self.label_selector.requirements if self.label_selector else ()
        return [rule for rule in stated if rule.key != _JOB_SET_PRIORITY]

    @property
    def label_keys(self) -> list[str]:
        return [*self.match_label_keys, *self.mismatch_label_keys, *(rule.key for rule in self.requirements)]

    def mistakes(self, labels: Mapping[str, str]) -> Iterator[Invalid]:
        """The API server adds each of these keys that the pod has to the selector, and refuses one that is there."""
        if self.label_selector is None:
            if self.match_label_keys or self.mismatch_label_keys:
                yield Invalid("missing", "labelSelector")
            return
        selected = {rule.key for rule in self.label_selector.requirements}
        for key in self.match_label_keys:
            if key in self.mismatch_label_keys or (key in selected and key in labels):
                yield Invalid("twice", f"matchLabelKeys[{clip(key, 63)}]")

    def view_of(self, labels: Mapping[str, str]) -> Hashable:
        """Pods that agree in this are alike to it."""
        compared = [labels.get(key) for key in (*self.match_label_keys, *self.mismatch_label_keys)]
        return *compared, *(rule.met_by(labels) for rule in self.requirements)


class PodAffinity(Object):
    required: list[Term] = field(default_factory=list, name=REQUIRED)


def rules_of(
    kind: Literal["near", "apart", "spread"], terms: Sequence[Term], namespace: str, labels: Mapping[str, str]
) -> Iterator[PodRule]:
    for term in terms:
        yield _interned(
            PodRule(
                kind=kind,
                key=term.topology_key,
                selector=_selector(term, labels, is_spread=kind == "spread"),
                teams=_namespaces(term, namespace),
                max_skew=term.max_skew,
                min_domains=term.min_domains,
                counts_unselected_nodes=term.node_affinity_policy == "Ignore",
                counts_tainted_nodes=term.node_taints_policy != "Honor",
            )
        )


def _selector(term: Term, labels: Mapping[str, str], is_spread: bool) -> tuple[Requirement, ...]:
    nobody = (Requirement("", "In", ()),)
    if term.label_selector is None:
        return nobody
    alike = [Requirement(key, "In", (labels[key],)) for key in term.match_label_keys if key in labels]
    unlike = [Requirement(key, "NotIn", (labels[key],)) for key in term.mismatch_label_keys if key in labels]
    selector = tuple(dict.fromkeys([*term.requirements, *alike, *unlike]))
    return nobody if is_spread and not selector else selector


def _namespaces(term: Term, own: str) -> tuple[str, ...] | None:
    if term.namespace_selector is None:
        return tuple(term.namespaces) or (own,)
    rules = term.namespace_selector.requirements
    if not rules or not term.is_judged:
        return None
    named = set.intersection(*(set(rule.values) for rule in rules))
    return tuple(sorted({*term.namespaces, *named}))
