"""Text output, for what some release offers in no other form. It becomes records as JSON would give them."""

import re
from datetime import datetime

from bot.sources.slurm.gres import parse_gres, parse_tres
from bot.sources.slurm.records import NodeRecord, ReservationRecord, Tree

QOS_FIELDS = "name,flags,grptres,maxtrespu,maxtrespa,maxtres,maxtrespernode,grpjobs,maxjobspu,maxjobspa,maxwall"
ASSOCIATION_FIELDS = (
    "cluster,account,user,partition,parentname,defaultqos,qos,grptres,maxtres,maxtrespernode,grpjobs,maxjobs,maxwall"
)
_FREE_TEXT = re.compile(r"\s(?:Reason|Comment|Extra)=")
_REASON = re.compile(r"\sReason=(.*?)(?: \[([^\s@\]]+)@([^\s\]]+)\])?(?:[\r\n]|$| (?:Comment|Extra|InstanceId)=)")
_STATE_MARKS = {
    "*": "NOT_RESPONDING",
    "~": "POWERED_DOWN",
    "#": "POWERING_UP",
    "%": "POWERING_DOWN",
    "$": "MAINTENANCE",
}


def _records(text: str, first_key: str) -> list[dict[str, str]]:
    """scontrol's Key=value records, on one line or several. An empty result is a sentence."""
    return [_fields(chunk) for chunk in _chunks(text, first_key)]


def _chunks(text: str, first_key: str) -> list[str]:
    return re.split(rf"(?m)(?:^|\r)[ \t]*(?={first_key}=)", text)[1:]


def _fields(record: str) -> dict[str, str]:
    """A key's first value counts, because a later one may be part of what someone wrote."""
    fields: dict[str, str] = {}
    for key, value in re.findall(r"(?:^|\s)(\w+)=(\S*)", record):
        means_nothing = value in ("(null)", "N/A") or (value == "ALL" and key != "Nodes")
        fields.setdefault(key, "" if means_nothing else value)
    return fields


def minutes(text: str) -> int | None:
    """From [days-]hours:minutes:seconds; None for UNLIMITED."""
    found = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):\d+", text)
    return int(found[1] or 0) * 1440 + int(found[2]) * 60 + int(found[3]) if found else None


def _time(text: str) -> int:
    return int(text) if text.isdecimal() else int(datetime.fromisoformat(text).timestamp())


def reservations(text: str) -> list[ReservationRecord]:
    return [
        ReservationRecord(
            name=fields["ReservationName"],
            node_list=fields.get("Nodes", ""),
            flags=fields.get("Flags"),
            users=fields.get("Users"),
            accounts=fields.get("Accounts"),
            start_time=_time(fields.get("StartTime", "")),
            end_time=_time(fields.get("EndTime", "")),
            tres=fields.get("TRES"),
        )
        for fields in _records(text, "ReservationName")
    ]


def nodes(text: str) -> list[NodeRecord]:
    # A reservation of single cores has lines that begin with NodeName= too.
    return [_node(chunk) for chunk in _chunks(text, "NodeName") if not re.match(r"\S+ CoreIDs=", chunk)]


def _node(chunk: str) -> NodeRecord:
    fields = _fields(_FREE_TEXT.split(chunk, maxsplit=1)[0])
    if not fields.keys() >= {"State", "AllocTRES"}:
        raise ValueError(f"the text for {fields['NodeName']} is cut off; save it again")
    state = re.findall(r"\w+", fields["State"]) + [
        flag for mark, flag in _STATE_MARKS.items() if mark in fields["State"]
    ]
    reason = _REASON.search(chunk)
    return NodeRecord(
        name=fields["NodeName"],
        state=tuple(state),
        gres=fields.get("Gres"),
        gres_used=fields.get("GresUsed") or _gres_used(fields),
        partitions=fields.get("Partitions"),
        cpus=_limit(fields.get("CPUTot", "")) or 0,
        effective_cpus=_limit(fields.get("CPUEfctv", "")),
        alloc_cpus=_limit(fields.get("CPUAlloc", "")) or 0,
        real_memory=_limit(fields.get("RealMemory", "")) or 0,
        specialized_memory=_limit(fields.get("MemSpecLimit", "")) or 0,
        alloc_memory=_limit(fields.get("AllocMem", "")) or 0,
        owner=fields.get("Owner", "").partition("(")[0],
        reason=reason[1] if reason else None,
        reason_set_by_user=reason[2] if reason else None,
        reason_changed_at=_time_if_known(reason[3] or "") if reason else None,
        boot_time=_time_if_known(fields.get("BootTime", "")),
    )


