"""Slurm's pending reason codes, in our terms."""

import re
from functools import lru_cache

from bot.model import WaitReason
from bot.model.jobs import Cause
from bot.model.statuses import Limit, WaitAbout

_REASONS: dict[str, tuple[Cause, WaitReason]] = {
    "None": ("other", WaitReason("not_looked_at")),
    "Resources": ("resources", WaitReason("next_in_line")),
    "Priority": ("priority", WaitReason("behind_others")),
    "Dependency": ("dependency", WaitReason("dependency")),
    "DependencyNeverSatisfied": ("dependency", WaitReason("dependency_failed")),
    "BeginTime": ("held", WaitReason("begin_time")),
    "JobArrayTaskLimit": ("held", WaitReason("array_limit")),
    "JobHeldUser": ("held", WaitReason("held", "owner")),
    "JobHeldAdmin": ("held", WaitReason("held", "admin")),
    "JobHoldMaxRequeue": ("held", WaitReason("held", "requeues")),
    "ReservationDeleted": ("held", WaitReason("held", "lost_reservation")),
    "ReservationInvalid": ("held", WaitReason("held", "reservation")),
    "BurstBufferOperation": ("held", WaitReason("held", "burst_buffer")),
    "ReqNodeNotAvail": ("resources", WaitReason("nodes_unavailable")),
    "NodeDown": ("resources", WaitReason("nodes_unavailable", "down")),
    "Reservation": ("other", WaitReason("waits_for", "reservation")),
    "Licenses": ("other", WaitReason("waits_for", "licence")),
    "BadConstraints": ("other", WaitReason("no_such", "features")),
    "PartitionDown": ("other", WaitReason("stopped", "down")),
    "PartitionInactive": ("other", WaitReason("stopped", "inactive")),
    "PartitionConfig": ("other", WaitReason("above_limit", "partition")),
    "PartitionTimeLimit": ("other", WaitReason("above_limit", "time")),
    "PartitionNodeLimit": ("other", WaitReason("above_limit", "nodes")),
    "InvalidAccount": ("other", WaitReason("no_such", "account")),
    "InvalidQOS": ("other", WaitReason("no_such", "qos")),
    "QOSNotAllowed": ("other", WaitReason("not_allowed", "qos")),
    "AccountNotAllowed": ("other", WaitReason("not_allowed", "account")),
    "QOSUsageThreshold": ("quota", WaitReason("at_limit", "share")),
}
# Slurm files its own holds under the owner's or an administrator's, and only its description tells them apart.
_HOLDS: dict[str, WaitAbout] = {
    "launch failure limit": "requeues",
    "failed requeued held": "launch",
    "requeued in held state": "requeue",
    "requeued in special exit": "requeue",
    "holding job": "error",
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


@lru_cache(maxsize=1024)
def read_reason(code: str, description: str = "") -> tuple[Cause, WaitReason]:
    """An unknown code is kept as it is."""
    said = f"{code} {description}".replace("_", " ").lower()
    if hold := next((ours for phrase, ours in _HOLDS.items() if phrase in said), None):
        needs_an_admin = code == "JobHeldAdmin" and hold != "requeues"
        return "held", WaitReason("held", "error" if needs_an_admin else hold)
    if code.startswith("Nodes required for job are"):
        code = "ReqNodeNotAvail"
    if code in _REASONS:
        return _REASONS[code]
    parts = _LIMIT.fullmatch(code)
    if not parts or not (parts["source"] or parts["bound"]):
        return "other", WaitReason("quoted", name=code)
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
