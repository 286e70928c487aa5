"""Used, limit and headroom, for the limits that bind."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from bot.analysis.access import admitted
from bot.analysis.cluster import ClusterView
from bot.analysis.limits import Traits, amount, binding, identities
from bot.answers.document import Answer, Note, Table
from bot.answers.question import Question
from bot.errors import InputError
from bot.model import Quota, Request
from bot.wording import bar, clip, count, did_you_mean, listing


class Row(NamedTuple):
    view: ClusterView
    quota: Quota
    owner: str
    used: int
    binds: bool = True  # on a job with no special queue, class or QOS

    @property
    def headroom(self) -> int:
        return max(0, self.quota.limit - self.used)


def answer(question: Question) -> Answer:
    command = question.command
    name = next(iter(command.words), None) or command.option("ns") or command.option("user")
    rows = _named(question, name) if name else [row for view in question.views for row in _all(view)]
    rows.sort(
        key=lambda row: (
            not row.quota.counts_gpus,
            not row.binds,
            _gpu_name(row.quota.resource) != "GPUs",
            row.headroom,
        )
    )
    gpu_rows = [row for row in rows if row.quota.counts_gpus]
    if not gpu_rows:
        headline = f"No GPU quota applies to {name}." if name else "I see no GPU quotas."
    elif name:
        row = gpu_rows[0]
        condition = "" if row.binds else f", for jobs with {_conditions(row.quota)}"
        what = _gpu_name(row.quota.resource)
        room = count(row.headroom, "more GPU") if what == "GPUs" else f"{row.headroom:,} more of {what}"
        headline = f"{name} has room for {room} under {row.quota.name}{condition}."
    else:
        used_up = sum(not row.headroom for row in gpu_rows)
        headline = f"{count(len(gpu_rows), 'GPU quota')}, {used_up} of them used up."
    notes = list(dict.fromkeys(f"{row.quota.name}: {row.quota.note}" for row in rows if row.quota.note))
    return Answer(
        headline,
        [table(rows), Note(f"{listing(notes)}.") if notes else None],
        data=lambda: {"quotas": [_data(row) for row in rows]},
    )


def table(rows: list[Row], title: str = "") -> Table[Row]:
    def cells(row: Row) -> list[str]:
        quota = row.quota
        figures = [amount(quota, value).split(" ") for value in (row.used, quota.limit, row.headroom)]
        unit = " ".join(figures[1][1:]) if not quota.counts_gpus else _gpu_name(quota.resource)
        use = f"{figures[1][0]} per {quota.per}" if quota.per in ("job", "node") else f"{figures[0][0]}/{figures[1][0]}"
        conditions = f" ({text})" if (text := _conditions(quota)) and not text.startswith("qos=") else ""
        limit = f"{quota.name}{conditions}"
        return [row.owner, bar(row.used, quota.limit, 5), f"{use} {unit}", figures[2][0], limit]

    return Table(rows, cells, ["for", "", "used", "left", "limit"], title)


def _gpu_name(resource: str) -> str:
    name = resource.rpartition("/")[2].rpartition(":")[2]
    return "GPUs" if name in ("gpu", "gpu.nvidia.com") else name


def _conditions(quota: Quota) -> str:
    return clip(", ".join(str(rule) for rule in quota.scope if rule.key not in ("team", "user")), 60)


def _owners(quota: Quota, trait: str) -> tuple[str, ...]:
    return next((rule.values for rule in quota.scope if rule.key == trait), ())


def _all(view: ClusterView) -> Iterator[Row]:
    for quota in view.snapshot.quotas:
        if quota.counts_gpus:
            owner = listing(_owners(quota, "user") or _owners(quota, "team"), 1) or "anyone"
            users = {name: used for name, used in quota.used.items() if used} or {"": 0}
            yield from (Row(view, quota, name or owner, used) for name, used in users.items())


def rows_for(view: ClusterView, request: Request) -> list[Row]:
    """The limits on a user or a team, with those that bind only their special jobs marked."""
    snapshot, owner = view.snapshot, request.user or request.team or ""
    options = identities(request, snapshot)
    doors = [snapshot.partition(name) for name in {p: 0 for node in snapshot.nodes for p in node.partitions or ()}]

    def ways_in(choices: list[Traits]) -> list[Traits]:
        return list(filter(None, (admitted(door, choices) for door in doors))) if doors else choices[:1]

    # A limit binds every ordinary job only if it stands behind every door.
    ordinary = [binding(snapshot.quotas, traits) for traits in ways_in(options)]
    rows: dict[tuple[str, str, str], Row] = {}
    for traits in (way for option in options for way in ways_in([option])):
        scoped = [quota for quota in snapshot.quotas if traits.get("team") in _owners(quota, "team") and not doors]
        for quota in (*binding(snapshot.quotas, traits), *scoped):
            binds = all(any(other.name == quota.name for other in group) for group in ordinary)
            if (binds or quota.counts_gpus) and (quota.per != "user" or request.user):
                row = Row(view, quota, owner, quota.used_by(traits), binds)
                rows.setdefault((quota.name, quota.resource, quota.per), row)
    return list(rows.values())


def _is_called(quota: Quota, name: str) -> bool:
    return name.lower() in (quota.name.lower(), re.split("[ /]", quota.name.lower())[-1])


def _named(question: Question, name: str) -> list[Row]:
    rows: list[Row] = []
    known: set[str] = set()
    certain = True
    for view in question.views:
        snapshot = view.snapshot
        teams = view.teams
        users = {*snapshot.users, *(user for quota in snapshot.quotas if quota.per == "user" for user in quota.used)}
        if user := next((user for user in users if user.lower() == name.lower()), None):
            rows += rows_for(view, Request(user=user))
        elif team := next((team for team in teams if team.lower() == name.lower()), None):
            rows += rows_for(view, Request(team=team))
        else:
            rows += [row for row in _all(view) if _is_called(row.quota, name)]
        known |= teams | users
        certain &= snapshot.teams is not None
    unknown = not rows and name.lower() not in {choice.lower() for choice in known}
    if unknown and ((hint := did_you_mean(name, known)) or certain):
        raise InputError(f"I know no team, user or quota called {clip(name, 80)}.{hint}")
    return rows


def _data(row: Row) -> dict[str, Any]:
    quota = row.quota
    return {"cluster": row.view.name, "name": quota.name, "owner": row.owner, "resource": quota.resource} | {
        "per": quota.per or None,
        "limit": quota.limit,
        "used": row.used,
        "headroom": row.headroom,
        "binds": row.binds,
    }
