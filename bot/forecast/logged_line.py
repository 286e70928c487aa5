"""One line of a job log, as a cluster. A log tells nothing of nodes, so it has one, with all of the GPUs."""

import math

from msgspec.structs import replace

from bot.forecast.correction import Experience
from bot.forecast.habits import HORIZON, Habits
from bot.forecast.line import InLine
from bot.forecast.outlook import Forecast, Outlook
from bot.forecast.running import Running
from bot.model import Job, Member, Node, Pool, Role, Shape, Snapshot, Wait, WaitReason
from bot.model.job_runs import JobRun
from bot.model.profile import Profile

_NODE, _GPU = "all", "gpu"
_MOST_PLAYED = 300  # of the jobs ahead. One job stands for the work of the rest.
_FOR_ROOM = Wait("resources", WaitReason("not_placed"), "")
_PROFILE = Profile(
    gates=(),
    backfills=True,
    starts_jobs_whole=True,
    has_partitions=True,
    victims="by priority",
    drain="waits",
    team="account",
    plain_kind="job",
    file_format="sbatch",
    snippet=lambda *_, **__: "",
)


class LoggedLine:
    def __init__(self) -> None:
        self._waiting: dict[str, InLine] = {}  # in their order
        self._work: dict[str, float] = {}  # of each of those, at worst, in GPU-seconds
        self._running: dict[str, Running] = {}
        self._held = 0
        self._capacity = 0  # the most that was ever held at once
        self._now = -math.inf

    def move_on_to(self, now: float) -> None:
        """Within one moment, a job may start before the one whose room it takes has ended. That is no peak."""
        if now > self._now:
            self._capacity, self._now = max(self._capacity, self._held), now

    def join(self, run: JobRun, habits: Habits) -> None:
        self._waiting[run.id] = _in_line(run)
        self._work[run.id] = run.gpus * min(HORIZON, habits.time_left_at_worst(run))

    def start(self, run: JobRun) -> None:
        self._waiting.pop(run.id, None)
        self._running[run.id] = Running(run, (_member(run),))
        self._held += run.gpus

    def end(self, run: JobRun) -> None:
        self._waiting.pop(run.id, None)
        if self._running.pop(run.id, None):
            self._held -= run.gpus

    def has_waiting(self, run: JobRun) -> bool:
        return run.id in self._waiting

    def forecast_of(self, run: JobRun, experience: Experience) -> tuple[Forecast, float | None]:
        """What `when` would say, and its start by time limits alone."""
        self._capacity = max(self._capacity, self._held)
        capacity = max(self._capacity, run.gpus)  # for this job alone, which may never start
        entry = self._waiting[run.id]
        job = replace(entry.job, wait=_FOR_ROOM)
        pool = Pool(_GPU).counted(total=capacity, healthy=capacity, held=self._held)
        node = Node(_NODE, pools=(pool,), partitions=(entry.run.line,))
        snapshot = Snapshot(_PROFILE, self._now, (node,), waiting=(job,))
        queue = [*self._ahead_of(entry, capacity), entry]
        outlook = Outlook(snapshot, list(self._running.values()), queue, experience, only_for=run.id)
        return outlook.of_waiting(snapshot, job), outlook.start_by_limits(job)

    def _ahead_of(self, entry: InLine, capacity: int) -> list[InLine]:
        ahead = []
        for other in self._waiting.values():
            if other is entry:
                break
            if other.run.gpus <= capacity:
                ahead.append(other)
        if len(ahead) <= _MOST_PLAYED:
            return ahead
        work = sum(self._work[other.run.id] for other in ahead[_MOST_PLAYED:])
        rest = JobRun("the rest", self._now, capacity, limit=max(1, work / capacity), line=entry.run.line)
        return [*ahead[:_MOST_PLAYED], _in_line(rest)]


def _in_line(run: JobRun) -> InLine:
    job = Job(
        roles=(Role(Shape(run.gpus)),),
        name=run.name,
        user=run.user,
        id=run.id,
        since=run.submitted,
        partitions=(run.line,),
        seconds=run.limit,
    )
    return InLine(job, run, only_place=_member(run))


def _member(run: JobRun) -> Member:
    return Member(_NODE, run.team, run.name, run.id, resource=_GPU, gpus=run.gpus)
