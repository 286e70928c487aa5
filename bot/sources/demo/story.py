"""What happens on the simulated clusters. Everything is a function of the time and of the visitor's changes."""

import math
import zlib
from collections.abc import Mapping
from itertools import takewhile
from typing import NamedTuple

from bot.config import Prices
from bot.model.units import DAY, HOUR, MINUTE

PRICES = Prices(per_hour={"h100": 2.5, "h200": 3.5, "a100": 1.2, "l40s": 0.9, "mi300x": 2.2, "t4": 0.35})
VISITOR = "otter"  # whoever tries the demo is this user
CYCLE = 4 * MINUTE  # after which the story repeats
SWING = 6  # of a working GPU's utilisation, to either side of its mean


class DemoJob(NamedTuple):
    node: str
    team: str
    name: str
    user: str
    gpus: int
    age: float  # when the demo starts
    busy: tuple[int, ...] = (92,)  # utilisation of its GPUs; the last stands for the rest
    cpus: int = 0  # 8 for each GPU if not given
    resource: str = ""
    during: tuple[float, float] = (0, CYCLE)
    part_of: str = ""  # a PyTorchJob
    controller: str = ""  # the kind of what would recreate it
    hangs: bool = False  # its GPUs spin, and draw idle power
    wants: str = ""  # of one that waits: the label of a GPU model, or a partition
    gpu_mib: int = 0  # that it fills on a GPU at work; if not given, that goes by the utilisation
    limit: float = 36 * HOUR  # on Slurm

    @property
    def cpus_held(self) -> int:
        return self.cpus or 8 * self.gpus

    @property
    def gib_held(self) -> int:
        return 48 * self.gpus

    @property
    def gib_used(self) -> int:
        """Its peak of host memory, which goes by the GPUs that it works on."""
        return 4 + 30 * sum(self.level(gpu) > 0 for gpu in range(self.gpus))

    def level(self, gpu: int) -> int:
        """The mean utilisation of one of its GPUs."""
        return 100 if self.hangs else self.busy[min(gpu, len(self.busy) - 1)]


KUBERNETES_JOBS = (
    DemoJob("wrk-1", "nlp", "pretrain-7b-0", "heron", 8, 2.3 * DAY, part_of="pretrain-7b"),
    DemoJob("wrk-2", "nlp", "pretrain-7b-1", "heron", 8, 2.3 * DAY, part_of="pretrain-7b"),
    DemoJob("wrk-3", "vision", "train-vit", VISITOR, 4, 5 * HOUR),
    DemoJob("wrk-3", "speech", "finetune-asr", "lynx", 2, 40 * MINUTE, (71,), controller="Job"),
    DemoJob("wrk-4", "bio", "fold-prep", "marten", 2, 9 * HOUR, (18,), cpus=95),
    DemoJob("wrk-6", "vision", "diffusion-xl", VISITOR, 6, 14 * HOUR),
    DemoJob("wrk-7", "speech", "eval-suite", "lynx", 3, 0, during=(25, 100)),
    DemoJob("wrk-8", "robotics", "sim-rollouts", "ibis", 8, 20 * HOUR, (88, 0)),
    DemoJob("wrk-9", "nlp", "rlhf-reward", "heron", 3, 3 * HOUR),
    DemoJob("wrk-10", "vision", "segment-train", "tern", 4, 7 * HOUR, controller="Job"),
    DemoJob("wrk-11", "vision", "jupyter-otter", VISITOR, 1, 3 * DAY, (0,)),
    DemoJob("wrk-11", "bio", "docking", "marten", 2, 6 * HOUR),
    DemoJob("wrk-13", "nlp", "tokenizer-sweep", "heron", 4, 11 * HOUR),
    DemoJob("wrk-14", "speech", "tts-train", "lynx", 3, 26 * HOUR),
    DemoJob("wrk-15", "robotics", "policy-train", "ibis", 2, 4 * HOUR),
    DemoJob("wrk-16", "serving", "chat-api-0", "", 4, 12 * DAY, (55,)),
    DemoJob("wrk-17", "serving", "chat-api-1", "", 4, 12 * DAY, (61,)),
    DemoJob("wrk-18", "serving", "embeddings", "", 1, 8 * DAY, (42,), controller="ReplicaSet"),
    DemoJob("wrk-19", "vision", "render-views", "tern", 3, 2 * HOUR),
    DemoJob("wrk-20", "bio", "cryo-em", "marten", 4, 30 * HOUR),
    DemoJob("wrk-21", "course", "lab-3", "vole", 1, 90 * MINUTE, (35,), resource="nvidia.com/mig-1g.10gb"),
    DemoJob("wrk-21", "course", "lab-4", "shrew", 1, 20 * MINUTE, (60,), resource="nvidia.com/mig-3g.40gb"),
    DemoJob("wrk-22", "course", "notebook-vole", "vole", 1, 2 * HOUR, (12,), cpus=2),
    DemoJob("wrk-23", "nlp", "rocm-port", "heron", 6, 8 * HOUR, resource="amd.com/gpu"),
    DemoJob("wrk-24", "serving", "ocr", "", 1, 20 * DAY, (47,)),
)
SLURM_JOBS = (
    DemoJob("gpu01", "physics", "lattice", "ibis", 4, 30 * HOUR),
    DemoJob("gpu02", "physics", "lattice-2", "ibis", 4, 6 * HOUR),
    DemoJob("gpu03", "chemistry", "md-run", VISITOR, 2, 3 * HOUR, hangs=True),
    DemoJob("gpu05", "chemistry", "dft-scan", "marten", 1, 8 * HOUR),
    DemoJob("gpu07", "climate", "downscale", "tern", 8, 19 * HOUR),
    DemoJob("gpu08", "climate", "ensemble", "tern", 5, 2 * HOUR),
)
KUBERNETES_QUEUE = (
    DemoJob("", "vision", "train-42", VISITOR, 4, 47 * MINUTE, wants="NVIDIA-L40S"),
    DemoJob("", "robotics", "world-model", "ibis", 16, 3 * HOUR, wants="NVIDIA-H100-80GB-HBM3"),
)
SLURM_QUEUE = (
    DemoJob("", "climate", "ensemble-2", "tern", 8, 50 * MINUTE, wants="h200"),
    DemoJob("", "physics", "lattice-3", "ibis", 4, 2 * HOUR, wants="a100"),
    DemoJob("", "chemistry", "md-analyse", VISITOR, 1, 3 * HOUR, wants="a100"),
    DemoJob("", "chemistry", "md-sweep", VISITOR, 2, 20 * MINUTE, wants="h200"),
    DemoJob("", "chemistry", "dft-large", "marten", 8, 45 * MINUTE, wants="h200"),
)
ON_KUBERNETES, ON_SLURM = KUBERNETES_JOBS + KUBERNETES_QUEUE, SLURM_JOBS + SLURM_QUEUE
FAILING_NODE, OUTAGE = "wrk-6", (10, 50)
UPGRADING_NODE, NODE_SHORT_OF_A_GPU = "wrk-15", "wrk-14"
FAULTY_GPU, NODE_WITH_AN_OLD_DRIVER = ("wrk-13", 1), "wrk-9"
SWEEP, ITS_TASKS, TASKS_DONE = "segment-train", 6, 3  # one at a time
CRASHING_JOB = "lab-4"


