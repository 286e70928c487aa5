"""Text output, for what some release offers in no other form. It becomes records as JSON would give them."""

import re
from datetime import datetime

from bot.sources.slurm.records import ReservationRecord, Tree

QOS_FIELDS = "name,flags,grptres,maxtrespu,maxtrespa,maxtres,maxtrespernode,grpjobs,maxjobspu,maxjobspa,maxwall"
ASSOCIATION_FIELDS = (
    "cluster,account,user,partition,parentname,defaultqos,qos,grptres,maxtres,maxtrespernode,grpjobs,maxjobs,maxwall"
)


def _records(text: str, first_key: str) -> list[dict[str, str]]:
    """scontrol's Key=value records, on one line or several. An empty result is a sentence."""
    chunks = re.split(rf"(?<![^\r\n])(?={first_key}=)", text)[1:]
    pairs = (re.findall(r"(?:^|\s)(\w+)=(\S*)", chunk) for chunk in chunks)
    return [{k: "" if v in ("(null)", "N/A", "ALL") and k != "Nodes" else v for k, v in p} for p in pairs]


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
            node_list=fields.get("Nodes", "").replace("(null)", ""),
            flags=fields.get("Flags"),
            users=fields.get("Users"),
            accounts=fields.get("Accounts"),
            start_time=_time(fields.get("StartTime", "")),
            end_time=_time(fields.get("EndTime", "")),
        )
        for fields in _records(text, "ReservationName")
    ]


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
