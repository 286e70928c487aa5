"""What the clusters call their nodes, jobs, people and hardware, for those who type it a little differently."""

import re
from collections.abc import Collection, Iterator, Sequence

from rapidfuzz import process
from rapidfuzz.distance import OSA

from bot.config import Kubernetes, Slurm
from bot.model.hardware import WELL_KNOWN, is_model
from bot.questions.cluster import ClusterView
from bot.questions.known_names import stem_of

Named = dict[str, str]
"""For each kind of thing that a word may name, that name. The likeliest kind comes first."""

_SHORTEST_WITH_A_TYPO = 3
_LONG_ENOUGH_FOR_ANY_TYPO = 6
_LONG_ENOUGH_FOR_TWO_TYPOS = 9
_MOST_NEAR = 3
_USUAL_NODE = 8  # GPUs


class Names:
    def __init__(self, clusters: Sequence[ClusterView], cluster_names: Sequence[str]) -> None:
        self._clusters = clusters
        self._known: list[tuple[str, Collection[str]]] = [("cluster", {name.lower() for name in cluster_names})]
        for kind in ("model", "node", "user", "ns", "job", "partition"):
            self._known += [(kind, cluster.names.typable_names[kind]) for cluster in clusters]
        self._clusters_by_scheduler: dict[str, str] = {}
        for words, scheduler in ((("slurm",), Slurm), (("kubernetes", "k8s"), Kubernetes)):
            of_that_kind = [cluster.name for cluster in clusters if isinstance(cluster.reading.cluster, scheduler)]
            if len(of_that_kind) == 1 < len(clusters):
                self._clusters_by_scheduler |= dict.fromkeys(words, of_that_kind[0])

    def exactly(self, token: str) -> Named:
        named = {kind: token for kind, names in self._known if token in names}
        if model := self._model(token):
            return {"model": model} | named
        if by_its_scheduler := self._clusters_by_scheduler.get(token):
            return {"cluster": by_its_scheduler} | named
        team, _, name = token.rpartition("/")
        if team and "job" in self.exactly(name):
            return {"job": token}
        if re.fullmatch(r".*[a-z].*", token) and ("*" in token or "[" in token):
            return {self._kind_of_pattern(name): token}
        return named

    def respelled(self, token: str) -> Named:
        """What it names with other joints or zeros, as wrk3 for wrk-3, or gpu4 for gpu04."""
        return next(filter(None, map(self.exactly, _spellings(token))), {})

    def with_a_typo(self, token: str) -> Named:
        """The one nearest name. Another number is never a typo, but it shows what kind of name is meant."""
        near = self._near(token) if len(token) >= _SHORTEST_WITH_A_TYPO else []
        slips = [(distance, name) for distance, name in near if _is_a_slip(token, name)]
        nearest = {name for distance, name in slips if distance == slips[0][0]}
        if len(nearest) == 1:
            return self.exactly(nearest.pop())
        sibling = next((name for _, name in near if _without_digits(name) == _without_digits(token)), "")
        return dict.fromkeys(self.exactly(sibling), token) if sibling and not token.isdecimal() else {}

    def near(self, token: str) -> list[str]:
        return list(dict.fromkeys(name for _, name in self._near(token)))[:_MOST_NEAR]

    def largest_node(self, model: str | None) -> int:
        """The most whole GPUs of that model, or of any, on one node."""
        sizes = [cluster.names.largest_nodes for cluster in self._clusters]
        fitting = [gpus for by_model in sizes for name, gpus in by_model.items() if not model or is_model(name, model)]
        return max(fitting, default=_USUAL_NODE)

    def is_running(self, job: str) -> bool:
        return any(job.rpartition("/")[2] in cluster.names.running_jobs for cluster in self._clusters)

    def _kind_of_pattern(self, pattern: str) -> str:
        for kind in ("node", "job"):
            if any(stem_of(pattern) in cluster.names.stems[kind] for cluster in self._clusters):
                return kind
        return "node"

    def _model(self, token: str) -> str | None:
        models = [name for kind, names in self._known if kind == "model" for name in names]
        if token == "amd":
            of_amd = {name for name in models if stem_of(name) == "mi"}
            return of_amd.pop() if len(of_amd) == 1 else None
        singular = token.removesuffix("s")
        for spelling in (token, singular):
            if spelling in models:
                return spelling
        fuller = next((name for name in models if name[:-1] == singular), None)
        if fuller and not fuller[-1].isdecimal():  # as mi300x for mi300
            return fuller
        return next((it for it in (token, singular) if WELL_KNOWN.fullmatch(it) and not it.isdecimal()), None)

    def _near(self, token: str) -> list[tuple[int, str]]:
        most = 2 if len(token) >= _LONG_ENOUGH_FOR_TWO_TYPOS else 1
        found = []
        for _, names in self._known:
            matches = process.extract(token, names, scorer=OSA.distance, score_cutoff=most, limit=100)
            found += [(distance, name) for name, distance, _ in matches]
        return sorted(found)


def _is_a_slip(typed: str, name: str) -> bool:
    if name.isalpha() and len(name) < _LONG_ENOUGH_FOR_ANY_TYPO:  # "turn" is a word, and not a slip for tern
        lacks_or_adds_one = len(typed) != len(name) and typed[0] == name[0] and min(len(typed), len(name)) > 3
        return set(typed) == set(name) or lacks_or_adds_one
    return re.sub(r"\D", "", re.sub(r"(?<=\d)o", "0", typed)) == re.sub(r"\D", "", name)


def _without_digits(name: str) -> str:
    return re.sub(r"\d+", "#", name)


def _spellings(token: str) -> Iterator[str]:
    for joint in ("-", "_", ""):
        yield re.sub(r"[-_ ]", joint, token)
    if numbered := re.fullmatch(r"(.*?[a-z])[-_ ]?(\d{1,5})", token):
        stem, number = numbered[1].replace(" ", "-"), int(numbered[2])
        yield from (f"{stem}{joint}{number:0{width}}" for joint in ("-", "", "_") for width in range(1, 6))
