"""Held GPUs, grouped."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from msgspec import Struct

from bot.config import Prices
from bot.errors import InputError, did_you_mean
from bot.languages import figure, mark, tr
from bot.model import Kind, Member, Node
from bot.model.text import clip
from bot.questions.context import Context
from bot.questions.job_rows import CostRow
from bot.questions.narrowing import NARROWING_OPTIONS, Narrowing, narrowing_of
from bot.questions.parsing.canonical import plainly
from bot.questions.parsing.typed_names import find_model
from bot.questions.published import Published
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.status import cost_of
from bot.wording.amounts import bar, gpus, listing, node_count
from bot.wording.document import Document, Line, Part, Table
from bot.wording.money import money, what_has_no_price

_GROUPINGS: dict[str, Callable[[Node, Member], str | None]] = {
    mark("team"): lambda node, holder: holder.team,
    mark("user"): lambda node, holder: holder.user,
    mark("group"): lambda node, holder: holder.group,
    mark("job"): lambda node, holder: f"{holder.team}/{holder.job_name}",
    mark("model"): lambda node, holder: node.pool(holder.resource).label,
    mark("partition"): lambda node, holder: holder.partition,
}
_UNKNOWN = mark("(unknown)")  # a group's name, so it is in the JSON too
_CSV_HEADER = ("by", "name", "gpus", "slices", "shares", "hourly_cost", "currency")
_ONLY_WITH_PARTITIONS = ("group", "partition")
_SYNONYMS = {"namespace": "team", "account": "team", "ns": "team", "person": "user", "people": "user"}


class GroupRow(Struct, omit_defaults=True):
    name: str
    gpus: int
    slices: int
    shares: int
    hourly_cost: CostRow | None = None


@dataclass(frozen=True)
class Top(Result):
    by: Published[str]
    groups: Published[list[GroupRow]]  # the largest first
    left_out: Published[list[str]]  # clusters
    narrowing: Narrowing
    partitions: Mapping[str, Sequence[Node]]  # their nodes, if the groups are whole partitions

    def spreadsheet(self) -> Sequence[Sequence[str | float | None]]:
        return [_CSV_HEADER, *map(self._csv_row, self.groups)]

    def _csv_row(self, group: GroupRow) -> list[str | float | None]:
        """A cost that would leave out a model is left empty, so that nobody adds it up as whole."""
        cost = group.hourly_cost
        price = (cost.amount, cost.currency) if cost and not cost.unpriced else (None, None)
        return [self.by, group.name, group.gpus, group.slices, group.shares, *price]

    def document(self, context: Context) -> Document:
        total = sum(group.gpus for group in self.groups)
        noun = tr(self.by)
        # Translators: {grouping} is team, user, group, job, model or partition.
        headline = tr("I see {gpus} held, by {grouping}.", gpus=gpus(total), grouping=noun)
        if total:
            most = self.groups[0].gpus
            leaders = listing([_name(group) for group in self.groups if group.gpus == most])
            headline += " " + tr("The most: {names}, with {number}.", names=leaders, number=figure(most))
        has_partitions = any(cluster.snapshot.profile.has_partitions for cluster in context.clusters)
        others = [by for by in _GROUPINGS if by != self.by and (has_partitions or by not in _ONLY_WITH_PARTITIONS)]
        buttons = [
            context.button(tr("By {grouping}", grouping=tr(by)), f"top {by} {self.narrowing.words}".strip())
            for by in others
        ]
        parts: list[Part | None] = [Table(self.groups, self._cells, [noun, "", tr("GPUs"), tr("cost/hour"), ""])]
        if self.left_out:
            names = listing(self.left_out)
            left_out = tr("This leaves out {clusters}, where jobs have no {grouping}.", clusters=names, grouping=noun)
            parts.append(Line(left_out))
        parts.append(what_has_no_price(group.hourly_cost for group in self.groups))
        if not context.usage_known:
            return Document(tr("I can't see who holds the GPUs."), parts, buttons)
        return Document(self.narrowing.headline(headline), parts, buttons)

    def _cells(self, group: GroupRow) -> list[str]:
        remarks = []
        if nodes := self.partitions.get(group.name):
            cards = sum(node.cards for node in nodes)
            # Translators: it follows the number of a partition's GPUs that are held.
            remarks.append(tr("of {total} on {nodes}", total=figure(cards), nodes=node_count(len(nodes))))
        if group.slices:
            remarks.append(f"+ {gpus(group.slices, 'mig')}")
        if group.shares:
            remarks.append(f"+ {gpus(group.shares, 'shared')}")
        share = bar(group.gpus, self.groups[0].gpus)
        return [_name(group), share, figure(group.gpus), money(group.hourly_cost), " ".join(remarks)]


def answer(query: Query, context: Context) -> Top:
    by, model_words = _grouping_and_model(query, context)
    narrowing = narrowing_of(query, context, model_words)
    without_partitions = [it.name for it in context.clusters if not it.snapshot.profile.has_partitions]
    left_out = without_partitions if by in _ONLY_WITH_PARTITIONS else []
    nodes = [node for cluster in context.clusters if cluster.name not in left_out for node in cluster.snapshot.nodes]
    partitions = _nodes_by_partition(context) if by == "partition" and not narrowing else {}
    held = _gpus_held(nodes, by, narrowing)
    groups = [_group(name, held.get(name, {}), context.config.prices) for name in {*held, *partitions}]
    groups.sort(key=lambda group: (-group.gpus, -group.slices, group.name))
    return Top(by, groups, left_out, narrowing, partitions)


def _name(group: GroupRow) -> str:
    return tr(_UNKNOWN) if group.name == _UNKNOWN else group.name


def _nodes_by_partition(context: Context) -> dict[str, list[Node]]:
    partitions: dict[str, list[Node]] = defaultdict(list)
    for cluster in context.clusters:
        for name, nodes in cluster.names.by_partition.items():
            partitions[name] += nodes
    return partitions


def _gpus_held(nodes: list[Node], by: str, narrowing: Narrowing) -> dict[str, dict[tuple[Kind, str], int]]:
    """The number held, by group and then by kind and model."""
    group_of, is_narrowed = _GROUPINGS[by], bool(narrowing)
    held: dict[str, dict[tuple[Kind, str], int]] = defaultdict(lambda: defaultdict(int))
    for node in nodes:
        for holder in node.holders:
            if not is_narrowed or narrowing.takes_holder(node, holder):
                pool = node.pool(holder.resource)
                held[group_of(node, holder) or _UNKNOWN][pool.kind, pool.label] += holder.gpus
    return held


def _group(name: str, held: Mapping[tuple[Kind, str], int], prices: Prices) -> GroupRow:
    by_kind: Counter[Kind] = Counter()
    for (kind, _), number in held.items():
        by_kind[kind] += number
    cost = cost_of(prices, [(model, number) for (_, model), number in held.items()])
    return GroupRow(name, by_kind["whole"], by_kind["mig"], by_kind["shared"], CostRow.of(cost))


def _grouping_and_model(query: Query, context: Context) -> tuple[str, list[str]]:
    model_words = [word for word in query.words if find_model(context.clusters, word.lower())]
    others = [word for word in query.words if word not in model_words]
    return _grouping(" ".join(others) or "team"), model_words


def _canonical(query: Query, context: Context) -> Query:
    by, model_words = _grouping_and_model(query, context)
    return plainly(query.but(words=(by, *model_words)), context)


def _grouping(typed: str) -> str:
    singular = typed.lower().removesuffix("s")
    by = _SYNONYMS.get(typed.lower()) or _SYNONYMS.get(singular, singular)
    if by not in _GROUPINGS:
        hint = did_you_mean(singular, _GROUPINGS) or " " + tr("Try {choices}.", choices=", ".join(_GROUPINGS))
        raise InputError(tr("I can't group by “{word}”.", word=clip(singular, 40)) + hint)
    return by


def _without_by(query: Query) -> Query:
    return query.but(words=tuple(word for word in query.words if word.lower() != "by"))


QUESTION = Question(
    verb="top",
    answer=answer,
    options=NARROWING_OPTIONS,
    takes="words",
    most_words=3,
    flags=("-o csv",),
    canonical=_canonical,
    read_words=_without_by,
    # Translators: these are words to type.
    examples={"top user": mark("by team, user, job, group, model or partition")},
)
