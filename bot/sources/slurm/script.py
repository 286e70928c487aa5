"""Read an sbatch script as a job."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from msgspec.structs import replace

from bot.errors import did_you_mean
from bot.languages import tr
from bot.model import Job, Role, Shape, Unjudged, WaitReason, clock
from bot.model.arrays import array_size, array_throttle
from bot.model.hostlist import HostList
from bot.model.jobs import ANY_NODE, Array
from bot.model.text import clip
from bot.model.units import DAY, MINUTE, slurm_seconds
from bot.sources.slurm.constraints import named_nodes, node_choices
from bot.sources.slurm.directives import Options, components, lines_of, number_in, unknown_in
from bot.sources.slurm.gres import parse_gres
from bot.sources.slurm.jobs import licences_in
from bot.sources.slurm.layout import layout_of

_UNLIMITED = 365 * DAY  # as backfill counts it
# These options may keep a job from starting, in ways that we don't weigh.
_UNJUDGED = (
    "bb", "bbf", "contiguous", "core-spec", "deadline", "extra-node-info", "gpus-per-socket", "mcs-label", "nodefile",
    "reboot", "segment", "thread-spec", "consolidate-segments", "spread-segments", "external", "resources",
)  # fmt: skip
_TRAITS = ("qos", "reservation", "dependency", "clusters")  # whose meaning depends on the cluster
_MAY_ASK_FOR_GPUS = re.compile(
    r"(?:^|\s)(?:--gpu|-G|--ntasks-per-gpu|--excl(?!ude)|--(?:gres|tres-per-task)[=\s].*(?:gpu|shard|[$<{]))"
)


def read_script(script: str) -> Job:
    """Raises ValueError for a script that sbatch would refuse, or that asks for no GPUs."""
    read, ignored = lines_of(script)
    jobs = [_component(options) for options in components(read)] if _may_ask_for_gpus(read) else []
    if any(job.gpus for job in jobs):
        return jobs[0] if len(jobs) == 1 else _heterogeneous(jobs)
    if _may_ask_for_gpus(ignored):
        raise ValueError(
            tr("it asks for no GPUs; sbatch ignores #SBATCH lines that are indented or come after a command")
        )
    gres = re.search(r"--gres[=\s](\w{1,40})", " ".join(read))
    if gres and gres[1] != "gpu" and (meant := did_you_mean(gres[1], ["gpu"])):
        raise ValueError(tr("it asks for no GPUs, only for the GRES {name}.", name=gres[1]) + meant)
    raise ValueError(tr("it asks for no GPUs"))


def _may_ask_for_gpus(lines: list[str]) -> bool:
    """A line that is only a placeholder may stand for any option."""
    return any(_MAY_ASK_FOR_GPUS.search(line) or line.lstrip().startswith(("$", "<", "{")) for line in lines)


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
        division=None,
        stopped_by=tuple(dict.fromkeys(reason for job in jobs for reason in job.stopped_by)),
        partitions=(),
        seconds=max((job.seconds for job in jobs if job.seconds), default=None),
        unjudged=tuple(dict.fromkeys(unjudged)),
    )


def _component(options: Options) -> Job:
    layout = layout_of(options)
    choices = node_choices(options["constraint"], layout.nodes) if "constraint" in options else None
    by_name = named_nodes(options.get("nodelist"), options.get("exclude"), layout.nodes)
    shape = replace(layout.shape, node_choices=choices or ANY_NODE).narrowed(*layout.hardware, *by_name)
    seconds = _seconds(options, "time")
    throttle = array_throttle(options.get("array", ""))
    return Job(
        roles=(Role(shape, layout.nodes, same="rack" if _wants_one_switch(options) else None),),
        name=options.get("job-name", ""),
        team=options.get("account"),
        tasks=array_size(options.get("array", "")),
        array=Array(throttle, running=0, ended=0) if throttle else None,
        total_gpus=layout.total_gpus,
        division=layout.division,
        written_for="sbatch",
        spread="own nodes",
        partitions=tuple(filter(None, options.get("partition", "").split(","))),
        seconds=_seconds(options, "time-min") or seconds,  # backfill cuts it as short as it must
        licences=licences_in(options.get("licenses")),
        traits=tuple((name, options[name]) for name in _TRAITS if options.get(name)),
        unjudged=tuple(_unjudged(options, shape, layout.nodes)),
        stopped_by=tuple(_holds(options)),
    )


def _seconds(options: Options, name: str) -> int | None:
    if name not in options:
        return None
    seconds = 0 if options[name] == "-1" else slurm_seconds(options[name])
    if seconds is None:
        value = clip(options[name], 40)
        raise ValueError(tr("--{option}={value} is not a time, such as 8:00:00", option=name, value=value))
    return math.ceil(seconds / MINUTE) * MINUTE or _UNLIMITED


def _wants_one_switch(options: Options) -> bool:
    return options.get("switches", "").partition("@")[0] == "1"


def _holds(options: Options) -> Iterator[WaitReason]:
    if "hold" in options:
        yield WaitReason("held", "owner")
    if "begin" in options and not _has_come(options["begin"]):
        yield WaitReason("begin_time")


def _has_come(begin: str) -> bool:
    """A time of day that is past means tomorrow's."""
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(begin).timestamp() <= clock.now()
    return bool(re.fullmatch(r"(?i)today|now(?:\+0+[a-z]*)?", begin))


def _unjudged(options: Options, shape: Shape, nodes: int) -> Iterator[Unjudged]:
    yield from (Unjudged("quoted", f"--{name}") for name in _UNJUDGED if name in options)
    yield from (Unjudged("quoted", f"--{name}", harmless=True) for name in unknown_in(options))
    if "nodelist" in options and HostList(options["nodelist"]).size != nodes:
        yield Unjudged("quoted", "--nodelist")
    if "cpus-per-gpu" in options and shape.threads == 1:  # 22.05 often fails to lay this out, and holds the job
        yield Unjudged("quoted", "--cpus-per-gpu")
    if "gpus-per-task" in options and 0 < number_in(options, "ntasks") < number_in(options, "ntasks-per-node"):
        yield Unjudged("quoted", "--ntasks-per-node")  # 22.05 refuses that, and later releases may lower it
    if "overcommit" in options and options.keys() & {"cpus-per-task", "gpus-per-task", "tres-per-task"}:
        yield Unjudged("quoted", "--overcommit")  # 24.11 may refuse that, or never start it
    if "switches" in options and not _wants_one_switch(options):
        yield Unjudged("quoted", "--switches")
    if "constraint" in options and not node_choices(options["constraint"], nodes):
        yield Unjudged("features")
    if "|" in options.get("licenses", ""):
        yield Unjudged("licences")
    if len(parse_gres(options.get("tres-per-task", ""))) < len(re.findall("[^,]+", options.get("tres-per-task", ""))):
        yield Unjudged("quoted", "--tres-per-task")
    is_a_list = any("," in options.get(name, "") for name in ("gpus", "gpus-per-node", "gpus-per-task"))
    if is_a_list or len(parse_gres(options.get("gres", ""))) > 1:
        yield Unjudged("mix_of_models")
