"""What the bot remembers, besides incidents. These are stored as JSON: a new field needs a default, or a migration."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from bot.model.alerts import MessageKind
from bot.model.endings import Ending
from bot.model.incidents import Incident
from bot.model.job_runs import JobRun, Sift
from bot.model.jobs import Role
from bot.model.mutes import Mute
from bot.model.statuses import Unjudged
from bot.model.track_record import Shaky
from bot.model.units import DAY

RETENTION = 90 * DAY  # of history and resolved incidents
OBSERVED = "observed"  # a category of GPU time that counts only how long we were watching
OTHER_TEAMS = "(others)"
_MOST_TEAMS = 30  # in one sample, which bounds the metrics and the hourly rows

Awaited = Literal["fit", "repair", "back", "empty", "start", "end"]
"""A node is "back" once it is open to all. After its "repair" it may still be reserved."""
Sample = Mapping[tuple[str, ...], int]
"""GPUs by category, model and team, and perhaps then by user."""


def by_largest_teams(sample: Sample, the_rest: str = OTHER_TEAMS) -> Sample:
    """Without users, and with the smaller teams under one name."""
    sizes: Counter[str] = Counter()
    for (_, _, team, *_), gpus in sample.items():
        if team not in ("", OTHER_TEAMS):
            sizes[team] += gpus
    smaller = {team for team, _ in sizes.most_common()[_MOST_TEAMS:]}
    summed: Counter[tuple[str, ...]] = Counter()
    for (category, model, team, *_), gpus in sample.items():
        summed[category, model, the_rest if team in smaller else team] += gpus
    return summed


class Delivery(Struct, frozen=True):
    """A post that we began to send. Without a `ts`, nobody knows yet whether it arrived."""

    channel: str
    at: float  # of the last attempt
    as_of: float = 0  # the time of the latest news in it, when first sent
    ts: str | None = None  # empty when it can never be delivered
    digest: str = ""  # of the content last sent

    @property
    def is_unsettled(self) -> bool:
        return self.ts is None


class Outcome(Struct, frozen=True, omit_defaults=True):
    """What ended a watch."""

    code: Literal["fits", "back", "empty", "started", "left_queue", "ended"]
    name: str = ""  # of the node or the job
    nodes: tuple[str, ...] = ()
    cluster: str | None = None  # where there are several
    role: Role | None = None  # that fits
    unjudged: tuple[Unjudged, ...] = ()
    snippet: str = ""
    shaky: dict[str, Shaky] = {}  # of its nodes
    ending: Ending | None = None
    run: JobRun | None = None  # that ended so


class Watch(Struct, frozen=True):
    id: str
    member: str
    channel: str | None  # where it was asked, which may be what grants sight of a cluster
    awaits: Awaited
    words: tuple[str, ...]  # after `watch`, as they typed them
    options: tuple[tuple[str, str], ...]
    cluster: str | None
    created: float
    expires: float
    is_so_already: bool = False  # what it awaits must first stop being so
    seen_at: float | None = None  # the reading in which it last held
    ended: float | None = None
    outcome: Outcome | None = None  # None if it expired
    job_label: str = ""  # of a job that `words` name by its id

    @property
    def name(self) -> str:
        """Of the node or the job, after the word that says which it is."""
        return " ".join(self.words[1:])

    @property
    def title(self) -> str:
        """What its owner knows the node or the job by."""
        return f"{self.job_label} #{self.name}" if self.job_label else self.name

    @property
    def run(self) -> JobRun | None:
        """Of the job that it followed to its end."""
        return self.outcome.run if self.outcome else None


class Preferences(Struct, frozen=True, omit_defaults=True):
    """What one member has chosen for themselves."""

    user: str | None = None  # whom they say that they are, which nobody has checked
    language: str | None = None
    wants_messages: bool = True  # direct ones that they didn't ask for, as they do with a watch
    unwanted: tuple[MessageKind, ...] = ()  # turned off one by one

    def wants(self, kind: MessageKind) -> bool:
        return self.wants_messages and kind not in self.unwanted


class Asked(Struct, frozen=True):
    """A question that a follow-up may change, whichever replica gets that."""

    command: str
    at: float


class Lease(Struct, frozen=True):
    """The right to send notices, which one replica has at a time."""

    holder: str = ""
    term: int = 0  # it grows with each new holder
    beats: int = 0


class GpuTime(NamedTuple):
    cluster: str
    group: str | int  # a model, a team, a user, or the start of an hour
    model: str  # also under a team, so that its hours can be priced
    category: str
    seconds: float


Grouping = Literal["hour", "model", "team", "user"]
ReadGpuTime = Callable[[Grouping, Sequence[str], float, float, str | None, str | None], list[GpuTime]]
"""Given the clusters, the start and end of a period, and perhaps one team and one user."""


class Records(NamedTuple):
    """The bot's state as questions see it: there is nothing here to write with."""

    incidents: Mapping[str, Incident] = {}
    mutes: Mapping[str, Mute] = {}
    watches: Mapping[str, Watch] = {}
    preferences: Mapping[str, Preferences] = {}
    deliveries: Mapping[str, Delivery] = {}  # by the key of each post
    gpu_time: ReadGpuTime = lambda *_: []
    ended_since: Callable[[str, float, int], list[JobRun]] = lambda *_: []  # of a cluster, since when, and the most
    job_runs: Callable[[str, float, int, Sift], list[JobRun]] = lambda *_: []  # likewise, with those that go on
    ended_called: Callable[[str, str], list[JobRun]] = lambda *_: []  # of a cluster, by name or id
