"""What sources conclude (`bot.model.statuses`), in words."""

from collections.abc import Sequence
from typing import Literal

from bot.languages import mark, tr, tr_as, tr_n
from bot.model import Gap, State, Trouble, Unjudged, WaitReason
from bot.model.statuses import GPU_FAULTS, Failure, Limit, OwnFault, TroubleCode, UnjudgedCode, WaitCode
from bot.wording.amounts import gpus, listing, node_count
from bot.wording.quotas import per_scope

TROUBLES: dict[TroubleCode, str] = {
    "quoted": "{detail}",
    "kubelet_silent": mark("the kubelet stopped reporting"),
    "kubelet_not_ready": mark("the kubelet is not ready"),
    "kubelet_never_reported": mark("the kubelet has never reported"),
    "out_of_service": mark("marked out of service"),
    "no_network": mark("its network is unavailable"),
    "shut_down": mark("the machine is shut down"),
    "too_little_hardware": mark("it has less hardware than configured"),
    "not_responding": mark("not responding"),
    "marked_down": mark("marked down"),
    "error_state": mark("in an error state"),
    "not_reported_yet": mark("it has not reported yet"),
    "invalid_state": mark("its state is invalid"),
    # Translators: of a node that an admin has closed to new pods.
    "cordoned": mark("cordoned"),
    "scaling_away": mark("the autoscaler is removing it"),
    "joining": mark("still joining the cluster"),
    "node_maintenance": mark("node maintenance"),
    "disk_pressure": mark("short of disk"),
    "memory_pressure": mark("short of memory"),
    "pid_pressure": mark("short of process IDs"),
    "no_reason_given": mark("no reason given"),
    "expected_to_fail": mark("expected to fail"),
    "reboot_requested": mark("a reboot is requested"),
    "rebooting": mark("rebooting"),
    "machine_config_update": mark("an OpenShift machine config update"),
    "machine_config_failed": mark("a failed OpenShift machine config update (no reason)"),
    "driver_upgrade": mark("a GPU driver upgrade"),
    "driver_upgrade_failed": mark("a failed GPU driver upgrade"),
    "kured_reboot": mark("a reboot by kured"),
    # Translators: of a node. {names} are its taints.
    "kept_by_taints": mark("kept for {names}"),
    "kept_for_virtual_machines": mark("kept for virtual machines"),
    "reservation": mark("kept for a reservation"),
    "maintenance": mark("maintenance"),
    "power_saving": mark("power saving"),
    "gpus_withdrawn": mark("the driver withdrew {count} of its {gpus}"),
    "gpus_not_advertised": mark(
        "it is labelled as a GPU node but advertises no GPUs: the device plugin is probably missing"
    ),
    "gpus_vanished": mark("it no longer advertises any GPUs"),
    "mig_layout": mark("its MIG layout doesn't suit the single strategy, so it offers no GPUs until that is mended"),
    "refuses_pods": mark("it takes pods and kills them, {count} lately: {detail}"),
    "double_bit_errors": mark("GPU {detail} has double-bit memory errors"),
    "row_remap_failed": mark("GPU {detail} failed to remap a row of its memory"),
    "xid": mark("GPU {detail} has reported XID {count}"),
    "too_hot": mark("GPU {detail} is throttled by heat"),
    "gpu_unhealthy": mark("GPU {detail} is unhealthy"),
    "network_blocked": mark("another job blocks its part of the network"),
    "powering_down": mark("it is powering down"),
    # Translators: {detail} is a user.
    "exclusive_to_user": mark("only {detail} may use it while their jobs run"),
    "completing": mark("a job on it is still ending"),
    "no_news": mark("nothing new has arrived from it"),
}
_TROUBLES_WITH_DETAIL: dict[TroubleCode, str] = {
    "kubelet_not_ready": mark("the kubelet is not ready: {detail}"),
    "node_maintenance": mark("node maintenance: {detail}"),
    "machine_config_failed": mark("a failed OpenShift machine config update ({detail})"),
    "reservation": mark("kept for reservation {detail}"),
    # Translators: {detail} is the name of the maintenance window.
    "maintenance": mark("maintenance {detail}"),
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
    total = gpus(trouble.total, trouble.kind)
    text = tr(template, detail=trouble.detail, names=", ".join(trouble.names), count=trouble.count, gpus=total)
    if trouble.code == "reservation" and trouble.names:
        text += f" ({listing(trouble.names)})"
    if trouble.code in GPU_FAULTS and trouble.names:
        # Translators: the jobs run on the GPU that has the trouble.
        text = tr("{trouble}, under {jobs}", trouble=text, jobs=listing(trouble.names))
    if trouble.set_by:
        text = tr("{trouble} (set by {user})", trouble=text, user=trouble.set_by)
    if not trouble.during:
        return text
    work = trouble_text(trouble.during)
    if trouble.code == "cordoned":
        # Translators: as in "cordoned for a GPU driver upgrade".
        return tr("{trouble} for {work}", trouble=text, work=work)
    # Translators: as in "not responding, during a GPU driver upgrade".
    return tr("{trouble}, during {work}", trouble=text, work=work)


def troubles_text(troubles: Sequence[Trouble]) -> str:
    return "; ".join(map(trouble_text, troubles))


def failure_text(failure: Failure) -> str:
    """Completes "it is …"."""
    if failure.code == "crash_loop":
        restarts = tr_n("{n} restart", "{n} restarts", failure.restarts)
        facts = ", ".join(filter(None, [failure.scheduler_code, failure.last_exit, restarts]))
        return tr("crashing again and again: {facts}", facts=facts)
    if failure.code == "image":
        return tr("unable to pull its image: {code}", code=failure.scheduler_code)
    return tr("unable to start: {code}", code=failure.scheduler_code)


# Of a job, these complete "Not checked: …". The JSON's `unchecked` lists them too, so they must not change.
CONSTRAINTS: dict[UnjudgedCode, str] = {
    # Translators: storage volumes. It completes "not checked: …".
    "volumes": mark("volumes"),
    "pod_affinity": mark("pod affinity"),
    "topology_spread": mark("topology spread"),
    "host_ports": mark("host ports"),
    "scheduling_gates": mark("scheduling gates"),
    "runtime_class": mark("runtime class {name}"),
    "other_scheduler": mark("scheduler {name}"),
    "other_resource": "{name}",
    "device_selectors": mark("device selectors"),
    "resource_claims": mark("resource claims"),
    "allocated_claims": mark("room beside the devices that it has claimed"),
    "claimed_devices": mark("which devices its claims ask for, and how many"),
    "kueue": mark("Kueue's flavors, borrowing and order"),
    "members_without_gpus": mark("its pods without GPUs"),
    "rest_of_spec": mark("the rest of its spec"),
    # Translators: the node features that a Slurm job asks for.
    "features": mark("its features"),
    "own_reservation": mark("its reservation"),
    "licences": mark("its licences"),
    "exclusive_use": mark("exclusive use"),
    "mix_of_models": mark("its mix of models"),
    "sbatch_option": "{name}",
    "more_nodes": mark("spreading it over more nodes"),
}
DOUBTS: dict[UnjudgedCode, str] = {
    "placing_order": mark("it depends on the order in which its pods are placed"),
    "unseen_pods": mark("some pods of its gang don't exist yet"),
    "gpu_toleration": mark(
        "it has no toleration for the GPU nodes' taint, and I can't tell whether the cluster adds one"
    ),
    "no_such_queue": mark("I see no Kueue queue {name}, and without it the job waits"),
    "other_controller": mark("I don't know whether a {name} recreates its pods"),
    "tolerates_cordon": mark("it tolerates a cordon, so it may come straight back"),
    "planned": mark("Slurm plans to start another job there, though a short job may slip in ahead"),
    "default_memory": mark("it names no memory, and I can't see the default; add --mem"),
    "budget": mark("I can't see how much of the budget of {name} is spent"),
    "enforcement": mark("it breaks a limit of {name}, and I can't see whether Slurm enforces its limits"),
    "billing": mark("{name} limits billing, and I can't see how Slurm would bill this job"),
    "shared_node_limit": mark("it stays within the node limit of {name} only on nodes that are in use already"),
    "empty_node_group": mark("the autoscaler's pool {name} has no nodes now, and I can't see what it would add"),
    "node_types": mark("I don't know all the types of node that pool {name} may start"),
    "usage": mark("I can't see what is in use"),
    "unreadable_holder": mark("an object that I can't read may hold the GPUs"),
    "card_slots": mark("its slots say nothing of the memory and cores left on each card"),
    "gpu_memory": mark("its GPU memory is unknown"),
    "several_shares": mark("its node may be set to refuse more than one time-slice for a container"),
    "partial_reservation": mark("reservation {name} takes a part of it"),
    "partition_state": mark("Slurm didn't say whether partition {name} is up"),
    "unix_groups": mark("partition {name} is only for the unix groups {names}"),
    "partition_access": mark("partition {name} is open only to some accounts or QOS; add user= to check yours"),
    "quota_defaults": mark("its quota counts {names}, so it is refused unless a default sets that"),
    "unreadable_rules": mark("I can't read all of the cluster's limits"),
    "unreadable_kind": mark("I can't read the cluster's {name}"),
    "unreadable_cluster": mark("I can't read {name}"),
}


def constraint_name(unjudged: Unjudged) -> str:
    return tr(CONSTRAINTS[unjudged.code], name=unjudged.name)


def unjudged_text(several: Sequence[Unjudged]) -> list[str]:
    """One clause for all of the job's own constraints, and one for each other doubt."""
    constraints = [constraint_name(unjudged) for unjudged in several if unjudged.code in CONSTRAINTS]
    clauses = [_doubt(unjudged) for unjudged in several if unjudged.code not in CONSTRAINTS]
    if constraints:
        clauses.insert(0, tr("not checked: {constraints}", constraints=listing(constraints, 8)))
    return clauses


def _doubt(unjudged: Unjudged) -> str:
    if unjudged.code == "waiting_jobs":
        return tr_n(
            "{n} waiting job has first claim, though a short job may slip in ahead",
            "{n} waiting jobs have first claim, though a short job may slip in ahead",
            unjudged.count,
        )
    return tr(DOUBTS[unjudged.code], name=unjudged.name, names=listing(unjudged.names, 4))


WAITS: dict[WaitCode, str] = {
    "quoted": "{name}",
    "not_placed": mark("not placed by the scheduler yet"),
    "fits_by_our_check": mark("it fits by our check, so the scheduler is slow or something else holds it"),
    "not_looked_at": mark("not looked at by the scheduler yet"),
    "next_in_line": mark("next in line, waiting for GPUs to come free"),
    "behind_others": mark("behind jobs of higher priority"),
    "preempted_pods_stopping": mark("waiting for preempted pods to stop"),
    "scheduling_gate": mark("held by the scheduling gate {name}"),
    "volume": mark("waiting for a volume"),
    "namespace_quota": mark("its namespace is over quota"),
    "kueue_admission": mark("waiting for Kueue to admit it"),
    "kueue_quota": mark("waiting for Kueue quota"),
    "kueue_quota_too_small": mark("asks for more than its Kueue quota can ever give"),
    "kueue_misconfigured": mark("its Kueue queue is missing or misconfigured"),
    "kueue_other_namespace": mark("its Kueue queue doesn't admit its namespace"),
    "kueue_no_such_resource": mark("its Kueue queue has no quota for a resource that it asks for"),
    "kueue_stopped": mark("its Kueue queue is stopped"),
    "kueue_no_flavor": mark("no Kueue flavor suits it"),
    "kueue_topology": mark("Kueue found no room in the topology it asks for"),
    "kueue_preempting": mark("waiting for preempted work to stop"),
    "kueue_earlier_workloads": mark("waiting for earlier workloads to start"),
    "kueue_deactivated": mark("deactivated in Kueue"),
    "kueue_checks": mark("has Kueue quota, and waits for admission checks"),
    "gang_not_placed": mark("its scheduler has found no room for the whole gang"),
    "gang_queued": mark("waiting for its queue to admit the gang"),
    "gang_over_limit": mark("its queue is at its limit"),
    "gang_no_queue": mark("its queue doesn't exist"),
    "suspended": mark("suspended until someone resumes it"),
    "dependency": mark("waiting for another job to finish"),
    "dependency_failed": mark("depends on a job that failed, so it will never start"),
    "begin_time": mark("asked to start later"),
    "array_limit": mark("its array already runs as many tasks as it may"),
    "held_by_owner": mark("held by its owner; scontrol release frees it"),
    "held_by_admin": mark("held by an administrator; only an administrator can release it"),
    "held_by_slurm": mark("held by Slurm after an error; only an administrator can release it"),
    "launch_failed": mark("held by Slurm after it failed to launch; its owner can free it with scontrol release"),
    "requeued_and_held": mark("requeued and held; its owner can free it with scontrol release"),
    "requeued_too_often": mark("held by Slurm after too many requeues; only an administrator can release it"),
    "reservation_deleted": mark(
        "held by Slurm since its reservation was deleted; its owner can free it with scontrol release"
    ),
    "reservation_invalid": mark(
        "held by Slurm since it can't use its reservation; give it another with scontrol update"
    ),
    "burst_buffer_failed": mark("held by Slurm since its burst buffer failed; only an administrator can release it"),
    "nodes_unavailable": mark("the nodes it needs are down, drained or reserved"),
    "node_down": mark("a node that it needs is down"),
    "maintenance": mark("would run into the maintenance {name} on {hosts}"),
    "reservation_not_begun": mark("waiting for its reservation to begin"),
    "licence": mark("waiting for a licence"),
    "no_such_features": mark("no node has the features that it asks for"),
    "partition_down": mark("its partition is down"),
    "partition_inactive": mark("its partition is inactive"),
    "partition_size": mark("asks for more than its partition allows"),
    "partition_time": mark("asks for more time than its partition allows"),
    "partition_nodes": mark("asks for a number of nodes that its partition doesn't allow"),
    "invalid_account": mark("its account is not valid"),
    "invalid_qos": mark("its QOS is not valid"),
    "qos_not_allowed": mark("its QOS is not allowed in that partition"),
    "account_not_allowed": mark("its account is not allowed in that partition"),
    "share_used_up": mark("its share of the cluster is used up for now"),
    "below_minimum": mark("asks for less than the {resource} minimum of {owner}"),
    # Translators: {limit} is as in "GPU limit per job", and {owner} is "its account" or "its QOS".
    "above_limit": mark("asks for more than the {limit} of {owner}"),
    # Translators: {limit} is as in "GPU limit per user", and {owner} is "its account" or "its QOS".
    "at_limit": mark("at the {limit} of {owner}"),
}


def wait_text(reason: WaitReason) -> str:
    limit = _limit_words(reason.limit) if reason.limit else {}
    return tr(WAITS[reason.code], name=reason.name, hosts=hosts_text(reason.hosts), **limit)


def _limit_words(limit: Limit) -> dict[str, str]:
    resource = _limited_resource(limit.resource)
    if limit.in_minutes:
        resource = tr("{resource}-minutes", resource=resource)
    name = tr("{resource} limit", resource=resource)
    owner = tr("its account") if limit.of == "account" else tr("its QOS")
    return {"resource": resource, "limit": per_scope(name, limit.per), "owner": owner}


def _limited_resource(resource: str) -> str:
    """As in "the node limit", where other languages may need a plural."""
    names = {
        "gpu": tr_as("what is limited", "GPU"),
        "cpu": tr_as("what is limited", "CPU"),
        "memory": tr_as("what is limited", "memory"),
        "node": tr_as("what is limited", "node"),
        "job": tr_as("what is limited", "job"),
        "time": tr_as("what is limited", "time"),
        "billing": tr_as("what is limited", "billing"),
        "resource": tr_as("what is limited", "resource"),
    }
    return names.get(resource, resource)


def hosts_text(hosts: str) -> str:
    return hosts or tr("the whole cluster")


def reservation_name(name: str, maintenance: bool) -> str:
    return tr("maintenance") if maintenance else tr("reservation {name}", name=name)


def own_fault_text(fault: OwnFault) -> str:
    match fault.code:
        case "state":
            return tr("I can't save my state, so notices and changes have stopped: {error}", error=fault.detail)
        case "posting":
            return tr("I can't post notices: {error}", error=fault.detail)
        case "who":
            return tr("I couldn't look up who you are just now, so your own quota isn't checked")


def gaps_text(gaps: Sequence[Gap]) -> list[str]:
    """An account may lack a dozen rights, so those share a line."""
    lines = [gap_text(gap) for gap in gaps if gap.code != "forbidden"]
    if forbidden := [gap.kind for gap in gaps if gap.code == "forbidden"]:
        lines.append(tr("not allowed to list {objects}; `gpus doctor` has the fix", objects=listing(forbidden)))
    return lines


def gap_text(gap: Gap) -> str:
    match gap.code:
        case "unreadable" | "forbidden":
            return gap.details[0]
        case "stale":
            # Translators: of a cluster. {objects} is a Kubernetes name, such as "pods".
            return tr("its {objects} are stale: {error}", objects=gap.kind, error=gap.details[0])
        case "skipped":
            return tr("counts may be off: skipped the unreadable {objects}", objects=listing(gap.details))
        case "skipped_kindless":
            return tr_n(
                "counts may be off: skipped {n} unreadable item with no kind",
                "counts may be off: skipped {n} unreadable items with no kind",
                gap.count,
            )
        case "no_jobs":
            return tr("who holds the GPUs and who waits is unknown: {error}", error=gap.details[0])
        case "no_gpu_details":
            nodes = node_count(gap.count)
            return tr("Slurm didn't say which GPUs are in use on {nodes} (scontrol needs -d for that)", nodes=nodes)
        case "uncounted":
            line = ", ".join(f'"{resource}" = "whole"' for resource in gap.details[:3])
            setting = f"resources = {{ {line} }}"
            # Translators: "ignore" is a value in the config, and stays in English.
            return tr(
                "I don't count {resources}, on {nodes}. "
                'To count that, add {setting} to the config; "ignore" ends this warning',
                resources=listing(gap.details),
                nodes=node_count(gap.count),
                setting=setting,
            )
        case "hidden_jobs":
            unexplained = gpus(gap.count)
            return tr("jobs may be hidden: the nodes hold {gpus} more than the visible jobs explain", gpus=unexplained)
