"""Slurm's pending reason codes in plain words."""

import re

from bot.model import Cause

_REASONS: dict[str, tuple[Cause, str]] = {
    "None": ("other", "not looked at by the scheduler yet"),
    "Resources": ("resources", "next in line, waiting for GPUs to come free"),
    "Priority": ("priority", "behind jobs of higher priority"),
    "Dependency": ("dependency", "waiting for another job to finish"),
    "DependencyNeverSatisfied": ("dependency", "depends on a job that failed, so it will never start"),
    "BeginTime": ("held", "asked to start later"),
    "JobArrayTaskLimit": ("held", "its array already runs as many tasks as it may"),
    "JobHeldUser": ("held", "held by its owner; scontrol release frees it"),
    "JobHeldAdmin": ("held", "held by an administrator"),
    "JobHoldMaxRequeue": ("held", "held after being requeued too often"),
    "ReqNodeNotAvail": ("resources", "the nodes it needs are down, drained or reserved"),
    "NodeDown": ("resources", "a node that it needs is down"),
    "Reservation": ("other", "waiting for its reservation to begin"),
    "Licenses": ("other", "waiting for a licence"),
    "BadConstraints": ("other", "no node has the features that it asks for"),
    "PartitionDown": ("other", "its partition is down"),
    "PartitionInactive": ("other", "its partition is inactive"),
    "PartitionConfig": ("other", "asks for more than its partition allows"),
    "PartitionTimeLimit": ("other", "asks for more time than its partition allows"),
    "PartitionNodeLimit": ("other", "asks for a number of nodes that its partition doesn't allow"),
    "InvalidAccount": ("other", "its account is not valid"),
    "InvalidQOS": ("other", "its QOS is not valid"),
    "QOSNotAllowed": ("other", "its QOS is not allowed in that partition"),
    "AccountNotAllowed": ("other", "its account is not allowed in that partition"),
    "QOSUsageThreshold": ("quota", "its share of the cluster is used up for now"),
}
# Limit codes are composed, as in QOSMaxGRESPerUser or AssocGrpGRESMinutes: over a hundred of them.
_LIMIT = re.compile(
    r"(?P<source>QOS|Assoc(?:iation)?)?(?P<bound>Grp|Max|Min)?"
    r"(?P<what>GRES|CPU|Cpu|Mem(?:ory)?|Nodes?|SubmitJobs?|Jobs?|Wall(?:Duration)?|Time|Billing|Resource)"
    r"(?P<minutes>(?:Run)?Min(?:ute)?s)?(?:Per(?P<per>User|Job|Node|Account))?(?:Limit)?"
)
_LIMITED = {"gre": "GPU", "cpu": "CPU", "mem": "memory", "nod": "node", "sub": "job", "job": "job"}
_LIMITED |= {"wal": "time", "tim": "time", "bil": "billing", "res": "resource"}


def explain(code: str) -> tuple[Cause, str]:
    """An unknown code is shown as it is."""
    if code in _REASONS:
        return _REASONS[code]
    if code.startswith("Nodes required for job are"):
        return _REASONS["ReqNodeNotAvail"]
    limit = _LIMIT.fullmatch(code)
    if not limit or not (limit["source"] or limit["bound"]):
        return "other", code
    what = _LIMITED[limit["what"][:3].lower()] + ("-minutes" if limit["minutes"] else "")
    whose = "its account" if (limit["source"] or "").startswith("Assoc") else "its QOS"
    if limit["bound"] == "Min":
        return "quota", f"asks for less than the {what} minimum of {whose}"
    if limit["per"] in ("Job", "Node"):
        return "quota", f"asks for more than the {what} limit per {limit['per'].lower()} of {whose}"
    per = f" per {limit['per'].lower()}" if limit["per"] else ""
    return "quota", f"at the {what} limit{per} of {whose}"
