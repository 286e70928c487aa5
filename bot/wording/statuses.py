"""What sources conclude (`bot.model.statuses`), in words."""

from collections.abc import Sequence

from bot.languages import mark, tr, tr_as, tr_n
from bot.model import Gap, Trouble, Unjudged, WaitReason
from bot.model.statuses import GPU_FAULTS, Failure, Limit, OwnFault
from bot.status import ShownState
from bot.wording.amounts import gpus, listing, node_count
from bot.wording.quotas import per_scope

Case = str | tuple[str, str]  # a code, with its `about` where it has one


def _case(reason: Trouble | Unjudged | WaitReason) -> Case:
    return (reason.code, reason.about) if reason.about else reason.code


TROUBLES: dict[Case, str] = {
    "quoted": "{detail}",
    "not_responding": mark("not responding"),
    ("not_responding", "kubelet"): mark("it stopped responding"),
    "kubelet_not_ready": mark("it reports that it isn't ready"),
    "not_reported_yet": mark("it has not reported yet"),
    ("not_reported_yet", "kubelet"): mark("it has never responded"),
    "marked_down": mark("marked down"),
    ("marked_down", "out_of_service"): mark("marked out of service"),
    "no_network": mark("its network is unavailable"),
    "shut_down": mark("the machine is shut down"),
    "too_little_hardware": mark("it has less hardware than configured"),
    "error_state": mark("in an error state"),
    "invalid_state": mark("its state is invalid"),
    # Translators: of a node that an admin has closed to new pods.
    "cordoned": mark("cordoned"),
    "scaling_away": mark("the autoscaler is removing it"),
    "joining": mark("still joining the cluster"),
    "maintenance": mark("maintenance"),
    ("maintenance", "node"): mark("node maintenance"),
    ("short_of", "disk"): mark("short of disk"),
    ("short_of", "memory"): mark("short of memory"),
    ("short_of", "pids"): mark("short of process IDs"),
    "no_reason_given": mark("no reason given"),
    "expected_to_fail": mark("expected to fail"),
    "reboot_requested": mark("a reboot is requested"),
    "rebooting": mark("rebooting"),
    ("operation", "machine_config"): mark("an OpenShift machine config update"),
    ("operation", "driver"): mark("a GPU driver upgrade"),
    ("operation", "reboot"): mark("a reboot by kured"),
    ("operation_failed", "machine_config"): mark("a failed OpenShift machine config update (no reason)"),
    ("operation_failed", "driver"): mark("a failed GPU driver upgrade"),
    # Translators: of a node. {names} are its taints.
    ("kept_for", "taints"): mark("kept for {names}"),
    ("kept_for", "virtual_machines"): mark("kept for virtual machines"),
    ("kept_for", "reservation"): mark("kept for a reservation"),
    # Translators: {detail} is a user.
    ("kept_for", "user"): mark("only {detail} may use it while their jobs run"),
    "power_saving": mark("power saving"),
    "gpus_withdrawn": mark("it has lost {count} of its {gpus}"),
    ("no_gpus", "not_advertised"): mark("it should have GPUs but offers none: the device plugin is probably missing"),
    ("no_gpus", "vanished"): mark("it has lost all of its GPUs"),
    "mig_layout": mark(
        "it offers no GPUs until an admin fixes its MIG layout, which doesn't suit the “single” strategy"
    ),
    "refuses_pods": mark("pods sent to it fail at once, {count} lately: {detail}"),
    "double_bit_errors": mark("GPU {detail} has double-bit memory errors"),
    "row_remap_failed": mark("GPU {detail} has bad memory (a row remap failed)"),
    "xid": mark("GPU {detail} reported driver error XID {count}"),
    "too_hot": mark("GPU {detail} is too hot, so it runs slowly"),
    "gpu_unhealthy": mark("GPU {detail} is unhealthy"),
    "network_blocked": mark("another job blocks its part of the network"),
    "powering_down": mark("it is powering down"),
    "completing": mark("a job on it is still ending"),
    "no_news": mark("nothing new has arrived from it"),
}
_TROUBLES_WITH_DETAIL: dict[Case, str] = {
    "kubelet_not_ready": mark("it reports that it isn't ready: {detail}"),
    # Translators: {detail} is the name of the maintenance window.
    "maintenance": mark("maintenance {detail}"),
    ("maintenance", "node"): mark("node maintenance: {detail}"),
    ("operation_failed", "machine_config"): mark("a failed OpenShift machine config update ({detail})"),
    ("kept_for", "reservation"): mark("kept for reservation {detail}"),
}


