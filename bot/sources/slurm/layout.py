"""How a script's options divide its tasks and GPUs among nodes, and what each node must then give."""

import math
import re
from typing import Literal, NamedTuple

from msgspec.structs import replace

from bot.languages import tr
from bot.model import Requirement, Shape
from bot.model.amounts import Amounts
from bot.model.division import Division, Rates, Total
from bot.model.hostlist import HostList
from bot.model.jobs import Exclusive
from bot.model.text import clip
from bot.sources.slurm.constraints import CORES, SOCKETS, THREADS
from bot.sources.slurm.directives import MOST, Options, number_in, size_in
from bot.sources.slurm.gres import MOST_DEVICES, Gres, other_gres, parse_gres
from bot.sources.slurm.jobs import shape_of

_HARDWARE = {"sockets-per-node": SOCKETS, "cores-per-socket": CORES, "threads-per-core": THREADS}
_SOCKET_OPTIONS = ("sockets-per-node", "cores-per-socket", "ntasks-per-socket")
_HINTS = ("multithread", "nomultithread", "compute_bound", "memory_bound")


class Layout(NamedTuple):
    shape: Shape  # of the fullest node, when it is divided evenly among the fewest
    nodes: int
    total_gpus: int
    division: Division | None  # unless there is only one way
    hardware: list[Requirement]  # the sockets, cores and threads that each node must have


def layout_of(options: Options) -> Layout:
    """Raises ValueError for counts that contradict each other."""
    options = _with_the_hint_followed(options)
    in_all, per_node, per_task = _gpus_in_all(options), _gpus_per_node(options), _gpus_per_task(options)
    division = _division(options, *(gres.count if gres else 0 for gres in (in_all, per_node, per_task)))
    nodes = division.least_nodes
    shape = _shape(options, per_node or in_all or per_task or Gres("gpu", None, 0))
    tasks_each, gpus_each = division.evenly(nodes)
    shape = shape.with_part(division.rates, tasks_each, gpus_each)
    by_the_task = number_in(options, "ntasks") * division.rates.gpus_per_task
    total_gpus = (in_all.count if in_all else by_the_task) or nodes * shape.gpus
    if not total_gpus and shape.exclusive == "job":  # it gets all that its nodes have
        if "mem-per-gpu" in options:
            raise ValueError(tr("--mem-per-gpu needs a number of GPUs beside it"))
        shape = replace(shape, gpus=1, left_to_defaults=(*shape.left_to_defaults, "gpus"))
        division, total_gpus = replace(division, gpus=Total(), rates=replace(division.rates, gpus_per_task=0)), nodes
    hardware = _hardware_asked_for(options, tasks_each)
    return Layout(shape, nodes, total_gpus, None if division.is_fixed else division, hardware)


def _with_the_hint_followed(options: Options) -> Options:
    """A hint yields to the options about threads, and overrides those about sockets."""
    if "hint" not in options or options.keys() & {"ntasks-per-core", "threads-per-core"}:
        return options
    hint = options["hint"].lower()
    if hint not in _HINTS:
        raise ValueError(tr("sbatch would refuse “{word}” in an #SBATCH line", word=clip(f"--hint={hint}", 40)))
    others = {name: value for name, value in options.items() if name not in _HARDWARE}
    return others if hint == "multithread" else others | {"threads-per-core": "1"}


def _division(options: Options, gpus: int, gpus_per_node: int, gpus_per_task: int) -> Division:
    fewest, most = _node_range(options)
    tasks, tasks_per_node = _tasks(options, fewest, most, gpus, gpus_per_node, gpus_per_task)
    fewest, most = _nodes_for_tasks(fewest, most, tasks, tasks_per_node)
    fewest, most = _nodes_for_gpus(fewest, most, gpus, gpus_per_node)

    # Every node must have room for --ntasks-per-node, even one that gets fewer.
    each = tasks_per_node or 1
    task_total = Total(tasks, 1, tasks) if tasks and not tasks_per_node else Total(0, each, each)
    if gpus and not (gpus_per_node or gpus_per_task):
        gpu_total = Total(gpus, 1, min(gpus, MOST_DEVICES))
    else:
        gpu_total = Total(0, gpus_per_node, gpus_per_node)
    rates = _rates(options, 0 if gpus_per_node else gpus_per_task)
    takes_most = "nodes" in options and "use-min-nodes" not in options and most > fewest
    return Division(task_total, gpu_total, fewest, most, rates, takes_most)


