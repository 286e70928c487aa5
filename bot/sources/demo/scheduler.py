"""Start and end simulated jobs at the visitor's word, where a scheduler could."""

from bot.errors import InputError
from bot.sources.demo import kubernetes, slurm
from bot.sources.demo.story import ON_KUBERNETES, ON_SLURM, Changes, DemoJob, End, Moment, Start

ENDINGS = ("COMPLETED", "FAILED", "OUT_OF_MEMORY", "TIMEOUT", "CANCELLED", "PREEMPTED")
_ALL = ON_KUBERNETES + ON_SLURM
# Only those whose end would set nothing else going: a controller replaces its pods, the story
# repeats a job that has no age, and in nlp other jobs wait for the quota.
JOBS = tuple(job for job in _ALL if job.age and not job.controller and job.team != "nlp")
_HOLDS = {
    "Dependency": "it waits for md-run to complete. End that one first",
    "DependencyNeverSatisfied": "it needed md-run to complete, and that didn't",
    "AssocGrpGRES": "its account is at its limit of GPUs. End lattice or lattice-2 first",
}


def start(job: DemoJob, moment: Moment) -> Changes:
    _check_not_ended(job, moment)
    if not moment.waiting((job,)):
        raise InputError(f"{job.name} is running already.")
    if hold := slurm.hold_on(job, moment):
        raise InputError(f"{job.name} can't start: {_HOLDS[hold]}.")
    nodes = _nodes_for(job, moment)
    for node, cards in nodes.items():
        taken = {card for other in _running_on(node, moment) for card in moment.cards(other)}
        free = tuple(card for card in range(cards) if card not in taken)
        if len(free) >= job.gpus:
            started = {**moment.changes.started, job.name: Start(moment.now, node, free[: job.gpus])}
            return moment.changes._replace(started=started)
    raise InputError(f"There is no room for {job.name}. {_how_to_make_room(job, nodes, moment)}")


def end(job: DemoJob, how: str, moment: Moment) -> Changes:
    _check_not_ended(job, moment)
    if moment.waiting((job,)) and how != "CANCELLED":
        raise InputError(f"{job.name} hasn't started. Start it first, or cancel it.")
    return moment.changes._replace(ended={**moment.changes.ended, job.name: End(moment.now, how)})


def _check_not_ended(job: DemoJob, moment: Moment) -> None:
    if job.name in moment.changes.ended:
        raise InputError(f"{job.name} has ended already.")


def _nodes_for(job: DemoJob, moment: Moment) -> dict[str, int]:
    """Those in service that have the GPUs that it wants, and how many each has."""
    nodes = {name: machine.cards for name, machine in kubernetes.MACHINES.items() if machine.model == job.wants}
    nodes |= {name: cards for name, (_, _, cards) in slurm.MACHINES.items() if slurm.partition_of(name) == job.wants}
    closed = {slurm.DRAINED_NODE, *(name for name in nodes if moment.down_since(name) or moment.drained_since(name))}
    return {name: cards for name, cards in nodes.items() if name not in closed}


def _running_on(node: str, moment: Moment) -> list[DemoJob]:
    return [job for job in moment.running(_ALL) if job.node == node]


def _how_to_make_room(job: DemoJob, nodes: dict[str, int], moment: Moment) -> str:
    for node, cards in nodes.items():
        in_the_way = [other.name for other in _running_on(node, moment)]
        if cards >= job.gpus and {other.name for other in JOBS}.issuperset(in_the_way):
            return f"End {' and '.join(in_the_way)} first, to empty {node}."
    return f"No node in service can give it {job.gpus} GPUs."
