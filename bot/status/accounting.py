"""Where GPU time goes: a sample of the present, and a report from the stored samples."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import fmean
from typing import NamedTuple

from bot.model.records import OBSERVED, GpuTime, ReadGpuTime, Sample
from bot.model.units import HOUR
from bot.status.idleness import Finding
from bot.status.node_status import NodeStatus

CATEGORIES = ("used", "idle", "free", "stranded", "reserved", "out")
MOST_TEAMS = 30  # in one sample, which bounds the size of the state file
OTHER_TEAMS = "(others)"
STRETCH_HOURS = 4

Hours = dict[str, float]  # by category


def sample_of(nodes: Iterable[NodeStatus], findings: Sequence[Finding]) -> Sample:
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
    for finding in findings:
        if finding.level == "idle" and finding.pool.kind == "whole":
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
        """To show. Most sites reserve nothing, and a phone has no room for an empty column."""
        return tuple(name for name in CATEGORIES if name != "reserved" or self.total[name])

    def mean_gpus(self, category: str) -> float:
        """Over the time that was observed."""
        return self.total[category] * HOUR / ((self.end - self.start) * self.observed)

    def freest_stretches(self) -> list[Stretch]:
        """Most free first, of those that were observed for half their hours or more."""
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
