"""The records in the state file. They are stored as JSON: a new field needs a default, or a migration."""

import fnmatch

from msgspec import Struct

from bot.config import NoticeKind


class Condition(Struct, frozen=True):
    """Something newsworthy that is true of a cluster right now."""

    kind: NoticeKind
    subject: str  # a node, a workload, a maintenance window or the cluster
    phase: str = ""  # a change of phase is news in the thread
    reason: str = ""
    since: float | None = None
    until: float | None = None
    gpus: str = ""
    nodes: tuple[str, ...] = ()
    work: tuple[str, ...] = ()
    owners: tuple[tuple[str | None, str, str], ...] = ()  # user, team and workload
    demand: str = ""  # who waits for such GPUs

    @property
    def state(self) -> str:
        return self.phase or {"lost": "faulty", "blind": "unreadable"}.get(self.kind, self.kind)

    @property
    def names(self) -> tuple[str, ...]:
        return (self.subject, *self.nodes)


class Event(Struct, frozen=True):
    """A change in an incident that its thread should hear of."""

    at: float
    what: str  # joined, reminder, resolved, or the new phase


class Incident(Struct, frozen=True):
    id: str
    cluster: str
    condition: Condition
    first_seen: float
    at_start: bool = False  # it was there when the bot first saw this cluster
    confirmed: float | None = None
    clear_since: float | None = None
    resolved: float | None = None
    gone: bool = False  # its subject disappeared rather than recovered
    relapses: int = 0
    message: str | None = None  # shared by the incidents that are announced together
    channel: str | None = None
    events: tuple[Event, ...] = ()

    @property
    def is_open(self) -> bool:
        return self.confirmed is not None and self.resolved is None


class Delivery(Struct, frozen=True):
    """A post that we began to send. Without a `ts`, nobody knows yet whether it arrived."""

    channel: str
    at: float  # of the last attempt
    as_of: float = 0  # the time of the latest news in it, when first sent
    ts: str | None = None  # empty when it can never be delivered
    digest: str = ""  # of the content last sent


class Mute(Struct, frozen=True):
    pattern: str
    until: float
    by: str
    cluster: str | None = None
    reason: str = ""
    snooze: bool = False  # an owner's "still need them", which covers only idle notices

    def covers(self, cluster: str, condition: Condition) -> bool:
        if self.cluster not in (None, cluster) or (self.snooze and condition.kind != "idle"):
            return False
        pattern = self.pattern.lower()
        names = (name.lower() for name in condition.names)
        return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for name in names)


class Watch(Struct, frozen=True):
    id: str
    member: str
    channel: str | None  # where it was asked, which may be what grants sight of a cluster
    command: str
    created: float
    expires: float
    awaits: str = ""  # for a node: back or empty
    seen_at: float | None = None  # the reading in which it last held
    ended: float | None = None
    outcome: str = ""
    snippet: str = ""
