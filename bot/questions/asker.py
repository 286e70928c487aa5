"""Who is asking, and what they may see."""

from dataclasses import dataclass
from datetime import tzinfo
from typing import Literal


@dataclass(frozen=True)
class Asker:
    clusters: frozenset[str] = frozenset()  # that they may see: none, unless someone says so
    member: str | None = None  # None in the terminal
    channel: str | None = None
    users: tuple[str, ...] = ()  # their names on the clusters
    teams: tuple[str, ...] = ()
    zone: tzinfo | None = None  # where their days begin; None is this process's own
    lookup_failed: bool = False  # so `users` may be missing their name
    # Whose termination messages, which may hold secrets: their own in private, and any with their own credentials.
    sees_last_words: Literal["none", "own", "any"] = "none"

    def without_names(self) -> "Asker":
        return Asker(self.clusters, self.member, self.channel, zone=self.zone)
