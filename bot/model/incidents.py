"""Problems over time. These are stored as JSON: a new field needs a default, or a migration."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from bot.model.money import Cost
from bot.model.nodes import GpuCount
from bot.model.statuses import Trouble

NOTICE_PREFIX = "notice-"  # of a message's name, which its Mute button carries

NoticeKind = Literal["down", "drain", "lost", "idle", "maintenance", "blind"]
NODE_KINDS: tuple[NoticeKind, ...] = ("down", "drain", "lost")  # a node is out or faulty
Phase = Literal[
    "",
    "down",
    "draining",
    "drained",
    "closed",  # draining or drained: we can't see the pods
    "idle",  # a job's GPUs
    "empty",  # a reserved node
    "within a week",
    "within a day",
    "under way",
]
ThreadNews = Literal["joined", "reminder", "resolved", "relapsed"] | Phase


class Workload(Struct, frozen=True):
    team: str
    name: str
    user: str | None = None

    @property
    def label(self) -> str:
        return f"{self.team}/{self.name}"


class Demand(Struct, frozen=True):
    """How many jobs wait for one model."""

    model: str
    jobs: int


class Condition(Struct, frozen=True, omit_defaults=True):
    """Something newsworthy that is true of a cluster right now."""

    kind: NoticeKind
    subject: str  # a node, a workload, a maintenance window or the cluster
    phase: Phase = ""  # a change of phase is news in the thread
    troubles: tuple[Trouble, ...] = ()
    since: float | None = None
    gpus: tuple[GpuCount, ...] = ()
    work: tuple[Workload, ...] = ()  # that the notice names
    owners: tuple[Workload, ...] = ()  # whose owners are told in person
    stranded_by_job: Mapping[str, int] = {}  # GPUs that the jobs of a node that is down hold elsewhere, to no use
    cards: int = 0  # of a node, however they are sliced or shared

    # What a node may share with others, besides its model and its troubles. Not what the whole cluster shares
    places: Mapping[str, str] = {}  # by level, the narrowest first, as in {"rack": "r1", "block": "b"}
    driver: str = ""
    drained_for: tuple[Trouble, ...] = ()  # just before it went down, which may then be a reboot

    # For idle GPUs
    nodes: tuple[str, ...] = ()
    held: int = 0  # by the job in all, where some of them are not idle
    peak_percent: float = 0
    demand: Demand | None = None
    hourly_cost: Cost | None = None

    # For maintenance
    hosts: str = ""  # a host list; empty for the whole cluster
    until: float | None = None


class Event(Struct, frozen=True):
    """A change in an incident that its thread should hear of."""

    at: float
    what: ThreadNews


class Incident(Struct, frozen=True):
    id: str
    cluster: str
    condition: Condition
    first_seen: float
    at_start: bool = False  # it was there when the bot first saw this cluster
    confirmed: float | None = None
    usual_repair: float | None = None  # in seconds, in its cluster, as of its confirmation
    clear_since: float | None = None
    resolved: float | None = None
    gone: bool = False  # its subject disappeared rather than recovered
    relapses: int = 0
    reopened: bool = False  # it came back soon after it was called over
    message: str | None = None  # shared by the incidents that are announced together
    channel: str | None = None
    events: tuple[Event, ...] = ()
    # Its owners get one message for all the incidents of a `message` that agree in these two.
    occasion: float = 0  # when that began, if it was not with the `message`
    times_reopened: int = 0  # not counted before format 6, so `reopened` may be true without it
    # From a time when the bot ran without Slack
    before_slack: bool = False  # nobody had been told of it
    left_behind: bool = False  # someone had, and that message couldn't be kept up to date

    @property
    def is_for_the_summary(self) -> bool:
        return self.at_start or self.before_slack

    @property
    def keeps_events(self) -> bool:
        """For its thread, and for the history, which learns from them when a drained node was empty."""
        return self.message is not None or self.before_slack

    @property
    def is_open(self) -> bool:
        return self.confirmed is not None and self.resolved is None

    @property
    def ended(self) -> float | None:
        """As answers give it. Its notice waits longer, to see whether the recovery lasts."""
        return self.resolved or self.clear_since

    @property
    def reopened_at(self) -> float | None:
        return max((event.at for event in self.events if event.what == "relapsed"), default=None)

    @property
    def began(self) -> float:
        """The cluster may know of a start before we first saw it."""
        return min(self.condition.since or self.first_seen, self.first_seen)
