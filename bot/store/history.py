"""Where GPU time went, summed by the hour."""

import sqlite3
from collections.abc import Sequence

from bot.model.records import OBSERVED, GpuTime, Grouping, Sample
from bot.model.units import HOUR


class History:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def add(self, cluster: str, start: float, end: float, sample: Sample) -> None:
        """Record that the sample held from start to end."""
        rows = [
            (hour, cluster, *key, gpus * (min(end, hour + HOUR) - max(start, hour)))
            for hour in range(int(start // HOUR) * HOUR, int(end) + 1, HOUR)
            for key, gpus in {**sample, (OBSERVED, "", ""): 1}.items()
            if hour < end
        ]
        self._database.executemany(
            """INSERT INTO gpu_time VALUES (?, ?, ?, ?, ?, ?)
            ON CONFLICT (hour, cluster, category, model, team)
            DO UPDATE SET seconds = gpu_time.seconds + excluded.seconds""",
            rows,
        )

    def seconds(self, by: Grouping, clusters: Sequence[str], start: float, end: float) -> list[GpuTime]:
        """For the hours that begin in the period."""
        rows = self._database.execute(
            f"""SELECT cluster, {by}, category, SUM(seconds) FROM gpu_time
            WHERE hour >= ? AND hour < ? AND cluster IN ({", ".join("?" * len(clusters))})
            GROUP BY cluster, {by}, category""",
            (start, end, *clusters),
        )
        return [GpuTime(*row) for row in rows]

    def prune(self, before: float) -> None:
        self._database.execute("DELETE FROM gpu_time WHERE hour < ?", (before,))
