"""Who is asking, and what they may see."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Asker:
    clusters: frozenset[str] = frozenset()  # that they may see: none, unless someone says so
    member: str | None = None  # None in the terminal
    channel: str | None = None
    users: tuple[str, ...] = ()  # their names on the clusters
    teams: tuple[str, ...] = ()
    lookup_failed: bool = False  # so `users` may be missing their name
