"""Where a job could start by preempting, and whom; and who could preempt a job."""

from typing import NamedTuple

from bot.engine import Judgement, Placement, VictimChooser, copies, demands_of, find_placement, preempted_by_its_queue
from bot.model import Job, Member, Snapshot
from bot.model.jobs import key_of, waits_for_hardware


class Preemption(NamedTuple):
    victims: list[Member]
    placement: Placement


def preemption_for(snapshot: Snapshot, job: Job, judgement: Judgement) -> Preemption | None:
    if judgement.verdict != "waits" or judgement.placement:
        return None
    if by_its_queue := preempted_by_its_queue(snapshot, job):
        return _once_its_queue_has_preempted(snapshot, *by_its_queue)
    if not judgement.survey.job.may_preempt:
        return None
    chooser = VictimChooser(snapshot, judgement.survey)
    victims = chooser.least_harmful()
    if not victims and not chooser.candidates:
        return None
    if placement := find_placement(chooser.after_leaving(victims), job):
        return Preemption(victims, placement)

    # Its topology, its rules or its other roles need particular nodes.
    everyone = [member for members in chooser.candidates.values() for member in members]
    placement = find_placement(chooser.after_leaving(everyone), job)
    if placement is None:
        return None
    victims = [member for name in placement.nodes for member in chooser.candidates.get(name, ()) if member.gpus]
    placement = find_placement(chooser.after_leaving(victims), job)
    return Preemption(victims, placement) if placement else None


def _once_its_queue_has_preempted(snapshot: Snapshot, victims: list[Member], job: Job) -> Preemption | None:
    """The job gets its pods only once the victims are gone, so pods that wait already take their room first."""
    if not victims:
        return None
    later = copies.after_leaving(snapshot, victims)
    freed = {victim.node for victim in victims}
    only_freed = copies.with_nodes(later, [node for node in later.nodes if node.name in freed])
    gone = set(map(key_of, victims))
    pods = [pod for pod in snapshot.waiting if pod.already_admitted and waits_for_hardware(pod)]
    unlike = {demands_of(pod): pod for pod in pods if key_of(pod) not in gone}
    places = filter(None, [find_placement(only_freed, pod) for pod in unlike.values()])
    taken = {name for place in places for name in place.nodes}
    placement = find_placement(copies.without_nodes(later, taken), job)
    return Preemption(victims, placement) if placement else None


def could_preempt(snapshot: Snapshot, holder: Member) -> list[str]:
    """The priority classes, QOS or partitions whose jobs could preempt this one, the lowest first."""
    outranking = [*snapshot.outranking("qos", holder.qos), *snapshot.outranking("partition", holder.partition)]
    classes = sorted(snapshot.priorities.items(), key=lambda named: named[1].value)
    for name, priority in classes:
        is_for_people = name and not name.startswith("system-")
        if is_for_people and priority.may_preempt and priority.value > holder.priority:
            outranking.append(name)
    return outranking
