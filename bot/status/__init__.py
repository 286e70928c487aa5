"""How is this node, and this job? Each fact is worked out here, once.

A cluster's `Fleet` has each `NodeStatus`, and its `Work` each `JobStatus`. Both read its telemetry from its `Activity`.
The modules that are offered whole each add up many nodes or jobs, for a few answers.
"""

from bot.status import accounting, blame, demand, fleet_map, headroom, outages, tally
from bot.status.accounting import cost_of
from bot.status.activity import Activity, Use
from bot.status.diagnosis import Diagnosis, Whose, diagnose, ended_run, ending_of
from bot.status.fault_log import FaultLog
from bot.status.faults import OddDriver, driver_of
from bot.status.fleet import Fleet
from bot.status.idleness import Finding, Level
from bot.status.job_status import Explanation, JobStatus
from bot.status.members import MemberActivity, MemberState
from bot.status.node_status import NodeStatus, PoolStatus, ShownState, out_of_service
from bot.status.queue import QueueSummary
from bot.status.repairs import backs_of, usual_repair
from bot.status.shakiness import FORGOTTEN_AFTER, faults_in, shaky_among, spell_shown_by
from bot.status.spells import Failures, Spell, failures_in
from bot.status.work import Work

__all__ = [
    "FORGOTTEN_AFTER",
    "Activity",
    "Diagnosis",
    "Explanation",
    "Failures",
    "FaultLog",
    "Finding",
    "Fleet",
    "JobStatus",
    "Level",
    "MemberActivity",
    "MemberState",
    "NodeStatus",
    "OddDriver",
    "PoolStatus",
    "QueueSummary",
    "ShownState",
    "Spell",
    "Use",
    "Whose",
    "Work",
    "accounting",
    "backs_of",
    "blame",
    "cost_of",
    "demand",
    "diagnose",
    "driver_of",
    "ended_run",
    "ending_of",
    "failures_in",
    "faults_in",
    "fleet_map",
    "headroom",
    "out_of_service",
    "outages",
    "shaky_among",
    "spell_shown_by",
    "tally",
    "usual_repair",
]
