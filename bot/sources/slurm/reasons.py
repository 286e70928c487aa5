"""Slurm's pending reason codes, in our terms."""

import re

from bot.model import WaitReason
from bot.model.jobs import Cause
from bot.model.statuses import Limit, WaitCode

_REASONS: dict[str, tuple[Cause, WaitCode]] = {
    "None": ("other", "not_looked_at"),
    "Resources": ("resources", "next_in_line"),
    "Priority": ("priority", "behind_others"),
    "Dependency": ("dependency", "dependency"),
    "DependencyNeverSatisfied": ("dependency", "dependency_failed"),
    "BeginTime": ("held", "begin_time"),
    "JobArrayTaskLimit": ("held", "array_limit"),
    "JobHeldUser": ("held", "held_by_owner"),
    "JobHeldAdmin": ("held", "held_by_admin"),
    "JobHoldMaxRequeue": ("held", "requeued_too_often"),
    "ReservationDeleted": ("held", "reservation_deleted"),
    "ReservationInvalid": ("held", "reservation_invalid"),
    "BurstBufferOperation": ("held", "burst_buffer_failed"),
    "ReqNodeNotAvail": ("resources", "nodes_unavailable"),
    "NodeDown": ("resources", "node_down"),
    "Reservation": ("other", "reservation_not_begun"),
    "Licenses": ("other", "licence"),
    "BadConstraints": ("other", "no_such_features"),
    "PartitionDown": ("other", "partition_down"),
    "PartitionInactive": ("other", "partition_inactive"),
    "PartitionConfig": ("other", "partition_size"),
    "PartitionTimeLimit": ("other", "partition_time"),
    "PartitionNodeLimit": ("other", "partition_nodes"),
    "InvalidAccount": ("other", "invalid_account"),
    "InvalidQOS": ("other", "invalid_qos"),
    "QOSNotAllowed": ("other", "qos_not_allowed"),
    "AccountNotAllowed": ("other", "account_not_allowed"),
    "QOSUsageThreshold": ("quota", "share_used_up"),
}
# Slurm files its own holds under the owner's or an administrator's, and only its description tells them apart.
_HOLDS: dict[str, WaitCode] = {
    "launch failure limit": "requeued_too_often",
    "failed requeued held": "launch_failed",
    "requeued in held state": "requeued_and_held",
    "requeued in special exit": "requeued_and_held",
    "holding job": "held_by_slurm",
}
# Limit codes are composed, as in QOSMaxGRESPerUser or AssocGrpGRESMinutes: over a hundred of them.
_LIMIT = re.compile(
    r"(?P<source>QOS|Assoc(?:iation)?)?(?P<bound>Grp|Max|Min)?"
    r"(?P<what>GRES|CPU|Cpu|Mem(?:ory)?|Nodes?|SubmitJobs?|Jobs?|Wall(?:Duration)?|Time|Billing|Resource)"
    r"(?P<minutes>(?:Run)?Min(?:ute)?s)?(?:Per(?P<per>User|Job|Node|Account))?(?:Limit)?"
)
# By the first three letters of what is limited.
_RESOURCES = {
    "gre": "gpu",
    "cpu": "cpu",
    "mem": "memory",
    "nod": "node",
    "sub": "job",
    "job": "job",
    "wal": "time",
    "tim": "time",
    "bil": "billing",
    "res": "resource",
}


def read_reason(code: str, description: str = "") -> tuple[Cause, WaitReason]:
    """An unknown code is kept as it is."""
    said = f"{code} {description}".replace("_", " ").lower()
    if hold := next((ours for phrase, ours in _HOLDS.items() if phrase in said), None):
        needs_an_admin = code == "JobHeldAdmin" and hold != "requeued_too_often"
        return "held", WaitReason("held_by_slurm" if needs_an_admin else hold)
    if code.startswith("Nodes required for job are"):
        code = "ReqNodeNotAvail"
    if code in _REASONS:
        cause, ours = _REASONS[code]
        return cause, WaitReason(ours)
    parts = _LIMIT.fullmatch(code)
    if not parts or not (parts["source"] or parts["bound"]):
        return "other", WaitReason("quoted", code)
    limit = Limit(
        of="account" if (parts["source"] or "").startswith("Assoc") else "qos",
        resource=_RESOURCES[parts["what"][:3].lower()],
        in_minutes=bool(parts["minutes"]),
        per=(parts["per"] or "").lower(),
    )
    if parts["bound"] == "Min":
        return "quota", WaitReason("below_minimum", limit=limit)
    if limit.per in ("job", "node"):
        return "quota", WaitReason("above_limit", limit=limit)
    return "quota", WaitReason("at_limit", limit=limit)
