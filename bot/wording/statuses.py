"""What sources conclude (`bot.model.statuses`), in words."""

from collections.abc import Sequence
from typing import Literal

from bot.languages import mark, tr
from bot.model import Gap, State, Trouble, Unjudged, WaitReason
from bot.model.statuses import Failure, Limit, OwnFault, TroubleCode, UnjudgedCode, WaitCode
from bot.wording.amounts import agree, count, gpus, listing

TROUBLES: dict[TroubleCode, str] = {
    "quoted": "{detail}",
    "kubelet_silent": "the kubelet stopped reporting",
    "kubelet_not_ready": "the kubelet is not ready",
    "kubelet_never_reported": "the kubelet has never reported",
    "out_of_service": "marked out of service",
    "no_network": "its network is unavailable",
    "shut_down": "the machine is shut down",
    "too_little_hardware": "it has less hardware than configured",
    "not_responding": "not responding",
    "marked_down": "marked down",
    "error_state": "in an error state",
    "not_reported_yet": "it has not reported yet",
    "invalid_state": "its state is invalid",
    "cordoned": "cordoned",
    "scaling_away": "the autoscaler is removing it",
    "joining": "still joining the cluster",
    "node_maintenance": "node maintenance",
    "disk_pressure": "short of disk",
    "memory_pressure": "short of memory",
    "pid_pressure": "short of process IDs",
    "no_reason_given": "no reason given",
    "expected_to_fail": "expected to fail",
    "reboot_requested": "a reboot is requested",
    "rebooting": "rebooting",
    "machine_config_update": "an OpenShift machine config update",
    "machine_config_failed": "a failed OpenShift machine config update (no reason)",
    "driver_upgrade": "a GPU driver upgrade",
    "driver_upgrade_failed": "a failed GPU driver upgrade",
    "kured_reboot": "a reboot by kured",
    "kept_by_taints": "kept for {names}",
    "kept_for_virtual_machines": "kept for virtual machines",
    "reservation": "kept for a reservation",
    "maintenance": "maintenance",
    "power_saving": "power saving",
    "gpus_withdrawn": "the driver withdrew {count} of its {total}",
    "gpus_not_advertised": "it is labelled as a GPU node but advertises no GPUs: the device plugin is probably missing",
    "gpus_vanished": "it no longer advertises any GPUs",
    "network_blocked": "another job blocks its part of the network",
    "powering_down": "it is powering down",
    "exclusive_to_user": "only {detail} may use it while their jobs run",
    "completing": "a job on it is still ending",
    "no_news": "nothing new has arrived from it",
}
_TROUBLES_WITH_DETAIL: dict[TroubleCode, str] = {
    "kubelet_not_ready": "the kubelet is not ready: {detail}",
    "node_maintenance": "node maintenance: {detail}",
    "machine_config_failed": "a failed OpenShift machine config update ({detail})",
    "reservation": "kept for reservation {detail}",
    "maintenance": "maintenance {detail}",
}


_STATES = {
    "ready": mark("ready"),
    "draining": mark("draining"),
    "drained": mark("drained"),
    "down": mark("down"),
    "reserved": mark("reserved"),
    "sleeping": mark("sleeping"),
    "faulty": mark("faulty"),
}


def state_name(state: State | Literal["faulty"]) -> str:
    """Of one node. It completes "wrk-3 is …"."""
    return tr(_STATES[state])


def trouble_text(trouble: Trouble | None) -> str:
    if trouble is None:
        return ""
    template = TROUBLES[trouble.code]
    if trouble.detail:
        template = _TROUBLES_WITH_DETAIL.get(trouble.code, template)
    text = template.format(
        detail=trouble.detail,
        names=", ".join(trouble.names),
        count=trouble.count,
        total=gpus(trouble.total, trouble.kind),
    )
    if trouble.code == "reservation" and trouble.names:
        text += f" ({listing(trouble.names)})"
    if trouble.set_by:
        text += f" (set by {trouble.set_by})"
    if trouble.during:
        link = " for " if trouble.code == "cordoned" else ", during "
        text += link + trouble_text(trouble.during)
    return text


def troubles_text(troubles: Sequence[Trouble]) -> str:
    return "; ".join(map(trouble_text, troubles))


def failure_text(failure: Failure) -> str:
    """Completes "it is …"."""
    if failure.code == "crash_loop":
        facts = [failure.scheduler_code, failure.last_exit, count(failure.restarts, "restart")]
        return f"crashing again and again: {', '.join(filter(None, facts))}"
    return f"unable to {'pull its image' if failure.code == 'image' else 'start'}: {failure.scheduler_code}"


