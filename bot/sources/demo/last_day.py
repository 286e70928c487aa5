"""The jobs that ended in the day before the demo starts: one for each kind of ending.

Each ran on GPUs that no job of the story held at that time.
"""

from signal import SIGABRT, SIGSEGV
from typing import NamedTuple

from bot.model.units import DAY, HOUR, MINUTE
from bot.sources.demo.story import FAULTY_GPU, NODE_SHORT_OF_A_GPU, VISITOR, DemoJob, End, Moment

ENDED_BY_THE_FAULT = "vision/train-llm"
_ECHO = 40  # seconds, until the other members notice that one has stopped


class Past(NamedTuple):
    job: DemoJob
    end: End  # its time counts from the job's start


def _member_of_train_llm(number: int, node: str) -> Past:
    name = f"train-llm-worker-{number}"
    job = DemoJob(node, "vision", name, VISITOR, 4, 21 * HOUR, part_of="train-llm")
    if node == FAULTY_GPU[0]:
        last_words = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
        return Past(job, End(9 * HOUR, "FAILED", message=last_words))
    return Past(job, End(9 * HOUR + _ECHO + number, "FAILED", signal=SIGABRT))


TRAIN_LLM = tuple(
    _member_of_train_llm(number, node) for number, node in enumerate(["wrk-10", "wrk-12", FAULTY_GPU[0], "wrk-15"])
)
PODS = (
    *TRAIN_LLM,
    Past(DemoJob("wrk-5", "vision", "load-frames", VISITOR, 1, 4 * HOUR, (64,)), End(50 * MINUTE, "OUT_OF_MEMORY")),
    Past(
        DemoJob("wrk-12", "vision", "big-batch", VISITOR, 1, 2 * HOUR, gpu_mib=40_500),
        End(25 * MINUTE, "FAILED", message="torch.OutOfMemoryError: CUDA out of memory."),
    ),
    Past(DemoJob("wrk-19", "speech", "cache-audio", "lynx", 1, 9 * HOUR, (57,)), End(2 * HOUR, "EVICTED")),
    Past(DemoJob(NODE_SHORT_OF_A_GPU, "robotics", "grasp-eval", "ibis", 1, 15 * HOUR), End(0, "REFUSED")),
    Past(DemoJob("wrk-9", "bio", "align-reads", "marten", 2, 18 * HOUR), End(3 * HOUR, "GONE")),
    Past(
        DemoJob("wrk-3", "vision", "clip-probe", "tern", 4, 3 * HOUR),
        End(140 * MINUTE, "PREEMPTED", by="speech/finetune-asr"),
    ),
    # With the three that wait, these are ablation-*.
    Past(DemoJob("wrk-7", "nlp", "ablation-base", "", 2, 9 * HOUR), End(3 * HOUR, "COMPLETED")),
    Past(DemoJob("wrk-7", "nlp", "ablation-wide", "", 2, 5 * HOUR), End(HOUR, "OUT_OF_MEMORY")),
)
SLURM_JOBS = (
    Past(
        DemoJob("gpu04", "chemistry", "sweep-7", VISITOR, 4, 7 * HOUR, (86, 0), gpu_mib=11 * 1024, limit=3 * DAY),
        End(6 * HOUR, "COMPLETED"),
    ),
    Past(DemoJob("gpu03", "chemistry", "md-long", VISITOR, 2, 13 * HOUR, limit=8 * HOUR), End(8 * HOUR, "TIMEOUT")),
    Past(DemoJob("gpu08", "climate", "regrid", "tern", 2, 10 * HOUR), End(5 * HOUR, "PREEMPTED")),
    Past(DemoJob("gpu04", "physics", "quench", "ibis", 4, 23 * HOUR), End(4 * HOUR, "NODE_FAIL")),
    Past(DemoJob("gpu02", "chemistry", "dft-relax", "marten", 1, 11 * HOUR), End(HOUR, "CANCELLED", by="root")),
    Past(
        DemoJob("gpu05", "physics", "spin-glass", "ibis", 1, 12 * HOUR),
        End(35 * MINUTE, "FAILED", signal=SIGSEGV),
    ),
)


def ended(jobs: tuple[Past, ...], moment: Moment) -> list[tuple[DemoJob, End]]:
    return [(job, end._replace(at=moment.started(job) + end.at)) for job, end in jobs]
