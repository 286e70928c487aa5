"""Held GPUs, grouped."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from bot.errors import InputError, did_you_mean
from bot.model import Holder, Kind, Node
from bot.model.text import clip
from bot.questions.context import Context
from bot.questions.query import Query
from bot.questions.question import Json, Question, Result
from bot.wording.amounts import bar, count, gpus, listing
from bot.wording.document import Document, Line, Table

_GROUPINGS: dict[str, Callable[[Node, Holder], str | None]] = {
    "team": lambda node, holder: holder.team,
    "user": lambda node, holder: holder.user,
    "group": lambda node, holder: holder.group,
    "job": lambda node, holder: f"{holder.team}/{holder.job_name}",
    "model": lambda node, holder: node.pool(holder.resource).label,
    "partition": lambda node, holder: holder.partition,
}
_ONLY_WITH_PARTITIONS = ("group", "partition")
_SYNONYMS = {"namespace": "team", "account": "team", "ns": "team"}


@dataclass
class Group:
    name: str
    held: Counter[Kind] = field(default_factory=Counter)
    nodes: int = 0  # with `cards`, a partition's size
    cards: int = 0


@dataclass(frozen=True)
class Top(Result):
    by: str
    groups: list[Group]  # the largest first
    left_out: list[str]  # clusters

    def json(self) -> Json:
        groups = [
            {
                "name": group.name,
                "gpus": group.held["whole"],
                "slices": group.held["mig"],
                "shares": group.held["shared"],
            }
            for group in self.groups
        ]
        return {"by": self.by, "groups": groups, "left_out": self.left_out}

    def document(self, context: Context) -> Document:
        total = sum(group.held["whole"] for group in self.groups)
        headline = f"I see {count(total, 'GPU')} held, by {self.by}."
        has_partitions = any(cluster.partitions for cluster in context.clusters)
        others = [by for by in _GROUPINGS if by != self.by and (has_partitions or by not in _ONLY_WITH_PARTITIONS)]
        return Document(
            headline if context.usage_known else "I can't see who holds the GPUs.",
            [Table(self.groups, self._cells, [self.by, "", "GPUs", ""]), self._what_is_left_out()],
            [context.button(f"By {by}", f"top {by}") for by in others],
        )

    def _what_is_left_out(self) -> Line | None:
        if not self.left_out:
            return None
        return Line(f"This leaves out {listing(self.left_out)}, where jobs have no {self.by}.")

    def _cells(self, group: Group) -> list[str]:
        remarks = [f"of {group.cards:,} on {count(group.nodes, 'node')}"] if group.nodes else []
        remarks += [f"+ {gpus(number, kind)}" for kind, number in sorted(group.held.items()) if kind != "whole"]
        whole, most = group.held["whole"], self.groups[0].held["whole"]
        return [group.name, bar(whole, most), f"{whole:,}", " ".join(remarks)]


def answer(query: Query, context: Context) -> Top:
    by = _grouping(query.words[0] if query.words else "team")
    groups: dict[str, Group] = {}

    def group_called(name: str) -> Group:
        if name not in groups:
            groups[name] = Group(name)
        return groups[name]

    left_out = [it.name for it in context.clusters if by in _ONLY_WITH_PARTITIONS and not it.partitions]
    for cluster, node in context.nodes:
        if cluster.name in left_out:
            continue
        for holder in node.holders:
            group = group_called(_GROUPINGS[by](node, holder) or "(unknown)")
            group.held[node.pool(holder.resource).kind] += holder.gpus
        if by == "partition":
            for group in map(group_called, node.partitions or ()):
                group.nodes += 1
                group.cards += node.cards
    largest_first = sorted(groups.values(), key=lambda group: (-group.held["whole"], -group.held["mig"], group.name))
    return Top(by, largest_first, left_out)


def _grouping(typed: str) -> str:
    singular = typed.lower().removesuffix("s")
    by = _SYNONYMS.get(typed.lower()) or _SYNONYMS.get(singular, singular)
    if by not in _GROUPINGS:
        hint = did_you_mean(singular, _GROUPINGS) or f" Try {', '.join(_GROUPINGS)}."
        raise InputError(f"I can't group by “{clip(singular, 40)}”.{hint}")
    return by


def _without_by(query: Query) -> Query:
    return query.but(words=tuple(word for word in query.words if word.lower() != "by"))


QUESTION = Question(
    verb="top",
    answer=answer,
    most_words=1,
    read_words=_without_by,
    section="See who has them",
    examples={"top user": "by team, user, job, group, model or partition"},
)