_STATES = {
    "ready": mark("ready"),
    "draining": mark("draining"),
    "drained": mark("drained"),
    # Translators: of a node that takes no new work.
    "closed": mark("closed"),
    "down": mark("down"),
    "reserved": mark("reserved"),
    "sleeping": mark("sleeping"),
    "faulty": mark("faulty"),
}


def state_name(state: ShownState) -> str:
    """It completes "wrk-3 is …"."""
    return tr(_STATES[state])


def trouble_text(trouble: Trouble | None) -> str:
    if trouble is None:
        return ""
    template = TROUBLES[_case(trouble)]
    if trouble.detail:
        template = _TROUBLES_WITH_DETAIL.get(_case(trouble), template)
    total = gpus(trouble.total, trouble.kind)
    text = tr(template, detail=trouble.detail, names=", ".join(trouble.names), count=trouble.count, gpus=total)
    if trouble.about == "reservation" and trouble.names:
        text += f" ({listing(trouble.names)})"
    if trouble.code in GPU_FAULTS and trouble.names:
        # Translators: the jobs run on the GPU that has the trouble.
        text = tr("{trouble}, and is used by {jobs}", trouble=text, jobs=listing(trouble.names))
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
        return tr("unable to download its image: {code}", code=failure.scheduler_code)
    return tr("unable to start: {code}", code=failure.scheduler_code)


# Of a job, these complete "I can't check …". The JSON's `unchecked` lists them too, so they must not change.
CONSTRAINTS: dict[Case, str] = {
    # Translators: storage volumes. It completes "I can't check …".
    "volumes": mark("volumes"),
    "pod_affinity": mark("pod affinity"),
    "topology_spread": mark("topology spread"),
    "scheduling_gates": mark("scheduling gates"),
    "runtime_class": mark("runtime class {name}"),
    "other_scheduler": mark("scheduler {name}"),
    "quoted": "{name}",
    "device_selectors": mark("device selectors"),
    "resource_claims": mark("resource claims"),
    "claims": mark("which devices its claims ask for, and how many"),
    ("claims", "allocated"): mark("room beside the devices that it has claimed"),
    "queue_rules": mark("Kueue's flavors, borrowing and order"),
    "members_without_gpus": mark("its pods without GPUs"),
    "rest_of_spec": mark("the rest of its spec"),
    # Translators: the node features that a Slurm job asks for.
    "features": mark("its features"),
    "own_reservation": mark("its reservation"),
    "licences": mark("its licences"),
    "exclusive_use": mark("exclusive use"),
    "mix_of_models": mark("its mix of models"),
}
_PLAINER_CONSTRAINTS = {  # for sentences, where the JSON's name would need decoding
    "queue_rules": mark("the rules of its Kueue queue"),
    "rest_of_spec": mark("its other settings"),
}
DOUBTS: dict[Case, str] = {
    "placing_order": mark(
        "its first pods may take the room that the others need; give each kind of pod a nodeSelector"
    ),
    "too_much_work": mark("it takes too long to work out; ask about fewer nodes or fewer kinds of pod"),
    ("volume", "shared"): mark("its volume {name} is ReadWriteOnce, so pods on a second node hang; use ReadWriteMany"),
    ("volume", "attached"): mark("its ReadWriteOnce volume {name} is in use on {names}, so it hangs on any other node"),
    ("volume", "zone"): mark("its volume {name} may be made where its node can't reach it"),
    "unseen_pods": mark("some of its pods don't exist yet"),
    "gpu_toleration": mark("it may need a toleration to use the GPU nodes; add one to be sure"),
    "no_such_queue": mark("I see no Kueue queue {name}, and without it the job waits"),
    "security_context": mark("its namespace needs a restricted securityContext, which its pods may lack"),
    "other_controller": mark("I don't know whether a {name} recreates its pods"),
    "tolerates_cordon": mark("it may run on closed nodes, so it may come straight back"),
    "planned": mark("Slurm may be keeping the node for a job that waits"),
    "default_memory": mark("I don't know how much memory it gets; add --mem"),
    "sockets": mark("it needs cores on certain sockets, and Slurm doesn't say which are free"),
    ("partition", "reservation"): mark("reservation {name} is only for some people; add user= to check yours"),
    ("limit", "budget"): mark("I can't see how much of the budget of {name} is spent"),
    ("limit", "enforcement"): mark("it breaks a limit of {name}, and I can't see whether Slurm enforces its limits"),
    ("limit", "billing"): mark("{name} limits billing, and I can't see how Slurm would bill this job"),
    ("limit", "shared_nodes"): mark("it stays within the node limit of {name} only on nodes that are in use already"),
    ("limit", "defaults"): mark("its quota counts {names}, so it is refused unless a default sets that"),
    ("limit", "ignored"): mark("its queue has no quota for {name}, so it never starts unless Kueue ignores that"),
    ("new_nodes", "empty"): mark("the autoscaler's pool {name} has no nodes now, and I can't see what it would add"),
    ("new_nodes", "types"): mark("I don't know all the types of node that pool {name} may start"),
    "usage": mark("I can't see what is in use"),
    ("unreadable", "holder"): mark("something that I can't read may be using the GPUs"),
    ("unreadable", "rules"): mark("I can't read all of the cluster's limits"),
    ("unreadable", "kind"): mark("I can't read the cluster's {name}"),
    ("unreadable", "cluster"): mark("I can't read {name}"),
    "card_slots": mark("I can't see how much memory and compute each shared GPU has left"),
    "gpu_memory": mark("its GPU memory is unknown"),
    "driver": mark("I can't tell whether the node's driver supports CUDA {name}"),
    "several_shares": mark("its node may allow only one shared GPU per container"),
    "partial_reservation": mark("reservation {name} takes a part of it"),
    ("partition", "state"): mark("Slurm didn't say whether partition {name} is up"),
    ("partition", "groups"): mark("partition {name} is only for the unix groups {names}"),
    ("partition", "access"): mark("partition {name} is open only to some accounts or QOS; add user= to check yours"),
}


