"""Why a job doesn't start (`bot.model.reasons`), in words: beside a node, in full, and in brief."""

from bot.model import Requirement, Unjudged, WaitReason
from bot.model import reasons as why
from bot.model.reasons import Reason
from bot.model.rules import RESTRICTED
from bot.model.text import clip
from bot.wording.amounts import agree, count, cpus, duration, exact_duration, gpus, listing, size
from bot.wording.quotas import quota_amount
from bot.wording.statuses import (
    CONSTRAINTS,
    WAITS,
    constraint_name,
    reservation_name,
    trouble_text,
    unjudged_text,
    wait_text,
)

_PARTITION_STATES = {RESTRICTED: "only for root or reservations", "drain": "draining"}
_POD_RULES = {
    "near": "its pod affinity needs a matching pod in the same {key}",
    "apart": "its pod anti-affinity rules out the {key} of a matching pod",
    "spread": "its spread over {key} would be too uneven",
    "repelled": "another pod's anti-affinity keeps it out of that {key}",
}


def on_node(reason: Reason) -> str:
    """In a row that names the node."""
    match reason:
        case why.TooFewGpus():
            return f"only {gpus(reason.free, reason.kind)} free{_after(reason.promised_to)}"
        case why.TooFewOtherGpus():
            return f"too few of {reason.resource} free"
        case why.TooFewCpus():
            left = f"only {cpus(reason.free_milli)}" if reason.free_milli >= 100 else "no CPUs"
            return f"{left} left{_after(reason.promised_to)}"
        case why.TooLittleMemory():
            left = f"only {size(reason.free_bytes)} of memory" if reason.free_bytes else "no memory"
            return f"{left} left{_after(reason.promised_to)}"
        case why.NoPodSlots():
            return f"no pod slots left{_after(reason.promised_to)}"
        case why.NodeClosed(state="reserved"):
            return trouble_text(reason.why)
        case why.NodeClosed():
            return f"{reason.state}: {trouble_text(reason.why)}"
        case why.Untolerated():
            purpose = "tainted" if reason.taint.marks_gpus else "kept for"
            needs = f"tolerate={reason.taint}" if reason.typed else "a toleration for it"
            return f"{purpose} {reason.taint} (needs {needs})"
        case why.SelectorMismatch():
            return (
                f"doesn't match {requirement_text(reason.requirement) if reason.requirement else 'the node affinity'}"
            )
        case why.NotInPartition():
            return f"not in partition {','.join(reason.partitions)}" if reason.partitions else "in no partition"
        case why.NotEmpty():
            return "other jobs run on it"
        case why.PlannedForOthers():
            return f"planned for another job in {duration(reason.starts_in_seconds)}"
        case why.NotInTopology():
            return f"in no {reason.level}"
        case why.TooFewAlike():
            return f"{count(reason.nodes, 'node')} like it would not fit together"
        case why.OverQuota():
            return f"{_excess(reason)} ({reason.quota})"
    return in_full(reason)


