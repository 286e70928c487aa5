"""Text output, for what some release offers in no other form. It becomes records as JSON would give them."""

import itertools
import re
from datetime import datetime

from bot.languages import tr
from bot.model.job_runs import NodeEvent
from bot.model.rules import MINUTES
from bot.model.text import clip
from bot.model.units import MINUTE, slurm_seconds
from bot.sources.slurm.gres import minutes_in, parse_gres, parse_tres
from bot.sources.slurm.records import NodeRecord, ReservationRecord, Tree

QOS_FIELDS = (
    "name,flags,grptres,maxtrespu,maxtrespa,maxtres,maxtrespernode,grpjobs,maxjobspu,maxjobspa,maxwall,"
    "grptresmins,grptresrunmins,maxtresmins,mintres,preempt,"
    "maxtresrunminspu,maxtresrunminspa,grpsubmit,maxsubmitpu,maxsubmitpa,grpwall,limitfactor,usagefactor,priority"
)
ASSOCIATION_FIELDS = (
    "cluster,account,user,partition,parentname,defaultqos,qos,grptres,maxtres,maxtrespernode,grpjobs,maxjobs,maxwall,"
    "grptresmins,grptresrunmins,maxtresmins,grpsubmit,maxsubmit,grpwall"
)
EVENT_FIELDS = "nodename,timestart,timeend,state,reason"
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
    seconds = slurm_seconds(text) if ":" in text else None
    return None if seconds is None else int(seconds // MINUTE)


def node_events(text: str) -> list[NodeEvent]:
    """Power saving and reservations make events too, and are no outages."""
    events = []
    for line in text.splitlines():
        if line.count("|") < 4:
            continue  # the rest of a reason of several lines
        node, start, end, state, reason = line.split("|", 4)
        is_down = state.startswith(("DOWN", "FAIL")) or state.endswith("*")
        if node and (is_down or state.startswith(("DRAIN", "DRNG"))):
            ended = _time(end) if end[:1].isdecimal() else None
            events.append(NodeEvent(node, _time(start), ended, is_down, clip(reason, 200)))
    return events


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
            groups=fields.get("Groups"),
            licenses=fields.get("Licenses"),
            partition=fields.get("PartitionName"),
            start_time=_time(fields.get("StartTime", "")),
            end_time=_time(fields.get("EndTime", "")),
            tres=fields.get("TRES"),
        )
        for fields in _records(text, "ReservationName")
        if "StartTime" in fields or "EndTime" in fields  # a node's own text names its reservation too
    ]


def nodes(text: str) -> list[NodeRecord]:
    # A reservation of single cores has lines that begin with NodeName= too.
    return [_node(chunk) for chunk in _chunks(text, "NodeName") if not re.match(r"\S+ CoreIDs=", chunk)]


def _node(chunk: str) -> NodeRecord:
    fields = _fields(_FREE_TEXT.split(chunk, maxsplit=1)[0])
    if not fields.keys() >= {"State", "AllocTRES"}:
        raise ValueError(tr("the text for {node} is cut off; save it again", node=fields["NodeName"]))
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
        sockets=_limit(fields.get("Sockets", "")) or 0,
        cores=_limit(fields.get("CoresPerSocket", "")) or 0,
        threads=_limit(fields.get("ThreadsPerCore", "")) or 0,
        temporary_disk=_limit(fields.get("TmpDisk", "")) or 0,
        effective_cpus=_limit(fields.get("CPUEfctv", "")),
        alloc_cpus=_limit(fields.get("CPUAlloc", "")) or 0,
        real_memory=_limit(fields.get("RealMemory", "")) or 0,
        specialized_memory=_limit(fields.get("MemSpecLimit", "")) or 0,
        alloc_memory=_limit(fields.get("AllocMem", "")) or 0,
        owner=fields.get("Owner", "").partition("(")[0],
        mcs_label=fields.get("MCS_label"),
        features=fields.get("AvailableFeatures"),
        active_features=fields.get("ActiveFeatures"),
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
    flags = {
        "RootOnly": "root_only",
        "ReqResv": "reservation_required",
        "Default": "default",
        "ExclusiveUser": "exclusive_user",
        "ExclusiveTopo": "exclusive_topo",
    }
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
            "default_time_limit": minutes(fields.get("DefaultTime", "")),
            "priority_tier": _limit(fields.get("PriorityTier", "")),
            "priority_job_factor": _limit(fields.get("PriorityJobFactor", "")),
            "preemption_mode": fields.get("PreemptMode"),
            "oversubscribe": fields.get("OverSubscribe"),
            "partition": {"exclusive": fields.get("Exclusive")},
            "tres": fields.get("TRES"),
            "billing_weights": fields.get("TRESBillingWeights"),
            "over_time_limit": fields.get("OverTimeLimit"),
            "job_defaults": fields.get("JobDefaults"),
            "memory_settings": {key: value for key, value in fields.items() if "MemPer" in key},
            "flags": [flag for key, flag in flags.items() if fields.get(key) == "YES"],
        }
        for fields in _records(text, "PartitionName")
    ]