def constraint_name(unjudged: Unjudged) -> str:
    return tr(CONSTRAINTS[_case(unjudged)], name=unjudged.name)


def unjudged_text(several: Sequence[Unjudged]) -> list[str]:
    """One clause for all of the job's own constraints, and one for each other doubt."""
    constraints = [_plain_name(unjudged) for unjudged in several if unjudged.code in CONSTRAINTS]
    clauses = [_doubt(unjudged) for unjudged in several if unjudged.code not in CONSTRAINTS]
    if constraints:
        clauses.insert(0, tr("I can't check {constraints}", constraints=listing(constraints, 8)))
    return clauses


def _plain_name(unjudged: Unjudged) -> str:
    plainer = _PLAINER_CONSTRAINTS.get(unjudged.code)
    return tr(plainer) if plainer else constraint_name(unjudged)


def _doubt(unjudged: Unjudged) -> str:
    return tr(DOUBTS[_case(unjudged)], name=unjudged.name, names=listing(unjudged.names, 4))


WAITS: dict[Case, str] = {
    "quoted": "{name}",
    "not_placed": mark("the scheduler hasn't found it a node yet"),
    ("not_placed", "gang"): mark("there is no room for all of its pods at once"),
    "not_looked_at": mark("the scheduler hasn't looked at it yet"),
    "next_in_line": mark("next in line, waiting for GPUs to come free"),
    "fits_by_our_check": mark("I see room for it, and can't see why it waits"),
    "behind_others": mark("behind jobs of higher priority"),
    ("behind_others", "queue"): mark("waiting for earlier jobs to start"),
    # Translators: {by} is a name, such as Kueue.
    ("not_admitted", "queue"): mark("waiting its turn in the {by} queue"),
    ("not_admitted", "flavor"): mark("no kind of node in its {by} queue suits it"),
    ("not_admitted", "gang"): mark("waiting for its queue to let it start"),
    ("waits_for", "preemption"): mark("waiting for lower-priority pods to stop and make room"),
    ("waits_for", "volume"): mark("waiting for a volume"),
    ("waits_for", "topology"): mark("{by} found no free nodes as close together as it asks"),
    ("waits_for", "checks"): mark("has its quota, and waits for {by}'s last checks"),
    ("waits_for", "reservation"): mark("waiting for its reservation to begin"),
    ("waits_for", "licence"): mark("waiting for a licence"),
    "nodes_unavailable": mark("the nodes it needs are down, drained or reserved"),
    ("nodes_unavailable", "down"): mark("a node that it needs is down"),
    "maintenance": mark("would run into the maintenance {name} on {hosts}"),
    "dependency": mark("waiting for another job to finish"),
    "dependency_failed": mark("depends on a job that failed, so it will never start"),
    "begin_time": mark("asked to start later"),
    "array_limit": mark("its array is at its limit of running tasks"),
    ("held", "gate"): mark("paused until its schedulingGate {name} is removed"),
    ("held", "queue"): mark("switched off in {by}"),
    ("held", "owner"): mark("paused by its owner; use scontrol release"),
    ("held", "admin"): mark("paused by an admin; ask one to release it"),
    ("held", "error"): mark("paused after an error; ask an admin to release it"),
    ("held", "launch"): mark("paused after it failed to launch; use scontrol release"),
    ("held", "requeue"): mark("put back in the queue and paused; use scontrol release"),
    ("held", "requeues"): mark("paused after too many restarts; ask an admin to release it"),
    ("held", "lost_reservation"): mark("paused because its reservation was deleted; use scontrol release"),
    ("held", "reservation"): mark("paused because it can't use its reservation; give it another with scontrol update"),
    ("held", "burst_buffer"): mark("paused because its burst buffer failed; ask an admin to release it"),
    "no_such_queue": mark("its queue doesn't exist"),
    ("no_such_queue", "queue"): mark("its {by} queue is missing or misconfigured"),
    ("queue_refuses", "size"): mark("asks for more than its {by} quota can ever give"),
    ("queue_refuses", "namespace"): mark("its {by} queue is closed to its namespace"),
    ("queue_refuses", "resource"): mark("its {by} queue has no quota for a resource that it asks for"),
    ("stopped", "queue"): mark("its {by} queue is stopped"),
    ("stopped", "down"): mark("its partition is down"),
    ("stopped", "inactive"): mark("its partition is inactive"),
    ("no_such", "features"): mark("no node has the features that it asks for"),
    ("no_such", "account"): mark("its account is not valid"),
    ("no_such", "qos"): mark("its QOS is not valid"),
    ("not_allowed", "qos"): mark("its QOS is not allowed in that partition"),
    ("not_allowed", "account"): mark("its account is not allowed in that partition"),
    "below_minimum": mark("asks for less than the {resource} minimum of {owner}"),
    # Translators: {limit} is as in "GPU limit per job", and {owner} is "its account" or "its QOS".
    "above_limit": mark("asks for more than the {limit} of {owner}"),
    ("above_limit", "partition"): mark("asks for more than its partition allows"),
    ("above_limit", "time"): mark("asks for more time than its partition allows"),
    ("above_limit", "nodes"): mark("asks for a number of nodes that its partition doesn't allow"),
    # Translators: {limit} is as in "GPU limit per user", and {owner} is "its account" or "its QOS".
    "at_limit": mark("at the {limit} of {owner}"),
    ("at_limit", "namespace"): mark("its namespace is over quota"),
    ("at_limit", "queue"): mark("waiting for quota in its {by} queue"),
    ("at_limit", "gang"): mark("its queue is at its limit"),
    ("at_limit", "share"): mark("its share of the cluster is used up for now"),
}


def wait_text(reason: WaitReason) -> str:
    limit = _limit_words(reason.limit) if reason.limit else {}
    return tr(WAITS[_case(reason)], name=reason.name, by=reason.by, hosts=hosts_text(reason.hosts), **limit)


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
            return tr("I can't see who uses the GPUs or who waits: {error}", error=gap.details[0])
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
            return tr("some jobs may be hidden from me: I can't see who uses {gpus}", gpus=unexplained)
