"""What questions cost on a full cluster with a long queue, from a saved file and in a running bot.

python -m benchmarks.when_full [--nodes N] [--beside PATH-OF-ANOTHER-gpus]
"""

import argparse
import asyncio
import compileall
import json
import math
import resource
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from benchmarks import crowd, full_cluster
from benchmarks.fleet import host_name
from benchmarks.measuring import report
from tests.support.machine import GPUS, isolated_environment
from tests.support.objects import container, item

NODES = 5000
_SCHEDULERS = ("kubernetes", "slurm")
_WAITING_PER_NODE = 0.4
_ROLES = 64
_RUNS, _RUNS_OF_THE_WORST = 5, 2
_MOST_CPU = 12  # seconds, after which a command is stopped

T = TypeVar("T")


class Cost(NamedTuple):
    amount: float  # infinite if the command had to be stopped, and not a number if it failed
    is_cut_short: bool = False  # its answer says so


def _compare(what: str, results: Sequence[T], figure: Callable[[T], str], met: bool | None = None) -> None:
    """Ours is the first, and the only one that has targets."""
    ours, *others = map(figure, results)
    report(what, ours + "".join(f" (the other release: {other})" for other in others), met)


def _least_cpu_seconds(program: str, file: Path, questions: Sequence[str], runs: int) -> list[Cost]:
    """For each question. They take turns, since a machine's speed drifts; and a busy one only ever adds time."""
    rounds = [[_cpu_seconds(program, file, question) for question in questions] for _ in range(runs)]
    return [min(costs) for costs in zip(*rounds, strict=True)]


