"""Read an sbatch script as a job."""

import math
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from bot.languages import figure, tr
from bot.model import Job, Role, Shape, Unjudged
from bot.model.amounts import Amounts
from bot.model.hostlist import HostList
from bot.model.jobs import ANY_NODE, Exclusive
from bot.model.text import clip
from bot.model.units import DAY, KIB, MIB, MINUTE, slurm_seconds
from bot.sources.slurm.constraints import named_nodes, node_choices
from bot.sources.slurm.directives import Options, components, has_ignored_lines, unknown_in
from bot.sources.slurm.gres import Gres, array_size, parse_gres
from bot.sources.slurm.jobs import licences_in, shape_of

_MOST = 100_000
_UNLIMITED = 365 * DAY  # as backfill counts it
# These options may keep a job from starting, in ways that we don't weigh.
_UNJUDGED = (
    "begin", "bb", "bbf", "clusters", "contiguous", "core-spec", "cores-per-socket", "deadline", "dependency",
    "extra-node-info", "gpus-per-socket", "gres-flags", "hint", "hold", "mcs-label", "nodefile", "ntasks-per-core",
    "ntasks-per-socket", "overcommit", "reboot", "segment", "sockets-per-node", "thread-spec", "threads-per-core",
    "time-min", "tmp", "tres-per-task", "consolidate-segments", "spread-segments", "external", "resources",
)  # fmt: skip


class _Layout(NamedTuple):
    """The evenest way to divide a component among the fewest nodes."""

    nodes: int
    tasks_per_node: int
    gpus: Gres | None  # on each node
    total_gpus: int
    gpus_may_move: bool  # to more nodes, or unevenly among these
    tasks_may_move: bool


def read_script(script: str) -> Job:
    """Raises ValueError for a script that sbatch would refuse, or that asks for no GPUs."""
    every = components(script)
    jobs = [_component(options) for options in every]
    if not any(job.gpus for job in jobs):
        raise ValueError(_no_gpus(script, every[0]))
    return jobs[0] if len(jobs) == 1 else _heterogeneous(jobs)


def _no_gpus(script: str, options: Options) -> str:
    if has_ignored_lines(script):
        return tr("it asks for no GPUs; sbatch ignores #SBATCH lines that are indented or come after a command")
    if "exclusive" in options:
        return tr("it asks for no GPUs by number; add --gpus-per-node, and I can judge it")
    return tr("it asks for no GPUs")


def _heterogeneous(jobs: list[Job]) -> Job:
    roles = [
        replace(job.roles[0], name=f"component {number}", partitions=job.partitions)
        for number, job in enumerate(jobs)
        if job.gpus
    ]
    unjudged = [doubt for job in jobs for doubt in job.unjudged]
    if len(roles) < len(jobs):
        unjudged.append(Unjudged("members_without_gpus"))
    return replace(
        jobs[0],
        roles=tuple(sorted(roles, key=lambda role: -role.members * role.shape.gpus)),
        total_gpus=None,
        partitions=(),
        seconds=max((job.seconds for job in jobs if job.seconds), default=None),
        unjudged=tuple(dict.fromkeys(unjudged)),
    )


def _component(options: Options) -> Job:
    layout = _layout(options)
    seconds = 0 if options.get("time") == "-1" else slurm_seconds(options.get("time", ""))
    if "time" in options and seconds is None:
        raise ValueError(tr("--time={value} is not a time, such as 8:00:00", value=clip(options["time"], 40)))
    if seconds == 0:
        seconds = _UNLIMITED
    role = Role(_shape(options, layout), layout.nodes, same="rack" if _wants_one_switch(options) else None)
    return Job(
        roles=(role,),
        name=options.get("job-name", ""),
        team=options.get("account"),
        tasks=array_size(options.get("array", "")),
        total_gpus=layout.total_gpus,
        written_for="sbatch",
        spread="own nodes",
        partitions=tuple(filter(None, options.get("partition", "").split(","))),
        seconds=math.ceil(seconds / MINUTE) * MINUTE if seconds else None,
        licences=licences_in(options.get("licenses")),
        traits=(("qos", options["qos"]),) if "qos" in options else (),
        unjudged=tuple(_unjudged(options, layout)),
    )