# Of a job, these complete "Not checked: …". The JSON's `unchecked` lists them too, so they must not change.
CONSTRAINTS: dict[UnjudgedCode, str] = {
    "volumes": "volumes",
    "pod_affinity": "pod affinity",
    "topology_spread": "topology spread",
    "host_ports": "host ports",
    "scheduling_gates": "scheduling gates",
    "runtime_class": "runtime class {name}",
    "other_scheduler": "scheduler {name}",
    "other_resource": "{name}",
    "device_selectors": "device selectors",
    "resource_claims": "resource claims",
    "allocated_claims": "room beside the devices that it has claimed",
    "claimed_devices": "which devices its claims ask for, and how many",
    "kueue": "Kueue's flavors, borrowing and order",
    "members_without_gpus": "its pods without GPUs",
    "rest_of_spec": "the rest of its spec",
    "features": "its features",
    "own_reservation": "its reservation",
    "licences": "its licences",
    "exclusive_use": "exclusive use",
    "mix_of_models": "its mix of models",
    "sbatch_option": "{name}",
    "more_nodes": "spreading it over more nodes",
}
DOUBTS: dict[UnjudgedCode, str] = {
    "placing_order": "it depends on the order in which its pods are placed",
    "unseen_pods": "some pods of its gang don't exist yet",
    "no_such_priority": "I see no priority class {name}, and without it the job is refused",
    "no_such_queue": "I see no Kueue queue {name}, and without it the job waits",
    "planned": "Slurm plans to start another job there, though a short job may slip in ahead",
    "default_memory": "it names no memory, and I can't see the default; add --mem",
    "budget": "I can't see how much of the budget of {name} is spent",
    "shared_node_limit": "it stays within the node limit of {name} only on nodes that are in use already",
    "empty_node_group": "the autoscaler's pool {name} has no nodes now, and I can't see what it would add",
    "usage": "I can't see what is in use",
    "unreadable_holder": "an object that I can't read may hold the GPUs",
    "card_slots": "its slots say nothing of the memory and cores left on each card",
    "gpu_memory": "its GPU memory is unknown",
    "waiting_jobs": "{jobs} first claim, though a short job may slip in ahead",
    "partial_reservation": "reservation {name} takes a part of it",
    "partition_state": "Slurm didn't say whether partition {name} is up",
    "unix_groups": "partition {name} is only for the unix groups {names}",
    "partition_access": "partition {name} is open only to some accounts or QOS; add user= to check yours",
    "quota_defaults": "its quota counts {names}, so it is refused unless a default sets that",
    "unreadable_rules": "I can't read all of the cluster's limits",
    "unreadable_cluster": "I can't read {name}",
}


def constraint_name(unjudged: Unjudged) -> str:
    return CONSTRAINTS[unjudged.code].format(name=unjudged.name)


def unjudged_text(several: Sequence[Unjudged]) -> list[str]:
    """One clause for all of the job's own constraints, and one for each other doubt."""
    constraints = [constraint_name(unjudged) for unjudged in several if unjudged.code in CONSTRAINTS]
    clauses = [_doubt(unjudged) for unjudged in several if unjudged.code in DOUBTS]
    if constraints:
        clauses.insert(0, f"not checked: {listing(constraints, 8)}")
    return clauses


def _doubt(unjudged: Unjudged) -> str:
    jobs = f"{count(unjudged.count, 'waiting job')} {agree(unjudged.count, 'has', 'have')}"
    return DOUBTS[unjudged.code].format(name=unjudged.name, names=listing(unjudged.names, 4), jobs=jobs)