def _node_range(options: Options) -> tuple[int, int]:
    if "nodes" not in options:
        return max(1, HostList(options.get("nodelist", "")).size), MOST
    counts = re.split("[-,]", options["nodes"].partition(":")[0])  # as in 2-4, or 1,2,8
    fewest, most = (number_in({"nodes": count}, "nodes") for count in (counts[0], counts[-1] or counts[0]))
    if fewest > most:
        raise ValueError(tr("--nodes takes the smaller number first"))
    return fewest, most


def _nodes_for_tasks(fewest: int, most: int, tasks: int, tasks_per_node: int) -> tuple[int, int]:
    if tasks:
        fewest, most = min(fewest, tasks), min(most, tasks)  # as sbatch does, with a warning
    if tasks and tasks_per_node:
        fewest = max(fewest, math.ceil(tasks / tasks_per_node))
        if fewest > most:
            message = tr(
                "{tasks} tasks don't fit on {nodes} nodes at {each} on each",
                tasks=tasks,
                nodes=most,
                each=tasks_per_node,
            )
            raise ValueError(message)
    return fewest, most


def _nodes_for_gpus(fewest: int, most: int, gpus: int, gpus_per_node: int) -> tuple[int, int]:
    if gpus and gpus < fewest:
        raise ValueError(
            tr(
                "it asks for {nodes} nodes, which need a GPU each, and its GPU total is only {total}",
                nodes=fewest,
                total=gpus,
            )
        )
    if gpus and gpus_per_node:
        if gpus % gpus_per_node or not fewest <= gpus // gpus_per_node <= most:
            raise ValueError(
                tr("it asks for {total} GPUs in all, but for only {each} on each node", total=gpus, each=gpus_per_node)
            )
        fewest = most = gpus // gpus_per_node
    return fewest, max(fewest, min(most, gpus or most))


