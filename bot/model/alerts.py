"""What a job's owner is told, once. These are stored as JSON: a new field needs a default, or a migration."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, Union

from msgspec import Struct

from bot.model.endings import Ending, EndingCode
from bot.model.incidents import Workload
from bot.model.job_runs import JobRun
from bot.model.reasons import Obstacle
from bot.model.statuses import WaitReason

AlertKind = Literal["failed", "stopped", "wasted", "stalled", "time_limit", "never"]
MessageKind = Literal[AlertKind, "idle", "node"]  # of direct message, each of which can be turned off
ToldCode = Literal[EndingCode, "requeued", "wasted"]

if TYPE_CHECKING:
    AnyObstacle = Obstacle
else:
    AnyObstacle = Union[tuple(Obstacle.__subclasses__())]  # noqa: UP007


class Stall(Struct, frozen=True):
    look: Literal["one idle", "all spin"]
    member: str  # the one that is idle
    node: str
    seconds: float
    spinning: int  # members
    watts: float = 0  # the most that one of their GPUs draws


class Told(Struct, frozen=True, gc=False, array_like=True):
    """One job's ending, in a message that may be about many."""

    label: str  # as team/name
    at: float
    code: ToldCode


class Alert(Struct, frozen=True, omit_defaults=True):
    kind: AlertKind
    cluster: str
    run: str  # tells this job from every other, of whatever name
    workload: Workload
    job_id: str | None = None
    at: float = 0
    to: tuple[str, ...] = ()  # members

    stall: Stall | None = None
    ending: Ending | None = None
    ends: float | None = None
    obstacle: AnyObstacle | None = None
    wait: WaitReason | None = None

    # For endings. The fields above are the first job's, but `at` is when the last one joined.
    jobs: Mapping[str, Told] = {}  # by `JobRun.id`, in the order told
    ended: JobRun | None = None  # None if it only lost a member
    occasion: str | None = None  # of the message about its node, whose place it takes

    @property
    def key(self) -> str:
        return f"{self.cluster} {self.kind} {self.run}"
