"""Why a job doesn't start (`bot.model.reasons`), in words: beside a node, in full, and in brief."""

from bot.model import Requirement, Unjudged, WaitReason
from bot.model import reasons as why
from bot.model.reasons import Reason
from bot.model.rules import RESTRICTED
from bot.model.text import clip
from bot.wording.amounts import agree, count, cpus, duration, exact_duration, gpus, size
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
            return f"partition {reason.partition} is {_PARTITION_STATES.get(reason.state, reason.state)}"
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
    raise TypeError(f"{reason} has no sentence")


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
    if not reason.one_per_node:
        room = "even the empty cluster has" if reason.even_when_empty else "there is"
        return f"{room} room for {reason.room:,} of its {reason.members:,} pods"
    nodes = count(reason.room, "node") + (" of any one model and partition" if reason.mixed else "")
    if reason.even_when_empty:
        return f"only {nodes} could ever take {reason.gpus_each}"
    return f"only {nodes} {agree(reason.room, 'has', 'have')} {reason.gpus_each} free"
