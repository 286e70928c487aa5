"""Where GPU time goes: a sample of the present, and a report from the stored samples."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from bot.analysis.cluster import ClusterView
from bot.store.history import OBSERVED, History, Sample
from bot.wording import HOUR

CATEGORIES = ("used", "idle", "free", "stranded", "out")
MOST_TEAMS = 30  # in one sample, which bounds the size of the state file
OTHER_TEAMS = "(others)"

Hours = dict[str, float]  # by category


def sample_of(view: ClusterView) -> Sample:
    """Whole cards only: slices and shares are not GPUs, and would not add up with them."""
    held: Counter[tuple[str, str]] = Counter()
    for node in view.snapshot.nodes:
        for holder in node.holders if node.state != "down" else ():
            if (pool := node.pool(holder.resource)).kind == "whole":
                held[pool.label, holder.team] += holder.gpus
    idle: Counter[tuple[str, str]] = Counter()
    for finding in view.findings if view.has_telemetry else ():
        if finding.verdict == "idle" and (pool := finding.node.pool(finding.holder.resource)).kind == "whole":
            idle[pool.label, finding.holder.team] += finding.gpus
    teams: Counter[str] = Counter()
    for (_, team), gpus in held.items():
        teams[team] += gpus
    named = dict(teams.most_common(MOST_TEAMS))

    sample: Counter[tuple[str, str, str]] = Counter()
    explained: Counter[str] = Counter()
    for (model, team), gpus in held.items():
        owner = team if team in named else OTHER_TEAMS
        sample["used", model, owner] += gpus - idle[model, team]
        sample["idle", model, owner] += idle[model, team]
        explained[model] += gpus
    on_down_nodes: Counter[str] = Counter()
    for pool in (pool for node in view.snapshot.nodes if node.state == "down" for pool in node.pools):
        on_down_nodes[pool.label] += pool.held
    for row in (row for row in view.tally if row.kind == "whole"):
        sample["used", row.label, OTHER_TEAMS] += row.held - explained[row.label] - on_down_nodes[row.label]
        sample["free", row.label, ""] = row.free - row.stranded
        sample["stranded", row.label, ""] = row.stranded
        sample["out", row.label, ""] = row.unavailable + on_down_nodes[row.label]
    return +sample


@dataclass(frozen=True)
class Report:
    start: float
    end: float
    observed: float  # the fraction of the period, over all clusters
    by_model: dict[str, Hours]
    by_team: dict[str, Hours]
    # The mean number of GPUs in each category, for each hour in which every cluster was observed.
    by_hour: dict[int, Hours]

    @property
    def total(self) -> Hours:
        return {name: sum(hours[name] for hours in self.by_model.values()) for name in CATEGORIES}

    def freest_times(self, span: int = 4) -> list[tuple[str, float]]:
        """Stretches of the week in local time, with the GPUs that are free on average, most first."""
        stretches = defaultdict(list)
        for hour, gpus in self.by_hour.items():
            moment = datetime.fromtimestamp(hour)
            first = moment.hour // span * span
            stretches[f"{moment:%a} {first:02}:00–{first + span:02}:00"].append(gpus["free"])
        means = [(name, sum(free) / len(free)) for name, free in stretches.items() if len(free) >= span / 2]
        return sorted(means, key=lambda item: -item[1])


def report_of(history: History, clusters: Sequence[str], end: float, period: float) -> Report:
    start = (end - period) // HOUR * HOUR

    def hours_by(rows: list[tuple[str, str | int, str, float]]) -> dict[str, Hours]:
        groups: dict[str, Hours] = defaultdict(lambda: dict.fromkeys(CATEGORIES, 0))
        for _, group, category, seconds in rows:
            if group:
                groups[str(group)][category] += seconds / HOUR
        return dict(sorted(groups.items(), key=lambda item: -sum(item[1].values())))

    hourly = history.seconds("hour", clusters, start, end)
    observed = {(cluster, hour): seconds for cluster, hour, category, seconds in hourly if category == OBSERVED}
    seen = {cluster for cluster, _ in observed}
    by_hour: dict[int, Hours] = defaultdict(lambda: dict.fromkeys(CATEGORIES, 0))
    for cluster, hour, category, seconds in hourly:
        if category != OBSERVED and all((other, hour) in observed for other in seen):
            by_hour[int(hour)][category] += seconds / observed[cluster, hour]
    return Report(
        start=start,
        end=end,
        observed=sum(observed.values()) / ((end - start) * max(1, len(clusters))),
        by_model=hours_by(history.seconds("model", clusters, start, end)),
        by_team=hours_by(history.seconds("team", clusters, start, end)),
        by_hour=dict(by_hour),
    )