def topology(text: str) -> list[Tree]:
    """Leaf switches and blocks. The switches above them only repeat their nodes."""
    found = []
    for line in text.splitlines():
        fields = _fields(line)
        if "SwitchName" in fields and not fields.get("Switches"):
            found.append({"level": "switch", "name": fields["SwitchName"], "nodes": fields.get("Nodes", "")})
        elif "BlockName" in fields:
            found.append({"level": "block", "name": fields["BlockName"], "nodes": fields.get("Nodes", "")})
    return found


def config(text: str) -> dict[str, str]:
    return dict(re.findall(r"(?m)^(\w+) *= (.*?)\s*$", text))


def licences(text: str) -> dict[str, int]:
    return {fields["LicenseName"]: _limit(fields.get("Total", "")) or 0 for fields in _records(text, "LicenseName")}


def fair_shares(text: str) -> dict[tuple[str, str], float]:
    """From sshare, by account and user."""
    rows = _rows(text, "account,user,factor")
    return {
        (row["account"].strip(), row["user"]): float(row["factor"]) for row in rows if row["user"] and row["factor"]
    }


def minutes_spent(text: str) -> dict[tuple[str, ...], dict[str, int]]:
    """From `scontrol -o show assoc_mgr`, where a limit has its use after it, as in gres/gpu=100(37)."""
    spent: dict[tuple[str, ...], dict[str, int]] = {}
    for line in text.splitlines():
        fields = {key: re.sub(r"\(\d+\)$", "", value) for key, value in _fields(line).items() if key != "GrpTRESMins"}
        uses = re.findall(r"([^,=]+)=[^,(]*\((\d+)\)", _fields(line).get("GrpTRESMins", ""))
        tres = minutes_in(",".join(f"{name}={used}" for name, used in uses))
        if wall := re.search(r"GrpWall=\w+\((\d+)", line):
            tres["jobs" + MINUTES] = int(wall[1])
        if "Account" in fields:
            spent[fields["Account"], fields.get("UserName", ""), fields.get("Partition", "")] = tres
        elif "QOS" in fields:
            spent["qos", fields["QOS"]] = tres
    return spent


def _rows(text: str, fields: str) -> list[dict[str, str]]:
    names = fields.split(",")
    rows = [line.split("|") for line in text.splitlines() if line]
    if any(not min(2, len(names)) <= len(row) <= len(names) for row in rows):
        raise ValueError("sacctmgr's reply has other columns than were asked for")
    return [dict(itertools.zip_longest(names, row, fillvalue="")) for row in rows]


def _limit(text: str) -> int | None:
    return int(text) if text.isdecimal() else None


def qos(text: str) -> list[Tree]:
    def limits(row: dict[str, str]) -> Tree:
        per = {"user": row["maxtrespu"], "account": row["maxtrespa"], "job": row["maxtres"]}
        jobs = {"user": _limit(row["maxjobspu"]), "account": _limit(row["maxjobspa"])}
        submitted = {"user": _limit(row["maxsubmitpu"]), "account": _limit(row["maxsubmitpa"])}
        running = {"qos": row["grptresrunmins"], "user": row["maxtresrunminspu"], "account": row["maxtresrunminspa"]}
        return {
            "tres": {
                "total": row["grptres"],
                "per": per | {"node": row["maxtrespernode"]},
                "minutes": {"total": row["grptresmins"], "per": running | {"job": row["maxtresmins"]}},
            },
            "active_jobs": {"count": _limit(row["grpjobs"])},
            "jobs": {"active_jobs": {"per": jobs}, "count": _limit(row["grpsubmit"]), "per": submitted},
            "wall_clock": {"per": {"job": minutes(row["maxwall"]), "qos": minutes(row["grpwall"])}},
        }

    return [
        {
            "name": row["name"],
            "flags": row["flags"],
            "priority": _limit(row["priority"]),
            "limits": {
                "max": limits(row),
                "min": {"tres": {"per": {"job": row["mintres"]}}},
                "factor": float(row["limitfactor"] or 0),
            },
            "usage_factor": float(row["usagefactor"] or 1),
            "preempt": {"list": row["preempt"]},
        }
        for row in _rows(text, QOS_FIELDS)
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
                "tres": {
                    "total": row["grptres"],
                    "per": {"job": row["maxtres"], "node": row["maxtrespernode"]},
                    "group": {"minutes": row["grptresmins"], "active": row["grptresrunmins"]},
                    "minutes": {"per": {"job": row["maxtresmins"]}},
                },
                "jobs": {
                    "active": _limit(row["maxjobs"]),
                    "total": _limit(row["maxsubmit"]),
                    "per": {
                        "count": _limit(row["grpjobs"]),
                        "submitted": _limit(row["grpsubmit"]),
                        "wall_clock": minutes(row["maxwall"]),
                    },
                },
                "per": {"account": {"wall_clock": minutes(row["grpwall"])}},
            },
        }
        for row in _rows(text, ASSOCIATION_FIELDS)
    ]
