"""The simulated Slurm cluster, as the replies that slurmrestd would send."""

import math
from collections.abc import Sequence
from typing import Any

from bot.model.units import DAY, HOUR, MINUTE
from bot.sources.demo import last_day
from bot.sources.demo.story import ON_SLURM, SLURM_JOBS, SLURM_QUEUE, DemoJob, End, Moment

Json = dict[str, Any]

# Each node's GPU type, its GiB and how many there are.
MACHINES = {f"gpu{n:02}": ("a100_80gb", 80, 4) if n <= 6 else ("h200_141gb", 141, 8) for n in range(1, 9)}
DRAINED_NODE = "gpu06"
IDS = {
    **{past.job.name: 4000 + number for number, past in enumerate(last_day.SLURM_JOBS)},
    **{job.name: 4100 + number for number, job in enumerate(SLURM_JOBS)},
    **{job.name: 4200 + number for number, job in enumerate(SLURM_QUEUE)},
}
_LIMITED_ACCOUNT, _ITS_GPUS = "physics", 8
_AFTER_OK = {"md-analyse": "md-run"}
_IN_LINE = {"ensemble-2": "Resources", "md-sweep": "Priority", "dft-large": "Priority"}
# As waitpid gives them: an exit code in the high byte, or else a signal.
_WAIT_STATUSES = {"FAILED": 1 << 8, "OUT_OF_MEMORY": 253, "TIMEOUT": 15, "CANCELLED": 15, "PREEMPTED": 15}


def partition_of(node: str) -> str:
    return MACHINES[node][0][:4]


def hold_on(job: DemoJob, moment: Moment) -> str | None:
    """Slurm's reason, if a waiting job couldn't start even with room for it."""
    if earlier := _AFTER_OK.get(job.name):
        end = moment.changes.ended.get(earlier)
        if end is None:
            return "Dependency"
        if end.how != "COMPLETED":
            return "DependencyNeverSatisfied"
    held = sum(other.gpus for other in moment.running(ON_SLURM) if other.team == job.team)
    return "AssocGrpGRES" if job.team == _LIMITED_ACCOUNT and held + job.gpus > _ITS_GPUS else None


def reply(moment: Moment) -> Json:
    jobs = moment.running(ON_SLURM)
    window = (moment.began + 2 * DAY) // HOUR * HOUR
    users = {job.user: job.team for job in SLURM_JOBS}
    return {
        "nodes": [_node(name, [job for job in jobs if job.node == name], moment) for name in MACHINES],
        "jobs": [
            *(_running(job, moment) for job in jobs),
            *(_waiting(job, moment) for job in moment.waiting(ON_SLURM)),
            *(_ended(job, end, moment) for job, end in moment.ended(ON_SLURM)),
        ],
        "partitions": [
            {"name": name, "state": "UP", "flags": [], "max_time_limit": 3 * 24 * 60} for name in ("a100", "h200")
        ],
        "reservations": [
            {
                "name": "firmware",
                "node_list": "gpu[01-04]",
                "flags": ["MAINT"],
                "start_time": window,
                "end_time": window + 4 * HOUR,
            }
        ],
        "qos": [
            {
                "name": "normal",
                "limits": {"max": {"tres": {"per": {"user": [{"type": "gres", "name": "gpu", "count": 16}]}}}},
            }
        ],
        "associations": [
            {
                "account": _LIMITED_ACCOUNT,
                "max": {"tres": {"total": [{"type": "gres", "name": "gpu", "count": _ITS_GPUS}]}},
            },
            *({"account": team, "user": user, "is_default": True, "qos": ["normal"]} for user, team in users.items()),
        ],
    }


def _gres(node: str, cards: Sequence[int]) -> str:
    return f"gpu:{MACHINES[node][0]}:{len(cards)}(IDX:{','.join(map(str, sorted(cards))) or 'N/A'})"