def _wants_one_switch(options: Options) -> bool:
    return options.get("switches", "").partition("@")[0] == "1"


def _number(options: Options, name: str) -> int | None:
    if name not in options:
        return None
    if not re.fullmatch(r"[0-9]{1,6}", options[name]) or not 0 < int(options[name]) <= _MOST:
        most, value = figure(_MOST), clip(options[name], 40)
        raise ValueError(
            tr("--{option} must be a number from 1 to {most}, not “{value}”", option=name, most=most, value=value)
        )
    return int(options[name])


def _gpus(options: Options, name: str) -> Gres | None:
    if name not in options:
        return None
    if not re.fullmatch(r"(?:[\w.+-]+:)?[0-9]{1,6}(?:,.*)?", options[name]):
        value = clip(options[name], 40)
        raise ValueError(tr("--{option} takes [TYPE:]NUMBER, not “{value}”", option=name, value=value))
    return parse_gres(f"gpu:{options[name].partition(',')[0]}")[0]


def _node_range(options: Options) -> tuple[int | None, int]:
    """The fewest nodes that it asks for, if it says, and the most."""
    listed = HostList(options["nodelist"]).size if "nodelist" in options else None
    if "nodes" not in options:
        return listed, _MOST
    fewest, *larger = re.split("[-,]", options["nodes"].partition(":")[0])  # as in 2-4, or 1,2,8
    most = larger[-1] if larger else ""
    return _number({"nodes": fewest}, "nodes"), _number({"nodes": most or fewest}, "nodes") or 1


