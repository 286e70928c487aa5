"""Where GPU time went, summed by the hour."""

import math
from collections.abc import Sequence

from bot.model.records import OBSERVED, GpuTime, Grouping, Sample
from bot.model.units import HOUR
from bot.store.sql import Sql
from bot.store.tables import Write, executing


def add(cluster: str, start: float, end: float, sample: Sample) -> Write:
    """Record that the sample held from start to end."""
    rows = [
        (hour, cluster, *key, gpus * (min(end, hour + HOUR) - max(start, hour)))
        for hour in range(int(start // HOUR) * HOUR, math.ceil(end), HOUR)
        for key, gpus in {**sample, (OBSERVED, "", ""): 1}.items()
    ]
    return executing(
        """INSERT INTO gpu_time VALUES (?, ?, ?, ?, ?, ?)
        ON CONFLICT (hour, cluster, category, model, team)
        DO UPDATE SET seconds = gpu_time.seconds + excluded.seconds""",
        rows,
    )


def prune(before: float) -> Write:
    return executing("DELETE FROM gpu_time WHERE hour < ?", [(before,)])


def seconds(
    database: Sql, by: Grouping, clusters: Sequence[str], start: float, end: float, team: str | None = None
) -> list[GpuTime]:
    """GPU time, summed over the hours that begin in the period."""
    if not clusters:
        return []
    model = "''" if by == "hour" else "model"
    rows = database.execute(
        f"""SELECT cluster, {by}, {model}, category, SUM(seconds) FROM gpu_time
        WHERE hour >= ? AND hour < ? AND cluster IN ({", ".join("?" * len(clusters))})
        AND (team = COALESCE(?, team) OR category = ?)
        GROUP BY 1, 2, 3, 4""",
        (start, end, *clusters, team, OBSERVED),
    )
    return [GpuTime(*row) for row in rows]