def _gres_used(fields: dict[str, str]) -> str:
    """Without -d there is only AllocTRES, which has GPUs only where the site accounts for them. Empty if unknown."""
    tracked, allocated = parse_tres(fields.get("CfgTRES", "")), parse_tres(fields["AllocTRES"])
    configured = {gres.resource for gres in parse_gres(fields.get("Gres", ""))}
    if configured <= tracked.keys():
        return ",".join(f"{resource}:{allocated.get(resource, 0)}" for resource in sorted(configured))
    if len(configured) == 1 and "gpu" in tracked:
        return f"{configured.pop()}:{allocated.get('gpu', 0)}"
    return ""


def _time_if_known(text: str) -> int | None:
    try:
        return _time(text)
    except ValueError:
        return None


def partitions(text: str) -> list[Tree]:
    flags = {"RootOnly": "root_only", "ReqResv": "reservation_required"}
    return [
        {
            "name": fields["PartitionName"],
            "state": fields.get("State"),
            "max_time_limit": minutes(fields.get("MaxTime", "")),
            "min nodes per job": _limit(fields.get("MinNodes", "")),
            "maximum_nodes_per_job": _limit(fields.get("MaxNodes", "")),
            "maximum_cpus_per_node": _limit(fields.get("MaxCPUsPerNode", "")),
            "maximum_memory_per_node": _limit(fields.get("MaxMemPerNode", "")),
            "allowed_accounts": fields.get("AllowAccounts"),
            "denied_accounts": fields.get("DenyAccounts"),
            "allowed_groups": fields.get("AllowGroups"),
            "allowed_qos": fields.get("AllowQos"),
            "denied_qos": fields.get("DenyQos"),
            "qos": fields.get("QoS"),
            "flags": [flag for key, flag in flags.items() if fields.get(key) == "YES"],
        }
        for fields in _records(text, "PartitionName")
    ]


def _rows(text: str, fields: str) -> list[dict[str, str]]:
    names = fields.split(",")
    return [dict(zip(names, line.split("|"), strict=True)) for line in text.splitlines() if line]


def _limit(text: str) -> int | None:
    return int(text) if text.isdecimal() else None


def qos(text: str) -> list[Tree]:
    def limits(row: dict[str, str]) -> Tree:
        per = {"user": row["maxtrespu"], "account": row["maxtrespa"], "job": row["maxtres"]}
        jobs = {"user": _limit(row["maxjobspu"]), "account": _limit(row["maxjobspa"])}
        return {
            "tres": {"total": row["grptres"], "per": per | {"node": row["maxtrespernode"]}},
            "active_jobs": {"count": _limit(row["grpjobs"])},
            "jobs": {"active_jobs": {"per": jobs}},
            "wall_clock": {"per": {"job": minutes(row["maxwall"])}},
        }

    return [
        {"name": row["name"], "flags": row["flags"], "limits": {"max": limits(row)}} for row in _rows(text, QOS_FIELDS)
    ]


def associations(text: str, default_accounts: str) -> list[Tree]:
    defaults = {row["user"]: row["account"] for row in _rows(default_accounts, "user,account")}
    return [
        {
            **{key: row[key] for key in ("cluster", "account", "user", "partition", "qos")},
            "parent_account": row["parentname"],
            "is_default": defaults.get(row["user"]) == row["account"],
            "default": {"qos": row["defaultqos"]},
            "max": {
                "tres": {"total": row["grptres"], "per": {"job": row["maxtres"], "node": row["maxtrespernode"]}},
                "jobs": {
                    "active": _limit(row["maxjobs"]),
                    "per": {"count": _limit(row["grpjobs"]), "wall_clock": minutes(row["maxwall"])},
                },
            },
        }
        for row in _rows(text, ASSOCIATION_FIELDS)
    ]