def _node(name: str, jobs: list[DemoJob], moment: Moment) -> Json:
    model, _, cards = MACHINES[name]
    used = sum(job.gpus for job in jobs)
    node = {
        "name": name,
        "state": ["MIXED" if used else "IDLE"],
        "partitions": [partition_of(name)],
        "gres": f"gpu:{model}:{cards}(S:0-1)",
        "gres_used": _gres(name, [card for job in jobs for card in moment.cards(job)]),
        "cpus": 16 * cards,
        "alloc_cpus": 8 * used,
        "real_memory": 128 * 1024 * cards,
        "alloc_memory": 48 * 1024 * used,
        "boot_time": moment.began - 41 * DAY,
    }
    if name == DRAINED_NODE:
        node |= {"state": ["IDLE", "DRAIN"], "reason": "Xid 79 on GPU 2", "reason_set_by_user": "root"}
        node["reason_changed_at"] = moment.began - 5 * HOUR
    return node


def tres_of(job: DemoJob) -> str:
    return f"cpu={job.cpus_held},mem={job.gib_held}G,node=1,gres/gpu={job.gpus}"


def minutes_allowed(job: DemoJob, end: End | None, moment: Moment) -> int:
    """One that is made to time out ends as if its limit had been cut to the time that it had run."""
    seconds = end.at - moment.started(job) if end and end.how == "TIMEOUT" else job.limit
    return math.ceil(seconds / MINUTE)


def _job(job: DemoJob, moment: Moment) -> Json:
    return {
        "job_id": IDS[job.name],
        "name": job.name,
        "job_state": ["PENDING"],
        "partition": job.wants or partition_of(job.node),
        "qos": "normal",
        "user_name": job.user,
        "group_name": job.team,
        "account": job.team,
        "time_limit": minutes_allowed(job, None, moment),
        "submit_time": moment.submitted(job),
        "tres_req_str": tres_of(job),
        "tres_per_node": f"gres/gpu:{job.gpus}",
    }


def _waiting(job: DemoJob, moment: Moment) -> Json:
    reason = hold_on(job, moment) or _IN_LINE.get(job.name, "None")
    record = _job(job, moment) | {"state_reason": reason} | _plans(moment).get(job.name, {})
    if state := {"Dependency": "unfulfilled", "DependencyNeverSatisfied": "failed"}.get(reason):
        record["dependency"] = f"afterok:{IDS[_AFTER_OK[job.name]]}({state})"
    return record


def _plans(moment: Moment) -> dict[str, Json]:
    """Backfill's, which hold only until the visitor starts or ends a job in their partition."""
    changed = {*moment.changes.started, *moment.changes.ended}
    if any((job.wants or partition_of(job.node)) == "h200" for job in ON_SLURM if job.name in changed):
        return {}
    downscale_ends = moment.began + 17 * HOUR
    ensemble_ends = moment.began + 34 * HOUR
    return {
        "ensemble-2": {"start_time": downscale_ends, "scheduled_nodes": "gpu07"},
        "dft-large": {"start_time": ensemble_ends, "scheduled_nodes": "gpu08"},
        "md-sweep": {"start_time": downscale_ends + 36 * HOUR},
    }


def _ended(job: DemoJob, end: End, moment: Moment) -> Json:
    record = _running(job, moment) if job.node else _job(job, moment) | {"start_time": end.at}
    record |= {"job_state": [end.how], "end_time": end.at, "gres_detail": []}
    if job.node:
        record["exit_code"] = _WAIT_STATUSES.get(end.how, 0)
    return record | {"time_limit": minutes_allowed(job, end, moment)}


def _running(job: DemoJob, moment: Moment) -> Json:
    record, started = _job(job, moment), moment.started(job)
    return record | {
        "job_state": ["RUNNING"],
        "nodes": job.node,
        "start_time": started,
        "end_time": started + job.limit,
        "gres_detail": [_gres(job.node, moment.cards(job))],
        "tres_alloc_str": record["tres_req_str"],
    }
