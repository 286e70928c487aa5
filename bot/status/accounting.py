"""Where GPU time goes: a sample of the present, a report from the stored samples, and what the hours cost."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from statistics import fmean
from typing import NamedTuple

from bot.config import Prices
from bot.model.hardware import MIG_PROFILE, is_model
from bot.model.money import Cost
from bot.model.pace import give_way
from bot.model.records import OBSERVED, OTHER_TEAMS, GpuTime, Grouping, ReadGpuTime, Sample
from bot.model.units import HOUR
from bot.status.idleness import Finding
from bot.status.node_status import NodeStatus

CATEGORIES = ("used", "idle", "free", "stranded", "reserved", "out")
UNATTRIBUTED = "(unattributed)"  # hours from before people were recorded, and of jobs that name nobody
HELD = ("used", "idle")
STRETCH_HOURS = 4

Hours = dict[str, float]  # by category


def sample_of(nodes: Iterable[NodeStatus], idle_findings: Sequence[Finding]) -> Sample:
    """Whole cards only: slices and shares would not add up with them."""
    sample: Counter[tuple[str, ...]] = Counter()
    held: Counter[tuple[str, str, str]] = Counter()  # by model, team and user
    for status in nodes:
        give_way()
        for counts in status.pools:
            if counts.pool.kind != "whole":
                continue
            model = counts.pool.label
            sample["free", model, ""] += counts.free
            sample["stranded", model, ""] += counts.stranded
            sample["reserved", model, ""] += counts.reserved
            sample["out", model, ""] += counts.out
            if not counts.busy:
                continue
            holders = [holder for holder in status.node.holders if holder.resource == counts.pool.resource]
            for holder in holders:
                held[model, holder.team, holder.user or ""] += holder.gpus
            sample["used", model, OTHER_TEAMS] += counts.busy - sum(holder.gpus for holder in holders)  # hidden jobs

    idle: Counter[tuple[str, str, str]] = Counter()
    for finding in idle_findings:
        if finding.pool.kind == "whole":
            idle[finding.pool.label, finding.holder.team, finding.holder.user or ""] += finding.gpus
    for (model, team, user), gpus in held.items():
        sample["used", model, team, user] += gpus - idle[model, team, user]
        sample["idle", model, team, user] += idle[model, team, user]
    return {key: gpus for key, gpus in sample.items() if gpus > 0}


class Stretch(NamedTuple):
    """STRETCH_HOURS of the week, in local time."""

    weekday: int  # Monday is 0
    first_hour: int
    mean_free: float


@dataclass(frozen=True)
class Report:
    start: float
    end: float
    observed: float  # the fraction of the period, over all clusters
    by_model: dict[str, Hours]
    by_team: dict[str, Hours]
    by_team_and_model: dict[str, dict[str, Hours]]
    by_user: dict[str, Hours]
    by_user_and_model: dict[str, dict[str, Hours]]
    unattributed: float  # held hours. In one user's report, those that may or may not be theirs
    # The mean number of GPUs in each category, for each hour in which every cluster was observed.
    by_hour: dict[int, Hours]

    @property
    def total(self) -> Hours:
        return {name: sum(hours[name] for hours in self.by_model.values()) for name in CATEGORIES}

    @property
    def categories(self) -> tuple[str, ...]:
        """Those worth showing. Most sites reserve nothing, and a phone has no room for an empty column."""
        return tuple(name for name in CATEGORIES if name != "reserved" or self.total[name])

    def mean_gpus(self, category: str) -> float:
        """The mean is over the time that was observed."""
        return self.total[category] * HOUR / ((self.end - self.start) * self.observed)

    def freest_stretches(self, zone: tzinfo | None) -> list[Stretch]:
        """The most free come first. Only those count that were observed for half their hours or more."""
        free_by_stretch = defaultdict(list)
        for hour, gpus in self.by_hour.items():
            moment = datetime.fromtimestamp(hour, zone)
            free_by_stretch[moment.weekday(), moment.hour // STRETCH_HOURS * STRETCH_HOURS].append(gpus["free"])
        stretches = [
            Stretch(weekday, first_hour, fmean(free))
            for (weekday, first_hour), free in free_by_stretch.items()
            if len(free) >= STRETCH_HOURS / 2
        ]
        return sorted(stretches, key=lambda stretch: -stretch.mean_free)


def report_of(
    gpu_time: ReadGpuTime,
    clusters: Sequence[str],
    start: float,
    end: float,
    team: str | None = None,
    user: str | None = None,
    model: str | None = None,
) -> Report:
    def read(by: Grouping, whose: str | None = None) -> list[GpuTime]:
        rows = gpu_time(by, clusters, start, end, team, whose)
        if not model:
            return rows
        fitting = {label for label in {row.model for row in rows} if is_model(label, model)}
        return [row for row in rows if row.model in fitting or row.category == OBSERVED]

    hourly, team_rows, user_rows = read("hour"), read("team"), read("user")
    watched = [row for row in hourly if row.category == OBSERVED]
    nameless = unattributed(team_rows, user_rows)
    if user:
        hourly, team_rows = read("hour", user), read("team", user)
    user_rows = [row for row in user_rows if row.group == user] if user else user_rows + nameless
    return Report(
        start=start,
        end=end,
        observed=observed_share(watched, clusters, end - start),
        by_model=_hours_by_model(team_rows),
        by_team=_hours_by_group(team_rows),
        by_team_and_model=_hours_by_group_and_model(team_rows),
        by_user=_hours_by_group(user_rows),
        by_user_and_model=_hours_by_group_and_model(user_rows),
        unattributed=held_hours(nameless),
        by_hour=_mean_gpus_by_hour(hourly, watched),
    )


def held_hours(rows: Iterable[GpuTime]) -> float:
    return sum(row.seconds for row in rows if row.category in HELD) / HOUR


def observed_share(rows: Iterable[GpuTime], clusters: Sequence[str], period: float) -> float:
    watched = sum(row.seconds for row in rows if row.category == OBSERVED)
    return min(1, watched / (period * len(clusters))) if watched else 0


def unattributed(all_rows: Iterable[GpuTime], user_rows: Iterable[GpuTime]) -> list[GpuTime]:
    """The held time that is left once everyone's own is taken away."""
    left: dict[tuple[str, str, str], float] = defaultdict(float)
    for row in all_rows:
        if row.category in HELD:
            left[row.cluster, row.model, row.category] += row.seconds
    rounding = {key: 1 + seconds * 1e-5 for key, seconds in left.items()}  # people's time is stored less exactly
    for row in user_rows:
        left[row.cluster, row.model, row.category] -= row.seconds
    return [
        GpuTime(cluster, UNATTRIBUTED, model, category, seconds)
        for (cluster, model, category), seconds in left.items()
        if seconds > rounding.get((cluster, model, category), 0)
    ]


