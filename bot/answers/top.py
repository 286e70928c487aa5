"""Held GPUs, grouped."""

from collections import Counter, defaultdict
from collections.abc import Callable

from bot.answers.document import Answer, Table
from bot.answers.question import Question
from bot.errors import InputError
from bot.model import Holder, Node
from bot.wording import bar, clip, count, did_you_mean

_GROUPINGS: dict[str, Callable[[Node, Holder], str | None]] = {
    "team": lambda node, holder: holder.team,
    "user": lambda node, holder: holder.user,
    "group": lambda node, holder: holder.group,
    "model": lambda node, holder: node.pool(holder.resource).label,
    "partition": lambda node, holder: holder.partition,
}
_SYNONYMS = {"namespace": "team", "account": "team", "n": "team"}  # "ns", less its plural


def answer(question: Question) -> Answer:
    asked = (question.command.words or ("team",))[0].lower().removesuffix("s")
    by = _SYNONYMS.get(asked, asked)
    if by not in _GROUPINGS:
        hint = did_you_mean(asked, _GROUPINGS) or f" Try {', '.join(_GROUPINGS)}."
        raise InputError(f"I can't group by “{clip(asked, 40)}”.{hint}")
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for view, node in question.nodes:
        if by in ("group", "partition") and not view.partitions:
            continue
        for holder in node.holders:
            groups[_GROUPINGS[by](node, holder) or "(unknown)"][node.pool(holder.resource).unit] += holder.gpus
        for partition in node.partitions or () if by == "partition" else ():
            groups[partition].update(nodes=1, cards=node.cards)
    names = sorted(groups, key=lambda name: (-groups[name]["GPU"], -groups[name]["slice"], name))
    most = groups[names[0]]["GPU"] if names else 0

    def cells(name: str) -> list[str]:
        held = groups[name]
        extras = [f"+ {count(held[unit], unit)}" for unit in ("slice", "share") if held[unit]]
        size = [f"of {held['cards']:,} on {count(held['nodes'], 'node')}"] if held["nodes"] else []
        return [name, bar(held["GPU"], most), f"{held['GPU']:,}", " ".join([*size, *extras])]

    total = sum(held["GPU"] for held in groups.values())
    scheduled = any(view.partitions for view in question.views)
    others = [other for other in _GROUPINGS if other != by and (scheduled or other not in ("group", "partition"))]
    return Answer(
        f"I see {count(total, 'GPU')} held, by {by}." if question.usage_known else "I can't see who holds the GPUs.",
        [Table(names, cells, [by, "", "GPUs", ""])],
        [question.action(f"By {other}", f"top {other}") for other in others],
        data=lambda: {
            "by": by,
            "groups": [
                {
                    "name": name,
                    "gpus": groups[name]["GPU"],
                    "slices": groups[name]["slice"],
                    "shares": groups[name]["share"],
                }
                for name in names
            ],
        },
    )