def _tasks(
    options: Options, fewest: int, most: int, gpus: int, gpus_per_node: int, gpus_per_task: int
) -> tuple[int, int]:
    """In all, and on each node. Either is 0 if nothing settles it."""
    tasks, per_node = number_in(options, "ntasks"), number_in(options, "ntasks-per-node")
    if per_gpu := number_in(options, "ntasks-per-gpu"):
        tasks, per_node = tasks or gpus * per_gpu, gpus_per_node * per_gpu
    # sbatch itself works out the tasks only where the nodes are settled, and checks the GPUs before slurmctld can.
    knows_its_tasks = tasks or gpus or fewest == most or (per_node and "nodes" not in options)
    if gpus_per_task and not knows_its_tasks:
        raise ValueError(tr("--gpus-per-task needs --ntasks or --gpus beside it"))
    if not tasks and per_node:
        tasks = max(fewest, gpus // gpus_per_node if gpus_per_node else 0) * per_node
    if not tasks and fewest == most and options.keys() & set(_HARDWARE):
        tasks = fewest * math.prod(number_in(options, name) or 1 for name in _HARDWARE)
    if not gpus_per_task:
        return tasks, per_node

    tasks = tasks or gpus // gpus_per_task
    per_node = per_node or gpus_per_node // gpus_per_task
    contradicts_the_total = gpus and gpus != tasks * gpus_per_task
    if contradicts_the_total or (gpus_per_node and gpus_per_node != per_node * gpus_per_task):
        raise ValueError(tr("its tasks times --gpus-per-task don't make the GPUs that it asks for"))
    return tasks, per_node


def _gpus(options: Options, name: str) -> Gres | None:
    if name not in options:
        return None
    if not re.fullmatch(r"(?:[\w.+-]+:)?[0-9]{1,6}(?:,.*)?", options[name]):
        value = clip(options[name], 40)
        raise ValueError(tr("--{option} takes [TYPE:]NUMBER, not “{value}”", option=name, value=value))
    return parse_gres(f"gpu:{options[name].partition(',')[0]}")[0]


def _gpus_in_all(options: Options) -> Gres | None:
    per_gpu = number_in(options, "ntasks-per-gpu")
    if per_gpu and "gpus" not in options and not _gpus_per_node(options):
        return Gres("gpu", None, math.ceil(number_in(options, "ntasks") / per_gpu))
    return _gpus(options, "gpus")


def _gpus_per_node(options: Options) -> Gres | None:
    if per_socket := _gpus(options, "gpus-per-socket"):
        return replace(per_socket, count=per_socket.count * (number_in(options, "sockets-per-node") or 1))
    return next(iter(parse_gres(options.get("gres", ""))), None) or _gpus(options, "gpus-per-node")


def _gpus_per_task(options: Options) -> Gres | None:
    return _gpus(options, "gpus-per-task") or next(iter(parse_gres(options.get("tres-per-task", ""))), None)


def _rates(options: Options, gpus_per_task: int) -> Rates:
    per_task, per_gpu = number_in(options, "cpus-per-task"), number_in(options, "cpus-per-gpu")
    if per_task and per_gpu:
        raise ValueError(tr("sbatch takes only one of --cpus-per-task and --cpus-per-gpu"))
    return Rates(
        cpu_per_task=0 if "overcommit" in options else 1000 * (per_task or 1),
        cpu_per_gpu=1000 * per_gpu,
        least_cpu=1000 * max(1, per_task, number_in(options, "mincpus")),
        gpus_per_task=gpus_per_task,
    )


def _shape(options: Options, gpus: Gres) -> Shape:
    """All but what depends on a node's part of the job."""
    memory = {name: size_in(options, name) for name in ("mem", "mem-per-cpu", "mem-per-gpu") if name in options}
    if len(memory) > 1:
        raise ValueError(tr("sbatch takes only one of --mem, --mem-per-cpu and --mem-per-gpu"))
    defaults: list[Literal["cpu", "memory"]] = [] if options.keys() & {"cpus-per-task", "cpus-per-gpu"} else ["cpu"]
    if not memory:
        defaults.append("memory")
    amounts = Amounts(other_gres(options.get("gres", "")), memory=memory.get("mem", 0))
    if disk := size_in(options, "tmp"):
        amounts = amounts.but(tmp=disk)
    return replace(
        shape_of(gpus),
        amounts=amounts,
        memory_per_cpu=memory.get("mem-per-cpu"),
        takes_all_memory=0 in memory.values(),
        left_to_defaults=tuple(defaults),
        exclusive=_exclusive(options),
        memory_per_gpu=memory.get("mem-per-gpu"),
        threads=number_in(options, "threads-per-core") or None,
        cpus_per_task=None if "cpus-per-gpu" in options else number_in(options, "cpus-per-task") or 1,
        tasks_per_core=number_in(options, "ntasks-per-core") or None,
        minds_sockets=_minds_sockets(options),
    )


def _exclusive(options: Options) -> Exclusive | None:
    if "exclusive" not in options:
        return None
    return "user" if options["exclusive"] in ("user", "mcs") else "job"


def _minds_sockets(options: Options) -> Literal["cores", "gpus"] | None:
    if any(name in options for name in _SOCKET_OPTIONS):
        return "cores"
    return "gpus" if "enforce-binding" in options.get("gres-flags", "") else None


def _hardware_asked_for(options: Options, tasks_per_node: int) -> list[Requirement]:
    least = {label: number_in(options, name) for name, label in _HARDWARE.items()}
    if per_socket := number_in(options, "ntasks-per-socket"):
        least[SOCKETS] = max(least[SOCKETS], math.ceil(tasks_per_node / per_socket))
    return [Requirement(label, "Gt", (str(count - 1),)) for label, count in least.items() if count > 1]