def _mean_gpus_by_hour(hourly: Iterable[GpuTime], watched: Iterable[GpuTime]) -> dict[int, Hours]:
    observed = {(row.cluster, int(row.group)): row.seconds for row in watched}
    clusters = {cluster for cluster, _ in observed}
    by_hour = {hour: _no_hours() for _, hour in observed if all((it, hour) in observed for it in clusters)}
    for cluster, hour, _, category, seconds in hourly:
        if category != OBSERVED and hour in by_hour:
            by_hour[int(hour)][category] += seconds / observed[cluster, int(hour)]
    return by_hour


def _hours_by_model(rows: Iterable[GpuTime]) -> dict[str, Hours]:
    return _hours_by_group(row._replace(group=row.model) for row in rows if row.category != OBSERVED)


def _hours_by_group_and_model(rows: Iterable[GpuTime]) -> dict[str, dict[str, Hours]]:
    groups = defaultdict(list)
    for row in rows:
        groups[str(row.group)].append(row)
    return {name: _hours_by_model(its_rows) for name, its_rows in groups.items()}


def _no_hours() -> Hours:
    return dict.fromkeys(CATEGORIES, 0)


def _hours_by_group(rows: Iterable[GpuTime]) -> dict[str, Hours]:
    """The largest first, and then by name."""
    groups: dict[str, Hours] = defaultdict(_no_hours)
    for row in rows:
        if row.group:
            groups[str(row.group)][row.category] += row.seconds / HOUR
    return dict(sorted(groups.items(), key=lambda item: (-sum(item[1].values()), item[0])))


def price_of(prices: Prices, label: str) -> float | None:
    """By the most exact name that fits, unless two disagree. A card's price says nothing of a part of it."""
    is_a_part = _names_a_part(label)
    fitting = [name for name in prices.per_hour if is_model(label, name) and _names_a_part(name) == is_a_part]
    words = {name: len(re.findall(r"[^\W_]+", name)) for name in fitting}
    most_exact = {prices.per_hour[name] for name in fitting if words[name] == max(words.values())}
    return most_exact.pop() if len(most_exact) == 1 else None


def cost_of(prices: Prices, gpu_hours: Iterable[tuple[str, float]]) -> Cost | None:
    """What so many hours of each pool's label cost, at the operator's prices. None if none of them has a price."""
    amounts, unpriced = [], set()
    for label, hours in gpu_hours if prices.per_hour else ():
        price = price_of(prices, label)
        if price is not None:
            amounts.append(price * hours)
        elif hours:
            unpriced.add(label)
    return Cost(sum(amounts), prices.currency, tuple(sorted(unpriced))) if amounts else None


def _names_a_part(name: str) -> bool:
    return "shared" in name.lower() or bool(MIG_PROFILE.search(name.lower())) or "_nps" in name.lower()
