"""Slurm records for tests, shaped as in 24.05 and later."""

import json


def as_json(**reply):
    return json.dumps(reply).encode()


def wrapped(number):
    return {"set": True, "infinite": False, "number": number}


def node(name, used=0, state=("IDLE",), **more):
    return {
        "name": name,
        "state": list(state),
        "partitions": ["main"],
        "gres": "gpu:a100:4",
        "gres_used": f"gpu:a100:{used}(IDX:{f'0-{used - 1}' if used else 'N/A'})",
        "cpus": 32,
        "real_memory": 256000,
        **more,
    }


def job(number, nodes, gpus, **more):
    return {
        "job_id": number,
        "name": f"job-{number}",
        "job_state": ["RUNNING"],
        "account": "lab",
        "user_name": "otter",
        "partition": "main",
        "nodes": nodes,
        "gres_detail": [f"gpu:a100:{gpus}(IDX:0-{gpus - 1})"] if gpus else [],
        "time_limit": wrapped(600),
        **more,
    }


def reservation(name, nodes, start, end, *flags):
    return {"name": name, "node_list": nodes, "start_time": wrapped(start), "end_time": wrapped(end), "flags": flags}


def pending(number, per_node, **more):
    return job(number, "", None, job_state=["PENDING"], tres_per_node=per_node, **{"state_reason": "Resources", **more})