def in_full(reason: Reason) -> str:
    """As a cause of a verdict: a clause about the whole job, with its figures."""
    match reason:
        case Unjudged():
            return unjudged_text([reason])[0]
        case WaitReason():
            return wait_text(reason)
        case why.TooFewCpus() | why.TooLittleMemory():
            return f"{in_brief(reason)}: at best, {on_node(reason)}"
        case why.TooFewGpus() | why.TooFewOtherGpus() | why.NoPodSlots() | why.TooFewAlike():
            return f"the nearest node has {on_node(reason)}"
        case why.NodeClosed():
            return f"a node that would do takes no work ({on_node(reason)})"
        case why.GpusWithheld():
            return trouble_text(reason.why)
        case why.Untolerated():
            return f"it doesn't tolerate the taint {reason.taint}"
        case why.SelectorMismatch(requirement=Requirement() as requirement):
            return f"it is tied to nodes with {requirement_text(requirement)}"
        case why.SelectorMismatch():
            return "its node affinity matches no node"
        case why.RunsIntoReservation():
            window = reservation_name(reason.reservation, reason.maintenance)
            return f"{window} starts in {duration(reason.starts_in_seconds)}, before the job would end"
        case why.NotInPartition(partitions=()):
            return "the nodes that would do are in no partition"
        case why.NotInPartition():
            return f"it is tied to partition {','.join(reason.partitions)}"
        case why.PartitionClosed():
            return f"partition {reason.partition} is {partition_state(reason.state)}"
        case why.PartitionTimeLimit():
            return f"partition {reason.partition} allows {exact_duration(reason.max_seconds)} at most"
        case why.PartitionMinNodes():
            return f"partition {reason.partition} takes only jobs of {count(reason.min_nodes, 'node')} or more"
        case why.PartitionRefuses():
            return f"partition {reason.partition} is closed to {', '.join(reason.who)}"
        case why.NoAssociation():
            return f"{reason.user} may not submit with that account or QOS"
        case why.OverQuota():
            return f"it would be {over_quota(reason)}"
        case why.NoSuchGpus(unlabelled_nodes=True):
            return "no node says that it has that model"
        case why.NoSuchGpus():
            return f"no node has {reason.resource}" if reason.resource else "there are none of those here"
        case why.NodesTooSmall():
            return f"no node{_that_it_may_use(reason.better_nodes_excluded)} has more than {reason.largest}"
        case why.NodesTooWeak(resource="cpu"):
            return f"it asks for {cpus(reason.needed)}, and the nearest node has {cpus(reason.has)} in all"
        case why.NodesTooWeak():
            return f"it asks for {size(reason.needed)} of memory, and the nearest node has {size(reason.has)} in all"
        case why.TooFewFree():
            return _too_few_free(reason)
        case why.TooFewMembers():
            return _too_few_members(reason)
        case why.RolesCompete():
            return f"its pods need {count(reason.needed, 'GPU')} together, and their nodes have room for {reason.gpus}"
    return _of_jobs_and_neighbours(reason)


def _of_jobs_and_neighbours(reason: Reason) -> str:
    match reason:
        case why.NotEmpty():
            return "it needs its nodes to itself, and other jobs run on them"
        case why.PlannedForOthers():
            return (
                f"Slurm plans to start another job there in {duration(reason.starts_in_seconds)}, before it would end"
            )
        case why.BreaksPodRule():
            return _POD_RULES[reason.rule].format(key=reason.key)
        case why.NotInTopology():
            return f"the nodes that would do name no {reason.level}"
        case why.BelowMinimum():
            return f"{reason.quota} takes only jobs of {quota_amount(reason.resource, reason.minimum)} or more"
        case why.NoFlavor():
            return f"no flavor of the queue {reason.queue} suits it"
        case why.LacksOnly():
            what = f"{reason.level} {reason.domain}" if reason.domain else "it"
            return f"{what} lacks only {'; and '.join(map(_blocker_text, reason.nodes))}"
        case why.NoArrangement():
            within = " within its affinity and spread rules" if reason.ruled else ""
            return f"its pods can't all be placed together{within}"
        case why.Deadlock():
            return f"it is in a deadlock with {listing(reason.rivals)}: each holds GPUs that another needs to start"
        case why.OwnOldPod():
            return (
                f"it is in a deadlock with its own old pod {reason.pod}, which holds the GPU on {reason.node} until "
                "the new one runs; the strategy Recreate, or maxSurge: 0, ends that"
            )
        case why.NodeComing():
            on_the_way = agree(reason.nodes, "is on its way", "are on their way")
            return f"{count(reason.nodes, 'node')} for pool {reason.group} {on_the_way}"
        case why.MayGrow():
            by = f"by {reason.gpus:,} × {reason.model}" if reason.gpus else f"with more of {reason.model}"
            return f"pool {reason.group} may grow {by}, if the cloud has them"
    raise TypeError(f"{reason} has no sentence")


