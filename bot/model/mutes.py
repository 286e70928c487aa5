"""Mutes, and which of them silences what. They are stored as JSON: a new field needs a default, or a migration."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Self

from msgspec import Struct, structs

from bot.model import hostlist
from bot.model.incidents import Incident, NoticeKind
from bot.model.node_names import is_pattern, name_test
from bot.model.text import clip


class Mute(Struct, frozen=True):
    pattern: str  # a name, or a pattern; with `names`, only what to call them
    until: float
    by: str
    cluster: str
    reason: str = ""
    snooze: bool = False  # an owner's "still need them", which covers only idle notices
    names: tuple[str, ...] = ()  # where it is for several at once
    message: str | None = None  # the name of the post that tells of it, if one should
    kinds: tuple[NoticeKind, ...] = ()  # of the notices that it is about, whose channels get that post

    @property
    def key(self) -> str:
        kind = "snooze " if self.snooze else ""
        what = hashlib.sha256(repr(self.names).encode()).hexdigest()[:16] if self.names else self.pattern.lower()
        return f"{self.cluster} {kind}{what}"

    @property
    def is_pattern(self) -> bool:
        return not self.names and is_pattern(self.pattern)

    @property
    def exact_names(self) -> tuple[str, ...]:
        return self.names or (self.pattern,)

    def for_names(self, names: Sequence[str]) -> Self:
        if len(names) == 1:
            return structs.replace(self, pattern=names[0], names=())
        return structs.replace(self, pattern=clip(hostlist.collapse(names), 80), names=tuple(sorted(names)))

    def to_be_told(self) -> Self:
        """The name is kept, so that what remains of it after an `unmute` is not told again."""
        name = hashlib.sha256(repr((self.key, self.by, self.until)).encode()).hexdigest()[:16]
        return structs.replace(self, message=f"mute-{name}")


class MuteIndex:
    """So that thousands of incidents are not each held against every mute."""

    def __init__(self, mutes: Iterable[Mute]) -> None:
        self._patterns: list[Mute] = []
        self._by_exact_name: dict[str, list[Mute]] = defaultdict(list)
        self._known: dict[str, list[Mute]] = {}
        for mute in mutes:
            if mute.is_pattern:
                self._patterns.append(mute)
            for name in mute.exact_names:
                self._by_exact_name[name.lower()].append(mute)

    def on_name(self, name: str, cluster: str) -> list[Mute]:
        if name not in self._known:
            by_pattern = [mute for mute in self._patterns if name_test(mute.pattern)(name)]
            self._known[name] = [*self._by_exact_name.get(name.lower(), ()), *by_pattern]
        return [mute for mute in self._known[name] if mute.cluster == cluster]

    def on(self, incident: Incident) -> Mute | None:
        """The one that lasts longest."""
        condition = incident.condition
        mutes = [
            mute for name in (condition.subject, *condition.nodes) for mute in self.on_name(name, incident.cluster)
        ]
        covering = [mute for mute in mutes if condition.kind == "idle" or not mute.snooze]
        return max(covering, key=lambda mute: mute.until, default=None)


def in_force(mutes: Iterable[Mute], now: float) -> MuteIndex:
    return _index_of(tuple(mute for mute in mutes if mute.until > now))


@lru_cache(maxsize=1)
def _index_of(mutes: tuple[Mute, ...]) -> MuteIndex:
    """Kept from round to round, with all that it has worked out."""
    return MuteIndex(mutes)
