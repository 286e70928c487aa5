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
    ("not_responding", "kubelet"): mark("the kubelet stopped reporting"),
    "kubelet_not_ready": mark("the kubelet is not ready"),
    "not_reported_yet": mark("it has not reported yet"),
    ("not_reported_yet", "kubelet"): mark("the kubelet has never reported"),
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
    "gpus_withdrawn": mark("the driver withdrew {count} of its {gpus}"),
    ("no_gpus", "not_advertised"): mark(
        "it is labelled as a GPU node but advertises no GPUs: the device plugin is probably missing"
    ),
    ("no_gpus", "vanished"): mark("it no longer advertises any GPUs"),
    "mig_layout": mark("its MIG layout doesn't suit the single strategy, so it offers no GPUs until that is mended"),
    "refuses_pods": mark("it takes pods and kills them, {count} lately: {detail}"),
    "double_bit_errors": mark("GPU {detail} has double-bit memory errors"),
    "row_remap_failed": mark("GPU {detail} failed to remap a row of its memory"),
    "xid": mark("GPU {detail} has reported XID {count}"),
    "too_hot": mark("GPU {detail} is throttled by heat"),
    "gpu_unhealthy": mark("GPU {detail} is unhealthy"),
    "network_blocked": mark("another job blocks its part of the network"),
    "powering_down": mark("it is powering down"),
    "completing": mark("a job on it is still ending"),
    "no_news": mark("nothing new has arrived from it"),
}
_TROUBLES_WITH_DETAIL: dict[Case, str] = {
    "kubelet_not_ready": mark("the kubelet is not ready: {detail}"),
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
CONSTRAINTS: dict[Case, str] = {
    # Translators: storage volumes. It completes "not checked: …".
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
DOUBTS: dict[Case, str] = {
    "placing_order": mark(
        "it may start only in part, if its first pods take places that the others need; "
        "to be sure, give each kind of pod a nodeSelector for nodes that have room for it"
    ),
    ("volume", "shared"): mark(
        "its pods share the ReadWriteOnce claim {name}, so any that land on a second node hang; use ReadWriteMany"
    ),
    ("volume", "attached"): mark(
        "its ReadWriteOnce claim {name} is in use on {names}, so it hangs if it lands on another node"
    ),
    ("volume", "zone"): mark("its claim {name} gets a volume before the pod has a node, perhaps out of its reach"),
    "unseen_pods": mark("some pods of its gang don't exist yet"),
    "gpu_toleration": mark(
        "it has no toleration for the GPU nodes' taint, and I can't tell whether the cluster adds one"
    ),
    "no_such_queue": mark("I see no Kueue queue {name}, and without it the job waits"),
    "security_context": mark("its namespace needs a restricted securityContext, and its controller may not add one"),
    "other_controller": mark("I don't know whether a {name} recreates its pods"),
    "tolerates_cordon": mark("it tolerates a cordon, so it may come straight back"),
    "planned": mark("Slurm may be keeping the node for a job that waits"),
    "default_memory": mark("it names no memory, and I can't see the default; add --mem"),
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
    ("unreadable", "holder"): mark("an object that I can't read may hold the GPUs"),
    ("unreadable", "rules"): mark("I can't read all of the cluster's limits"),
    ("unreadable", "kind"): mark("I can't read the cluster's {name}"),
    ("unreadable", "cluster"): mark("I can't read {name}"),
    "card_slots": mark("its slots say nothing of the memory and cores left on each card"),
    "gpu_memory": mark("its GPU memory is unknown"),
    "several_shares": mark("its node may be set to refuse more than one time-slice for a container"),
    "partial_reservation": mark("reservation {name} takes a part of it"),
    ("partition", "state"): mark("Slurm didn't say whether partition {name} is up"),
    ("partition", "groups"): mark("partition {name} is only for the unix groups {names}"),
    ("partition", "access"): mark("partition {name} is open only to some accounts or QOS; add user= to check yours"),
}


def constraint_name(unjudged: Unjudged) -> str:
    return tr(CONSTRAINTS[_case(unjudged)], name=unjudged.name)


def unjudged_text(several: Sequence[Unjudged]) -> list[str]:
    """One clause for all of the job's own constraints, and one for each other doubt."""
    constraints = [constraint_name(unjudged) for unjudged in several if unjudged.code in CONSTRAINTS]
    clauses = [_doubt(unjudged) for unjudged in several if unjudged.code not in CONSTRAINTS]
    if constraints:
        clauses.insert(0, tr("not checked: {constraints}", constraints=listing(constraints, 8)))
    return clauses


def _doubt(unjudged: Unjudged) -> str:
    return tr(DOUBTS[_case(unjudged)], name=unjudged.name, names=listing(unjudged.names, 4))


WAITS: dict[Case, str] = {
    "quoted": "{name}",
    "not_placed": mark("not placed by the scheduler yet"),
    ("not_placed", "gang"): mark("its scheduler has found no room for the whole gang"),
    "not_looked_at": mark("not looked at by the scheduler yet"),
    "next_in_line": mark("next in line, waiting for GPUs to come free"),
    "fits_by_our_check": mark("it fits by our check, so the scheduler is slow or something else holds it"),
    "behind_others": mark("behind jobs of higher priority"),
    ("behind_others", "queue"): mark("waiting for earlier workloads to start"),
    # Translators: {by} is a name, such as Kueue.
    ("not_admitted", "queue"): mark("waiting for {by} to admit it"),
    ("not_admitted", "flavor"): mark("no {by} flavor suits it"),
    ("not_admitted", "gang"): mark("waiting for its queue to admit the gang"),
    ("waits_for", "preemption"): mark("waiting for preempted pods to stop"),
    ("waits_for", "volume"): mark("waiting for a volume"),
    ("waits_for", "topology"): mark("{by} found no room in the topology it asks for"),
    ("waits_for", "checks"): mark("has {by} quota, and waits for admission checks"),
    ("waits_for", "reservation"): mark("waiting for its reservation to begin"),
    ("waits_for", "licence"): mark("waiting for a licence"),
    "nodes_unavailable": mark("the nodes it needs are down, drained or reserved"),
    ("nodes_unavailable", "down"): mark("a node that it needs is down"),
    "maintenance": mark("would run into the maintenance {name} on {hosts}"),
    "dependency": mark("waiting for another job to finish"),
    "dependency_failed": mark("depends on a job that failed, so it will never start"),
    "begin_time": mark("asked to start later"),
    "array_limit": mark("its array already runs as many tasks as it may"),
    ("held", "gate"): mark("held by the scheduling gate {name}"),
    ("held", "queue"): mark("deactivated in {by}"),
    ("held", "owner"): mark("held by its owner; scontrol release frees it"),
    ("held", "admin"): mark("held by an administrator; only an administrator can release it"),
    ("held", "error"): mark("held by Slurm after an error; only an administrator can release it"),
    ("held", "launch"): mark("held by Slurm after it failed to launch; its owner can free it with scontrol release"),
    ("held", "requeue"): mark("requeued and held; its owner can free it with scontrol release"),
    ("held", "requeues"): mark("held by Slurm after too many requeues; only an administrator can release it"),
    ("held", "lost_reservation"): mark(
        "held by Slurm since its reservation was deleted; its owner can free it with scontrol release"
    ),
    ("held", "reservation"): mark(
        "held by Slurm since it can't use its reservation; give it another with scontrol update"
    ),
    ("held", "burst_buffer"): mark("held by Slurm since its burst buffer failed; only an administrator can release it"),
    "no_such_queue": mark("its queue doesn't exist"),
    ("no_such_queue", "queue"): mark("its {by} queue is missing or misconfigured"),
    ("queue_refuses", "size"): mark("asks for more than its {by} quota can ever give"),
    ("queue_refuses", "namespace"): mark("its {by} queue doesn't admit its namespace"),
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
    ("at_limit", "queue"): mark("waiting for {by} quota"),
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
