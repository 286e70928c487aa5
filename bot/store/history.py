"""Where GPU time went, summed by the hour. An hour is cut in two where some time zone's day begins in it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from bot.model.records import OBSERVED, GpuTime, Grouping, Sample, by_largest_teams
from bot.model.units import DAY, HOUR
from bot.store import person_time
from bot.store.sql import Sql
from bot.store.tables import Transaction, Write

_SMALLER_TEAMS = "(smaller teams)"  # their sum. Each one's own time is in `person_time`, which takes less room
_ZONES_OFF_THE_HOUR = (-9.5, -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 8.75, 9.5, 10.5, 12.75, 13.75)  # hours east of UTC
_CUTS = sorted({*range(0, DAY + 1, HOUR), *(int(-east * HOUR) % DAY for east in _ZONES_OFF_THE_HOUR)})


def add(cluster: str, start: float, end: float, sample: Sample) -> Write:
    """Record that the sample held from start to end."""

    def write(transaction: Transaction) -> None:
        by_team = {**by_largest_teams(sample, _SMALLER_TEAMS), (OBSERVED, "", ""): 1}
        transaction.database.executemany(
            """INSERT INTO gpu_time VALUES (?, ?, ?, ?, ?, ?)
            ON CONFLICT (hour, cluster, category, model, team)
            DO UPDATE SET seconds = gpu_time.seconds + excluded.seconds""",
            [(at, cluster, *key, gpus * length) for at, length in _pieces(start, end) for key, gpus in by_team.items()],
        )
        packed: Counter[tuple[str, ...]] = Counter()
        for key, gpus in sample.items():
            if any(key[3:]):  # it names a user
                packed[key] += gpus
            if key[:3] not in by_team:
                packed[*key[:3], person_time.WHOLE_TEAM] += gpus
        person_time.add(transaction.database, cluster, start, end, packed)

    return write


def _pieces(start: float, end: float) -> Iterator[tuple[int, float]]:
    """When each row begins, and how much of the period falls in it."""
    for day in range(int(start // DAY) * DAY, math.ceil(end), DAY):
        for cut, next_cut in pairwise(_CUTS):
            length = min(end, day + next_cut) - max(start, day + cut)
            if length > 0:
                yield day + cut, length


def prune(before: float) -> Write:
    def write(transaction: Transaction) -> None:
        midnight = before // DAY * DAY  # so that both tables begin together
        transaction.database.execute("DELETE FROM gpu_time WHERE hour < ?", (midnight,))
        transaction.database.execute("DELETE FROM person_time WHERE day < ?", (midnight,))

    return write


def seconds(
    database: Sql,
    by: Grouping,
    clusters: Sequence[str],
    start: float,
    end: float,
    team: str | None = None,
    user: str | None = None,
) -> list[GpuTime]:
    """Of the rows that begin in the period. A group may come twice. By person, it lacks how long we watched."""
    if not clusters:
        return []
    if user or by == "user":
        return person_time.seconds(database, by, clusters, start, end, team, user)
    group = f"hour / {HOUR} * {HOUR}" if by == "hour" else by
    rows = database.execute(
        f"""SELECT cluster, {group}, model, category, SUM(seconds) FROM gpu_time
        WHERE hour >= ? AND hour < ? AND cluster IN ({", ".join("?" * len(clusters))})
        AND (team = COALESCE(?, team) OR category = ?)
        GROUP BY 1, 2, 3, 4""",
        (start, end, *clusters, team, OBSERVED),
    )
    times = [GpuTime(*row) for row in rows]
    if not team and by != "team":
        return times
    while_smaller = person_time.seconds(database, by, clusters, start, end, team, person_time.WHOLE_TEAM)
    return [time for time in times if time.group != _SMALLER_TEAMS] + while_smaller
