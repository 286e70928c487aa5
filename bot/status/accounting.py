"""Where GPU time goes: a sample of the present, a report from the stored samples, and what the hours cost."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import fmean
from typing import NamedTuple

from bot.config import Prices
from bot.model.hardware import MIG_PROFILE, is_model
from bot.model.money import Cost
from bot.model.records import OBSERVED, GpuTime, ReadGpuTime, Sample
from bot.model.units import HOUR
from bot.status.idleness import Finding
from bot.status.node_status import NodeStatus

CATEGORIES = ("used", "idle", "free", "stranded", "reserved", "out")
MOST_TEAMS = 30  # in one sample, which bounds the size of the state file
OTHER_TEAMS = "(others)"
STRETCH_HOURS = 4

Hours = dict[str, float]  # by category


def sample_of(nodes: Iterable[NodeStatus], idle_findings: Sequence[Finding]) -> Sample:
    """Whole cards only: slices and shares would not add up with them."""
    sample: Counter[tuple[str, str, str]] = Counter()
    held: Counter[tuple[str, str]] = Counter()  # by model and team
    for status in nodes:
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
                held[model, holder.team] += holder.gpus
            sample["used", model, OTHER_TEAMS] += counts.busy - sum(holder.gpus for holder in holders)  # hidden jobs

    idle: Counter[tuple[str, str]] = Counter()
    for finding in idle_findings:
        if finding.pool.kind == "whole":
            idle[finding.pool.label, finding.holder.team] += finding.gpus
    largest_teams = _largest_teams(held)
    for (model, team), gpus in held.items():
        owner = team if team in largest_teams else OTHER_TEAMS
        sample["used", model, owner] += gpus - idle[model, team]
        sample["idle", model, owner] += idle[model, team]
    return {key: gpus for key, gpus in sample.items() if gpus > 0}


def _largest_teams(held: Mapping[tuple[str, str], int]) -> set[str]:
    by_team: Counter[str] = Counter()
    for (_, team), gpus in held.items():
        by_team[team] += gpus
    return {team for team, _ in by_team.most_common(MOST_TEAMS)}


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

    def freest_stretches(self) -> list[Stretch]:
        """The most free come first. Only those count that were observed for half their hours or more."""
        free_by_stretch = defaultdict(list)
        for hour, gpus in self.by_hour.items():
            moment = datetime.fromtimestamp(hour)
            free_by_stretch[moment.weekday(), moment.hour // STRETCH_HOURS * STRETCH_HOURS].append(gpus["free"])
        stretches = [
            Stretch(weekday, first_hour, fmean(free))
            for (weekday, first_hour), free in free_by_stretch.items()
            if len(free) >= STRETCH_HOURS / 2
        ]
        return sorted(stretches, key=lambda stretch: -stretch.mean_free)


def report_of(
    gpu_time: ReadGpuTime, clusters: Sequence[str], end: float, period: float, team: str | None = None
) -> Report:
    start = (end - period) // HOUR * HOUR
    hourly = gpu_time("hour", clusters, start, end, team)
    observed = {(row.cluster, row.group): row.seconds for row in hourly if row.category == OBSERVED}
    clusters_seen = {cluster for cluster, _ in observed}
    by_hour: dict[int, Hours] = defaultdict(_no_hours)
    for cluster, hour, _, category, seconds in hourly:
        if category != OBSERVED and all((other, hour) in observed for other in clusters_seen):
            by_hour[int(hour)][category] += seconds / observed[cluster, hour]
    team_rows = defaultdict(list)
    for row in gpu_time("team", clusters, start, end, team):
        if row.group:
            team_rows[str(row.group)].append(row)
    return Report(
        start=start,
        end=end,
        observed=sum(observed.values()) / ((end - start) * max(1, len(clusters))),
        by_model=_hours_by_group(gpu_time("model", clusters, start, end, team)),
        by_team=_hours_by_group(row for rows in team_rows.values() for row in rows),
        by_team_and_model={
            name: _hours_by_group(row._replace(group=row.model) for row in rows) for name, rows in team_rows.items()
        },
        by_hour=dict(by_hour),
    )


def _no_hours() -> Hours:
    return dict.fromkeys(CATEGORIES, 0)


def _hours_by_group(rows: Iterable[GpuTime]) -> dict[str, Hours]:
    """The largest first."""
    groups: dict[str, Hours] = defaultdict(_no_hours)
    for row in rows:
        if row.group:
            groups[str(row.group)][row.category] += row.seconds / HOUR
    return dict(sorted(groups.items(), key=lambda item: -sum(item[1].values())))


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