WAITS: dict[WaitCode, str] = {
    "quoted": "{name}",
    "not_placed": "not placed by the scheduler yet",
    "fits_by_our_check": "it fits by our check, so the scheduler is slow or something else holds it",
    "not_looked_at": "not looked at by the scheduler yet",
    "next_in_line": "next in line, waiting for GPUs to come free",
    "behind_others": "behind jobs of higher priority",
    "preempted_pods_stopping": "waiting for preempted pods to stop",
    "scheduling_gate": "held by the scheduling gate {name}",
    "volume": "waiting for a volume",
    "namespace_quota": "its namespace is over quota",
    "kueue_admission": "waiting for Kueue to admit it",
    "kueue_quota": "waiting for Kueue quota",
    "kueue_quota_too_small": "asks for more than its Kueue quota can ever give",
    "kueue_misconfigured": "its Kueue queue is missing or misconfigured",
    "kueue_other_namespace": "its Kueue queue doesn't admit its namespace",
    "kueue_no_such_resource": "its Kueue queue has no quota for a resource that it asks for",
    "kueue_stopped": "its Kueue queue is stopped",
    "kueue_no_flavor": "no Kueue flavor suits it",
    "kueue_topology": "Kueue found no room in the topology it asks for",
    "kueue_preempting": "waiting for preempted work to stop",
    "kueue_earlier_workloads": "waiting for earlier workloads to start",
    "kueue_deactivated": "deactivated in Kueue",
    "kueue_checks": "has Kueue quota, and waits for admission checks",
    "gang_not_placed": "its scheduler has found no room for the whole gang",
    "gang_queued": "waiting for its queue to admit the gang",
    "gang_over_limit": "its queue is at its limit",
    "gang_no_queue": "its queue doesn't exist",
    "suspended": "suspended until someone resumes it",
    "dependency": "waiting for another job to finish",
    "dependency_failed": "depends on a job that failed, so it will never start",
    "begin_time": "asked to start later",
    "array_limit": "its array already runs as many tasks as it may",
    "held_by_owner": "held by its owner; scontrol release frees it",
    "held_by_admin": "held by an administrator",
    "requeued_too_often": "held after being requeued too often",
    "nodes_unavailable": "the nodes it needs are down, drained or reserved",
    "node_down": "a node that it needs is down",
    "maintenance": "would run into the maintenance {name} on {hosts}",
    "reservation_not_begun": "waiting for its reservation to begin",
    "licence": "waiting for a licence",
    "no_such_features": "no node has the features that it asks for",
    "partition_down": "its partition is down",
    "partition_inactive": "its partition is inactive",
    "partition_size": "asks for more than its partition allows",
    "partition_time": "asks for more time than its partition allows",
    "partition_nodes": "asks for a number of nodes that its partition doesn't allow",
    "invalid_account": "its account is not valid",
    "invalid_qos": "its QOS is not valid",
    "qos_not_allowed": "its QOS is not allowed in that partition",
    "account_not_allowed": "its account is not allowed in that partition",
    "share_used_up": "its share of the cluster is used up for now",
    "below_minimum": "asks for less than the {resource} minimum of {owner}",
    "above_limit": "asks for more than the {resource} limit{per} of {owner}",
    "at_limit": "at the {resource} limit{per} of {owner}",
}


def wait_text(reason: WaitReason) -> str:
    limit = _limit_words(reason.limit) if reason.limit else {}
    return WAITS[reason.code].format(name=reason.name, hosts=hosts_text(reason.hosts), **limit)


def _limit_words(limit: Limit) -> dict[str, str]:
    resource = limit.resource.upper() if limit.resource in ("gpu", "cpu") else limit.resource
    return {
        "resource": f"{resource}-minutes" if limit.in_minutes else resource,
        "per": f" per {limit.per}" if limit.per else "",
        "owner": "its account" if limit.of == "account" else "its QOS",
    }


def hosts_text(hosts: str) -> str:
    return hosts or "the whole cluster"


def reservation_name(name: str, maintenance: bool) -> str:
    return "maintenance" if maintenance else f"reservation {name}"


def own_fault_text(fault: OwnFault) -> str:
    match fault.code:
        case "state":
            return f"I can't write my state file, so notices and changes have stopped: {fault.detail}"
        case "posting":
            return f"I can't post notices: {fault.detail}"
        case "who":
            return "I couldn't look up who you are just now, so your own quota isn't checked"


def gap_text(gap: Gap) -> str:
    match gap.code:
        case "unreadable":
            return gap.details[0]
        case "stale":
            return f"its {gap.details[0]} are stale: {gap.details[1]}"
        case "skipped":
            return f"counts may be off: skipped the unreadable {listing(gap.details)}"
        case "skipped_kindless":
            return f"counts may be off: skipped {count(gap.count, 'unreadable item')} with no kind"
        case "no_pods_saved":
            return f"no pods were saved, so nothing counts as held (use `{gap.details[0]}`)"
        case "no_jobs":
            return f"who holds the GPUs and who waits is unknown: {gap.details[0]}"
        case "no_gpu_details":
            return f"Slurm didn't say which GPUs are in use on {count(gap.count, 'node')} (scontrol needs -d for that)"
        case "uncounted":
            line = ", ".join(f'"{resource}" = "whole"' for resource in gap.details[:3])
            return (
                f"I don't count {listing(gap.details)}, on {count(gap.count, 'node')}. "
                f'To count that, add resources = {{ {line} }} to the config; "ignore" ends this warning'
            )
        case "hidden_jobs":
            return f"jobs may be hidden: the nodes hold {count(gap.count, 'GPU')} more than the visible jobs explain"
