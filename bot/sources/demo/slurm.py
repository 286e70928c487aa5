"""The simulated Slurm cluster, as the replies that slurmrestd would send."""

from typing import Any

from bot.model.units import DAY, HOUR, MINUTE
from bot.sources.demo.story import SLURM_JOBS, VISITOR, DemoJob, Moment

Json = dict[str, Any]

# Each node's GPU type, its GiB and how many there are.
MACHINES = {f"gpu{n:02}": ("a100_80gb", 80, 4) if n <= 6 else ("h200_141gb", 141, 8) for n in range(1, 9)}


def reply(moment: Moment) -> Json:
    jobs = moment.running(SLURM_JOBS)
    waiting = (
        (DemoJob("", "climate", "ensemble-2", "tern", 8, 50 * MINUTE), "h200", "Resources", ""),
        (DemoJob("", "physics", "lattice-3", "ibis", 4, 2 * HOUR), "a100", "AssocGrpGRES", ""),
        (
            DemoJob("", "chemistry", "md-analyse", VISITOR, 1, 3 * HOUR),
            "a100",
            "Dependency",
            "afterok:4102(unfulfilled)",
        ),
        (DemoJob("", "chemistry", "md-sweep", VISITOR, 2, 20 * MINUTE), "h200", "Priority", ""),
        (DemoJob("", "chemistry", "dft-large", "marten", 8, 45 * MINUTE), "h200", "Priority", ""),
    )
    downscale_ends = moment.began + 17 * HOUR
    ensemble_ends = moment.began + 34 * HOUR
    plans: dict[str, Json] = {
        "ensemble-2": {"start_time": downscale_ends, "scheduled_nodes": "gpu07"},
        "dft-large": {"start_time": ensemble_ends, "scheduled_nodes": "gpu08"},
        "md-sweep": {"start_time": downscale_ends + 36 * HOUR},
    }
    window = (moment.began + 2 * DAY) // HOUR * HOUR
    users = {job.user: job.team for job in SLURM_JOBS}
    return {
        "nodes": [_node(name, [job for job in jobs if job.node == name], moment) for name in MACHINES],
        "jobs": [
            *(_running(4100 + number, job, moment) for number, job in enumerate(jobs)),
            *(
                _job(4200 + n, job, partition, moment)
                | {"state_reason": why, "dependency": after}
                | plans.get(job.name, {})
                for n, (job, partition, why, after) in enumerate(waiting)
            ),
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
            {"account": "physics", "max": {"tres": {"total": [{"type": "gres", "name": "gpu", "count": 8}]}}},
            *({"account": team, "user": user, "is_default": True, "qos": ["normal"]} for user, team in users.items()),
        ],
    }


def _node(name: str, jobs: list[DemoJob], moment: Moment) -> Json:
    model, _, cards = MACHINES[name]
    used = sum(job.gpus for job in jobs)
    node = {
        "name": name,
        "state": ["MIXED" if used else "IDLE"],
        "partitions": [model[:4]],
        "gres": f"gpu:{model}:{cards}(S:0-1)",
        "gres_used": f"gpu:{model}:{used}(IDX:{f'0-{used - 1}' if used else 'N/A'})",
        "cpus": 16 * cards,
        "alloc_cpus": 8 * used,
        "real_memory": 128 * 1024 * cards,
        "alloc_memory": 48 * 1024 * used,
        "boot_time": moment.began - 41 * DAY,
    }
    if name == "gpu06":
        node |= {"state": ["IDLE", "DRAIN"], "reason": "Xid 79 on GPU 2", "reason_set_by_user": "root"}
        node["reason_changed_at"] = moment.began - 5 * HOUR
    return node


def _job(number: int, job: DemoJob, partition: str, moment: Moment) -> Json:
    amounts = f"cpu={8 * job.gpus},mem={48 * job.gpus}G,node=1,gres/gpu={job.gpus}"
    return {
        "job_id": number,
        "name": job.name,
        "job_state": ["PENDING"],
        "partition": partition,
        "qos": "normal",
        "user_name": job.user,
        "group_name": job.team,
        "account": job.team,
        "time_limit": 36 * 60,
        "submit_time": moment.started(job),
        "tres_req_str": amounts,
        "tres_per_node": f"gres/gpu:{job.gpus}",
    }


def _running(number: int, job: DemoJob, moment: Moment) -> Json:
    model, started = MACHINES[job.node][0], moment.started(job)
    record = _job(number, job, model[:4], moment)
    return record | {
        "job_state": ["RUNNING"],
        "nodes": job.node,
        "start_time": started,
        "end_time": started + 36 * HOUR,
        "gres_detail": [f"gpu:{model}:{job.gpus}(IDX:0-{job.gpus - 1})"],
        "tres_alloc_str": record["tres_req_str"],
    }
