"""Jobs that will wait for ever, because each holds what another needs."""

from collections.abc import Sequence

from bot.engine import copies, find_placement
from bot.model import Job, Member, Snapshot
from bot.model.jobs import JobKey
from bot.model.reasons import Deadlock, OwnOldPod

_NODE_CHECKS = 30_000  # past this many, only the largest jobs are looked at


def find_deadlocks(snapshot: Snapshot, jobs: Sequence[Job]) -> dict[JobKey, Deadlock | OwnOldPod]:
    if snapshot.profile.starts_jobs_whole:
        return {}
    partly_running = sorted((job for job in jobs if job.holders and job.waiting), key=lambda job: -job.gpus_held)
    affordable = partly_running[: max(2, _NODE_CHECKS // (3 * max(1, len(snapshot.nodes))))]
    stuck = [job for job in affordable if _lacks_only_room(job) and not find_placement(snapshot, job)]
    found: dict[JobKey, Deadlock | OwnOldPod] = {}
    found |= _starving_each_other(snapshot, [job for job in stuck if job.is_gang])
    for job in stuck:
        if old_pod := _own_old_pod(snapshot, job):
            found[job.key] = old_pod
    return found


def _lacks_only_room(job: Job) -> bool:
    return all(part.wait and part.wait.cause == "resources" for part in job.waiting)


def _starving_each_other(snapshot: Snapshot, gangs: list[Job]) -> dict[JobKey, Deadlock]:
    """Those that stay stuck even once all other work has finished, and that would start if the rest of them went."""
    while len(gangs) > 1:
        only_them = _with_only(snapshot, [holder for job in gangs for holder in job.holders])
        still_stuck = [job for job in gangs if not find_placement(only_them, job)]
        if still_stuck == gangs:
            break
        gangs = still_stuck
    starved = [job for job in gangs if len(gangs) > 1 and find_placement(_with_only(snapshot, job.holders), job)]
    if len(starved) < 2:
        return {}
    return {job.key: Deadlock(tuple(other.label for other in starved if other is not job)) for job in starved}


def _own_old_pod(snapshot: Snapshot, job: Job) -> OwnOldPod | None:
    """A rolling update stops an old pod only once a new one runs."""
    newest = job.waiting[-1]
    old = [it for it in job.holders if _is_replaced_by(it, newest) and it.status != "terminating"]
    if not old:
        return None
    placement = find_placement(copies.after_leaving(snapshot, _pods_of(snapshot, old)), newest)
    in_the_way = [holder for holder in old if placement and holder.node in placement.nodes]
    return OwnOldPod(in_the_way[0].name, in_the_way[0].node) if in_the_way else None


def _is_replaced_by(holder: Member, new: Job) -> bool:
    if holder.owner is None or new.owner is None:
        return False
    return holder.owner.role == new.owner.role and holder.owner.revision != new.owner.revision


def _with_only(snapshot: Snapshot, holders: Sequence[Member]) -> Snapshot:
    """The cluster once every pod with GPUs has left, but these."""
    labels = {holder.label for holder in holders}
    return copies.after_leaving(snapshot, [pod for pod in _gpu_pods(snapshot) if pod.label not in labels])


def _pods_of(snapshot: Snapshot, holders: Sequence[Member]) -> list[Member]:
    labels = {holder.label for holder in holders}
    return [pod for pod in _gpu_pods(snapshot) if pod.label in labels]


def _gpu_pods(snapshot: Snapshot) -> list[Member]:
    return [member for node in snapshot.nodes if node.holders for member in node.members if member.gpus]