def _blocker_text(blocker: why.Blocker) -> str:
    if blocker.state not in ("ready", "sleeping"):
        return f"{blocker.node}, which is {blocker.state}"
    if not blocker.holders:
        return blocker.node
    holds = agree(len(blocker.holders), "holds", "hold")
    return f"{blocker.node}, where {listing(blocker.holders, 2)} {holds} {count(blocker.gpus, 'GPU')}"


def in_brief(reason: Reason) -> str:
    """Without figures, so that one phrase serves all the waiting jobs that have such a reason."""
    match reason:
        case why.TooFewFree() | why.TooFewGpus() | why.TooFewOtherGpus():
            return "no node has enough free GPUs"
        case why.TooFewCpus():
            return "the free GPUs have too few CPUs beside them"
        case why.TooLittleMemory():
            return "the free GPUs have too little memory beside them"
        case why.NoPodSlots():
            return "no pod slots left"
        case why.SelectorMismatch():
            return "its node selector rules out the free GPUs"
        case why.NodeClosed():
            return "the only free GPUs are on nodes that take no work"
        case why.NodesTooSmall():
            return f"it asks for more GPUs than any node{_that_it_may_use(reason.better_nodes_excluded)} has"
        case Unjudged() if reason.code in CONSTRAINTS:
            return f"{WAITS['fits_by_our_check']} ({constraint_name(reason)})"
    return in_full(reason)


def partition_state(state: str) -> str:
    return _PARTITION_STATES.get(state, state)


def over_quota(reason: why.OverQuota) -> str:
    """Completes "it would be …"."""
    if reason.stopped:
        return f"refused: {reason.quota} is stopped"
    limit = quota_amount(reason.resource, reason.limit)
    per = f" per {reason.per}" if reason.per else ""
    in_use = f", with {quota_amount(reason.resource, reason.used)} in use" if reason.used else ""
    return f"{_excess(reason)}: {reason.quota} allows {limit}{per}{in_use}"


def requirement_text(requirement: Requirement) -> str:
    values = clip("|".join(requirement.values), 80)
    forms = {"In": f"={values}", "NotIn": f"≠{values}", "Exists": " set", "DoesNotExist": " unset"}
    forms |= {"InHosts": forms["In"], "NotInHosts": forms["NotIn"]}
    return requirement.key + forms.get(requirement.operator, f" {requirement.operator} {values}")


def _excess(reason: why.OverQuota) -> str:
    return f"{quota_amount(reason.resource, reason.over)} over quota"


def _after(promised_to: str | None) -> str:
    return f" after what is promised to {promised_to}" if promised_to else ""


def _that_it_may_use(better_nodes_excluded: bool) -> str:
    return " that it may use" if better_nodes_excluded else ""


def _too_few_free(reason: why.TooFewFree) -> str:
    if reason.better_nodes_excluded or reason.most_on_one >= reason.needed:
        return f"no node that it may use has {reason.needed} free"
    if not reason.free:
        return "none are free"
    free = f"{reason.free:,} {agree(reason.free, 'is', 'are')} free"
    if reason.nodes == 1:
        return f"{free}, on one node"
    return f"{free}, spread over {reason.nodes:,} nodes; the most on one is {reason.most_on_one}"


def _too_few_members(reason: why.TooFewMembers) -> str:
    if reason.within:
        has = "could ever have" if reason.even_when_empty else "has"
        members = "nodes" if reason.one_per_node else "pods"
        return f"the best {reason.within} {has} room for {reason.room:,} of its {reason.members:,} {members}"
    if not reason.one_per_node:
        room = "even the empty cluster has" if reason.even_when_empty else "there is"
        ruled = ", within its anti-affinity and spread rules" if reason.ruled else ""
        return f"{room} room for {reason.room:,} of its {reason.members:,} pods{ruled}"
    nodes = count(reason.room, "node") + (" of any one model and partition" if reason.mixed else "")
    if reason.even_when_empty:
        return f"only {nodes} could ever take {reason.gpus_each}"
    nodes += _that_it_may_use(reason.others_refused)
    return f"only {nodes} {agree(reason.room, 'has', 'have')} {reason.gpus_each} free"