class Start(NamedTuple):
    at: float
    node: str
    cards: tuple[int, ...]


class End(NamedTuple):
    at: float
    how: str  # as in `Ending`
    signal: int = 0  # that its own code died of
    by: str = ""  # who cancelled it, if not the visitor; or the pod that preempted it
    message: str = ""  # its container's last words


class Changes(NamedTuple):
    """What the visitor has done, and not yet mended."""

    down: Mapping[str, float] = {}  # by Kubernetes node: since when
    drained: Mapping[str, float] = {}
    stalled: frozenset[str] = frozenset()  # jobs' names
    started: Mapping[str, Start] = {}  # by job's name
    ended: Mapping[str, End] = {}


class Moment(NamedTuple):
    began: float
    now: float
    changes: Changes = Changes()

    def within(self, span: tuple[float, float]) -> bool:
        return span[0] <= max(0, self.now - self.began) % CYCLE < span[1]

    def start_of(self, span: tuple[float, float]) -> float:
        return self.began + max(0, self.now - self.began) // CYCLE * CYCLE + span[0]

    def submitted(self, job: DemoJob) -> float:
        return self.began - job.age if job.age else self.start_of(job.during)

    def started(self, job: DemoJob) -> float:
        start = self.changes.started.get(job.name)
        return start.at if start else self.submitted(job)

    def cards(self, job: DemoJob) -> tuple[int, ...]:
        """Which of its node's GPUs it has. It keeps them when its neighbours end."""
        if start := self.changes.started.get(job.name):
            return start.cards
        neighbours = [other for other in KUBERNETES_JOBS + SLURM_JOBS if other.node == job.node]
        if all(other.name != job.name for other in neighbours):  # it ended before they came
            return tuple(range(job.gpus))
        first = sum(other.gpus for other in takewhile(lambda other: other.name != job.name, neighbours))
        return tuple(range(first, first + job.gpus))

    def running(self, jobs: tuple[DemoJob, ...]) -> list[DemoJob]:
        placed = [job for job in self._not_ended(jobs) if job.node]
        return [job for job in placed if self.within(job.during) and self.started(job) <= self.now]

    def waiting(self, jobs: tuple[DemoJob, ...]) -> list[DemoJob]:
        return [job for job in self._not_ended(jobs) if not job.node]

    def ended(self, jobs: tuple[DemoJob, ...]) -> list[tuple[DemoJob, End]]:
        return [(self._changed(job), end) for job in jobs if (end := self.changes.ended.get(job.name))]

    def _not_ended(self, jobs: tuple[DemoJob, ...]) -> list[DemoJob]:
        return [self._changed(job) for job in jobs if job.name not in self.changes.ended]

    def _changed(self, job: DemoJob) -> DemoJob:
        if start := self.changes.started.get(job.name):
            job = job._replace(node=start.node)
        return job._replace(hangs=True) if job.name in self.changes.stalled else job

    def down_since(self, node: str) -> float | None:
        return self.start_of(OUTAGE) if node == FAILING_NODE and self.within(OUTAGE) else self.changes.down.get(node)

    def drained_since(self, node: str) -> float | None:
        return self.began - 25 * MINUTE if node == UPGRADING_NODE else self.changes.drained.get(node)

    def utilization(self, job: DemoJob, gpu: int) -> int:
        if job.hangs:
            return 100
        level = job.level(gpu)
        return level and round(level + SWING * math.sin(self.now / 40 + zlib.crc32(f"{job.name}{gpu}".encode())))
