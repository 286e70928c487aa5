"""GPU time by person. A row is a whole UTC day, with its quarter hours packed, or 500 people would fill the file."""

import math
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

from bot.model.records import GpuTime, Grouping, Sample
from bot.model.units import DAY, HOUR
from bot.store.sql import Sql

WHOLE_TEAM = ""  # in place of a person: a team's time while it was too small for hourly rows of its own
_QUARTER = HOUR // 4  # every time zone's midnight falls on one
_QUARTERS = struct.Struct(f"<{DAY // _QUARTER}f")  # the GPU-seconds in each


def add(database: Sql, cluster: str, start: float, end: float, sample: Sample) -> None:
    if not sample:
        return
    for day in range(int(start // DAY) * DAY, math.ceil(end), DAY):
        stored = database.execute(
            "SELECT category, model, team, person, quarters FROM person_time WHERE day = ? AND cluster = ?",
            (day, cluster),
        )
        so_far = {tuple(key): packed for *key, packed in stored}
        overlaps = [min(end, at + _QUARTER) - max(start, at) for at in _starts_in(day)]
        touched = [(place, overlap) for place, overlap in enumerate(overlaps) if overlap > 0]
        rows = []
        for key, gpus in sample.items():
            quarters = _unpacked(so_far[key]) if key in so_far else [0.0] * len(overlaps)
            for place, overlap in touched:
                quarters[place] += gpus * overlap
            rows.append((day, cluster, *key, sum(quarters), zlib.compress(_QUARTERS.pack(*quarters))))
        database.executemany(
            """INSERT INTO person_time VALUES (?, ?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT (day, cluster, category, model, team, person)
            DO UPDATE SET seconds = excluded.seconds, quarters = excluded.quarters""",
            rows,
        )


def seconds(
    database: Sql, by: Grouping, clusters: Sequence[str], start: float, end: float, team: str | None, user: str | None
) -> list[GpuTime]:
    """Summed over the quarter hours that begin in the period."""
    wanted = f"""day > ? AND day < ? AND cluster IN ({", ".join("?" * len(clusters))})
        AND team = COALESCE(?, team) AND {"person != ?" if user is None else "person = ?"}"""
    values = [start - DAY, end, *clusters, team, WHOLE_TEAM if user is None else user]
    column = {"hour": "day", "model": "model", "team": "team", "user": "person"}[by]
    sums: dict[tuple[str, str | int, str, str], float] = defaultdict(float)

    if by != "hour":  # the database sums the whole days, which leaves at most two to unpack
        values += [start, end - DAY]
        of_whole_days = f"""SELECT cluster, {column}, model, category, SUM(seconds) FROM person_time
            WHERE {wanted} AND day BETWEEN ? AND ? GROUP BY 1, 2, 3, 4"""
        for cluster, group, model, category, amount in database.execute(of_whole_days, values):
            sums[cluster, group, model, category] = amount
        wanted += " AND day NOT BETWEEN ? AND ?"

    of_the_rest = f"SELECT cluster, {column}, model, category, day, quarters FROM person_time WHERE {wanted}"
    for cluster, group, model, category, day, packed in database.execute(of_the_rest, values):
        for at, amount in _within(start, end, day, packed):
            sums[cluster, at // HOUR * HOUR if by == "hour" else group, model, category] += amount
    return [GpuTime(*key, amount) for key, amount in sums.items()]


def _within(start: float, end: float, day: int, packed: bytes) -> Iterator[tuple[int, float]]:
    quarters = zip(_starts_in(day), _unpacked(packed), strict=True)
    return ((at, amount) for at, amount in quarters if amount and start <= at < end)


def _starts_in(day: int) -> range:
    return range(day, day + DAY, _QUARTER)


def _unpacked(packed: bytes) -> list[float]:
    return list(_QUARTERS.unpack(zlib.decompress(packed)))