def _cpu_seconds(program: str, file: Path, question: str, most: int = _MOST_CPU) -> Cost:
    argv = ["prlimit", f"--cpu={most}", program, "--file", str(file), *question.split()]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(argv, env=isolated_environment(), cwd=file.parent, capture_output=True, check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert b"Traceback" not in done.stderr, done.stderr.decode()
    if done.returncode < 0:
        return Cost(math.inf)
    if done.returncode:
        return Cost(math.nan)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Cost(seconds, is_cut_short=b"I stopped early" in done.stdout + done.stderr)


def _text(cost: Cost, unit: str) -> str:
    if math.isnan(cost.amount):
        return "refused"
    if math.isinf(cost.amount):
        return f"stopped after {_MOST_CPU} s"
    return f"{cost.amount:.2f} {unit}" + (", cut short" if cost.is_cut_short else "")


def _save_jobs_of_many_roles(folder: Path) -> None:
    roles, components = [], []
    for number in range(_ROLES):
        gpus, cpus = 1 + number % 8, 1 + number
        pods = {"parallelism": 4, "completions": 4, "template": {"spec": {"containers": [container(gpus, cpus, 16)]}}}
        roles.append({"name": f"role-{number}", "template": {"spec": pods}})
        components.append(f"#SBATCH --nodes=4 --gpus-per-node={gpus} --cpus-per-task={cpus}\n")
    job = item("JobSet", "roles", "team-0", version="jobset.x-k8s.io/v1alpha2", spec={"replicatedJobs": roles})
    (folder / "kubernetes-job").write_text(json.dumps(job))
    (folder / "slurm-job").write_text("#!/bin/sh\n" + "#SBATCH hetjob\n".join(components) + "srun train\n")


def _from_a_file(scheduler: str, nodes: int, folder: Path, programs: Sequence[str]) -> None:
    def costs(questions: Sequence[str], runs: int) -> list[tuple[Cost, ...]]:
        """For each question, the cost with each program."""
        file = folder / f"{scheduler}.json"
        return list(zip(*(_least_cpu_seconds(program, file, questions, runs) for program in programs), strict=True))

    job = full_cluster.name_of(full_cluster.FIRST_WAITING + nodes // 50, scheduler)
    usual = f"when {job}", f"impact {_first_hosts(min(50, nodes))}"
    reading, *of_usual = costs(["nodes summary", *usual], _RUNS)
    _compare(f"{scheduler}, `nodes summary` from a file", reading, lambda it: _text(it, "s of CPU"))
    for question, cost in zip(usual, of_usual, strict=True):
        ratios = [it._replace(amount=it.amount / base.amount) for it, base in zip(cost, reading, strict=True)]
        is_met = ratios[0].amount <= 1.4 and not ratios[0].is_cut_short
        _compare(f"{scheduler}, `{question}`", ratios, lambda it: _text(it, "times that"), is_met)

    urgent = " priority=urgent" if scheduler == "kubernetes" else ""
    worst = f"impact {_first_hosts(nodes // 10)}", f"free 8 nodes={nodes * 3 // 5}{urgent}", f"free -f {scheduler}-job"
    for question, cost in zip(worst, costs(worst, _RUNS_OF_THE_WORST), strict=True):
        extra = [it._replace(amount=it.amount - base.amount) for it, base in zip(cost, reading, strict=True)]
        _compare(f"{scheduler}, `{question}`", extra, lambda it: _text(it, "s more"), extra[0].amount <= 2)


def _growth(nodes: int, queue: int, folder: Path) -> None:
    """Of the CPU of `when` from a file, which reads the cluster and plans the whole queue."""

    def costs(nodes: int, queue: int) -> dict[str, float]:
        full_cluster.save(folder, nodes, queue)
        found = {}
        for scheduler in _SCHEDULERS:
            question = f"when {full_cluster.name_of(full_cluster.FIRST_WAITING, scheduler)}"
            found[scheduler] = _cpu_seconds(GPUS, folder / f"{scheduler}.json", question, most=10 * _MOST_CPU).amount
        return found

    with_fewer_nodes, usual, with_more_jobs = costs(nodes // 10, queue), costs(nodes, queue), costs(nodes, 10 * queue)
    for what, small, large in (("nodes", with_fewer_nodes, usual), ("queue", usual, with_more_jobs)):
        for scheduler in _SCHEDULERS:
            times = large[scheduler] / small[scheduler]
            report(f"{scheduler}, `when` with ten times the {what}", f"{times:.1f} times the CPU", times <= 10)


def _first_hosts(count: int) -> str:
    return f"gpu-[0000-{host_name(count - 1).removeprefix('gpu-')}]"


async def _in_a_bot(scheduler: str, nodes: int, queue: int, folder: Path, programs: Sequence[str]) -> None:
    empty = [await crowd.visit(program, scheduler, nodes, 0, folder) for program in programs]
    full = [await crowd.visit(program, scheduler, nodes, queue, folder) for program in programs]
    pairs = list(zip(full, empty, strict=True))
    what = f"{scheduler}, {crowd.PEOPLE} people"
    _compare(f"{what}, p50 of most answers", pairs, lambda it: _against(it[0].median, it[1].median))
    is_met = full[0].quick <= 5 * empty[0].quick < math.inf
    _compare(f"{what}, their p99", pairs, lambda it: _against(it[0].quick, it[1].quick), is_met)
    is_met = full[0].slow <= 50 * empty[0].quick < math.inf  # ten times what the others may take
    _compare(f"{what}, the slowest `when` or `impact`", full, lambda it: _wait(it.slow), is_met)
    _compare(f"{what}, answered", full, lambda it: f"{it.answered} of {it.asked}", full[0].answered == full[0].asked)
    _compare(f"{what}, peak memory", full, lambda it: f"{it.mib:.0f} MiB", full[0].mib <= 350)
    _compare(f"{what}, memory of its own processes besides", full, lambda it: f"{it.children_mib:.0f} MiB")


def _against(full: float, empty: float) -> str:
    return f"{_wait(full)}, against {_wait(empty)} on an empty queue"


def _wait(seconds: float) -> str:
    return f"over {crowd.PATIENCE} s" if math.isinf(seconds) else f"{seconds * 1000:,.0f} ms"


async def measure(nodes: int = NODES, beside: str | None = None) -> None:
    for package in ("bot", "handlers"):
        compileall.compile_dir(package, quiet=1)  # as an install does
    programs = [GPUS, str(Path(beside).absolute())] if beside else [GPUS]
    queue = int(nodes * _WAITING_PER_NODE)
    report("a full cluster", f"{nodes:,} nodes, {queue:,} jobs waiting")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _growth(nodes, queue, folder)
        _save_jobs_of_many_roles(folder)
        for scheduler in _SCHEDULERS:
            full_cluster.save(folder, nodes, queue)  # afresh, since an old file gets no plan
            _from_a_file(scheduler, nodes, folder, programs)
            await _in_a_bot(scheduler, nodes, queue, folder, programs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=NODES, help="100 or more")
    parser.add_argument("--beside", metavar="PATH", help="another release's `gpus`, to measure as well")
    asyncio.run(measure(**vars(parser.parse_args())))