def _layout(options: Options) -> _Layout:
    tasks, tasks_per_node = _number(options, "ntasks"), _number(options, "ntasks-per-node")
    fewest, most = _node_range(options)
    nodes = fewest or (math.ceil(tasks / tasks_per_node) if tasks and tasks_per_node else 1)
    if tasks and tasks < nodes:
        nodes = most = tasks  # as sbatch does, with a warning
    if tasks and tasks_per_node and tasks > most * tasks_per_node:
        raise ValueError(
            tr(
                "{tasks} tasks don't fit on {nodes} nodes at {each} on each",
                tasks=tasks,
                nodes=most,
                each=tasks_per_node,
            )
        )
    all_tasks = tasks or nodes * (tasks_per_node or 1)

    in_all, gpus_per_task = _gpus(options, "gpus"), _gpus_per_task(options)
    if gpus_per_task and in_all and not tasks:
        all_tasks = max(1, in_all.count // max(1, gpus_per_task.count))
    elif gpus_per_task:
        in_all = replace(gpus_per_task, count=gpus_per_task.count * all_tasks)
    on_each_node = _gpus_per_node(options)
    if on_each_node and in_all:
        nodes = max(nodes, math.ceil(in_all.count / max(1, on_each_node.count)))
    if on_each_node and in_all and nodes > most:
        total, each = in_all.count, on_each_node.count
        raise ValueError(
            tr("it asks for {total} GPUs in all, but for only {each} on each node", total=total, each=each)
        )
    gpus, total = (on_each_node, on_each_node.count * nodes) if on_each_node else _divided(in_all, nodes)
    if tasks_per_gpu := _number(options, "ntasks-per-gpu"):
        all_tasks = tasks or total * tasks_per_gpu

    is_fully_pinned = most == 1 or (most == nodes and all_tasks == nodes * (tasks_per_node or 0))
    gpus_may_move = not on_each_node and most > 1 and total > nodes and not (is_fully_pinned and gpus_per_task)
    tasks_may_move = not is_fully_pinned and bool(tasks) and all_tasks > nodes
    return _Layout(nodes, math.ceil(all_tasks / nodes), gpus, total, gpus_may_move, tasks_may_move)


def _gpus_per_node(options: Options) -> Gres | None:
    if "$" in options.get("gres", ""):
        raise ValueError(tr("sbatch doesn't expand variables in #SBATCH lines, as in --gres"))
    if per_socket := _gpus(options, "gpus-per-socket"):
        return replace(per_socket, count=per_socket.count * (_number(options, "sockets-per-node") or 1))
    return next(iter(parse_gres(options.get("gres", ""))), None) or _gpus(options, "gpus-per-node")


def _gpus_per_task(options: Options) -> Gres | None:
    return _gpus(options, "gpus-per-task") or next(iter(parse_gres(options.get("tres-per-task", ""))), None)


def _divided(in_all: Gres | None, nodes: int) -> tuple[Gres | None, int]:
    """The GPUs on the fullest node, and their total."""
    if in_all is None:
        return None, 0
    if in_all.count < nodes:
        total = in_all.count
        raise ValueError(
            tr("it asks for {nodes} nodes, and each needs a GPU, but for only {total} in all", nodes=nodes, total=total)
        )
    return replace(in_all, count=math.ceil(in_all.count / nodes)), in_all.count


def _bytes(options: Options, name: str) -> int | None:
    if name not in options:
        return None
    found = re.fullmatch(r"(?i)([0-9]{1,12})(?:([kmgt])b?)?", options[name])
    if not found:
        value = clip(options[name], 40)
        raise ValueError(tr("--{option} takes a size such as 64G, not “{value}”", option=name, value=value))
    nbytes: int = int(found[1]) * KIB ** (1 + "kmgt".index((found[2] or "m").lower()))
    return math.ceil(nbytes / MIB) * MIB


def _shape(options: Options, layout: _Layout) -> Shape:
    gpus = layout.gpus or Gres("gpu", None, 0)
    per_task, per_gpu = _number(options, "cpus-per-task"), _number(options, "cpus-per-gpu")
    if per_task and per_gpu:
        raise ValueError(tr("sbatch takes only one of --cpus-per-task and --cpus-per-gpu"))
    memory = {name: _bytes(options, name) for name in ("mem", "mem-per-cpu", "mem-per-gpu") if name in options}
    if len(memory) > 1:
        raise ValueError(tr("sbatch takes only one of --mem, --mem-per-cpu and --mem-per-gpu"))
    least_cpus = max(per_task or 1, (per_gpu or 0) * gpus.count, _number(options, "mincpus") or 0)
    defaults: list[Literal["cpu", "memory"]] = [] if per_task or per_gpu else ["cpu"]
    if not memory:
        defaults.append("memory")
    choices = node_choices(options["constraint"], layout.nodes) if "constraint" in options else None
    shape = replace(
        shape_of(gpus),
        amounts=Amounts(
            cpu=1000 * max(least_cpus, (per_task or 1) * layout.tasks_per_node),
            memory=memory.get("mem") or gpus.count * (memory.get("mem-per-gpu") or 0),
        ),
        least_cpu_milli=1000 * least_cpus if layout.tasks_may_move else None,
        memory_per_cpu=memory.get("mem-per-cpu"),
        takes_all_memory=0 in memory.values(),
        left_to_defaults=tuple(defaults),
        exclusive=_exclusive(options),
        node_choices=choices or ANY_NODE,
    )
    return shape.narrowed(*named_nodes(options.get("nodelist"), options.get("exclude"), layout.nodes))


def _exclusive(options: Options) -> Exclusive | None:
    if "exclusive" not in options:
        return None
    return "user" if options["exclusive"] in ("user", "mcs") else "job"


def _unjudged(options: Options, layout: _Layout) -> Iterator[Unjudged]:
    yield from (Unjudged("quoted", f"--{name}") for name in _UNJUDGED if name in options)
    yield from (Unjudged("quoted", f"--{name}", harmless=True) for name in unknown_in(options))
    if "nodelist" in options and HostList(options["nodelist"]).size != layout.nodes:
        yield Unjudged("quoted", "--nodelist")
    if "switches" in options and not _wants_one_switch(options):
        yield Unjudged("quoted", "--switches")
    if "constraint" in options and not node_choices(options["constraint"], layout.nodes):
        yield Unjudged("features")
    if "reservation" in options:
        yield Unjudged("own_reservation")
    if "|" in options.get("licenses", ""):
        yield Unjudged("licences")
    gpu_items = len(parse_gres(options.get("gres", "")))
    if options.get("gres", "").count(",") >= max(1, gpu_items):
        yield Unjudged("quoted", "the rest of --gres")
    if gpu_items > 1 or any("," in options.get(name, "") for name in ("gpus", "gpus-per-node", "gpus-per-task")):
        yield Unjudged("mix_of_models")
    if layout.gpus_may_move:
        yield Unjudged("more_nodes")
