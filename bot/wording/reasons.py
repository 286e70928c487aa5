"""Why a job doesn't start (`bot.model.reasons`), in words: beside a node, in full, and in brief."""

from bot.languages import figure, mark, tr, tr_as, tr_n
from bot.model import Requirement, Unjudged, WaitReason
from bot.model import reasons as why
from bot.model.reasons import Reason
from bot.model.refusals import Invalid, NoSuchObject, OutOfRange
from bot.model.rules import RESTRICTED
from bot.model.text import clip
from bot.model.volumes import VolumeProblem
from bot.wording.amounts import duration, gpus, listing, node_count
from bot.wording.quotas import per_scope, quota_amount
from bot.wording.refusals import refusal_text
from bot.wording.shortfalls import (
    lacks_only,
    nodes_too_small,
    not_enough_for_all,
    too_few_free,
    too_few_members,
    too_little,
    too_little_in_brief,
    what_is_left,
)
from bot.wording.statuses import (
    CONSTRAINTS,
    reservation_name,
    state_name,
    trouble_text,
    unjudged_text,
    wait_text,
)
from bot.wording.topology import level_name
from bot.wording.volumes import volume_text

_POD_RULES = {
    "near": mark("it must share a {label} with a certain pod (pod affinity)"),
    "apart": mark("it may not share a {label} with a certain pod (pod anti-affinity)"),
    "spread": mark("its spread over {label} would be too uneven"),
    "repelled": mark("another pod refuses to share that {label} with it (anti-affinity)"),
}
_CANNOT_GROW = {
    # Translators: {name} is a resource, such as cpu.
    "in_use": mark("pool {pool} is too near its {name} limit to add nodes now"),
    # Translators: {name} is a resource, such as cpu.
    "limit": mark("the limit of pool {pool} on {name} is too low for the nodes that it needs"),
    "not_ready": mark("pool {pool} is not ready, so it adds no nodes"),
    "deleted": mark("pool {pool} is being deleted"),
    "static": mark("pool {pool} has a fixed number of nodes"),
    "taint": mark("it needs a toleration for {name} to use pool {pool}"),
    "requirements": mark("pool {pool} can't add a suitable node"),
}
_QUEUE_REFUSALS = {
    "missing": mark("the Kueue queue {queue} doesn't exist, or its ClusterQueue doesn't"),
    "team": mark("the queue {queue} is closed to its namespace"),
    "resource": mark("it asks for {name}, and the queue {queue} has no quota for that"),
    "priority": mark("there is no WorkloadPriorityClass {name}"),
    "level": mark("the queue {queue} can't group its nodes by {name}"),
    "no_topology": mark("it asks for nodes close together (a topology), which the queue {queue} can't arrange for it"),
    "only_topology": mark("it must ask for a topology to use the suitable nodes of the queue {queue}"),
}
_MOST_FLAVORS = 3


def on_node(reason: Reason) -> str:
    """In a row that names the node."""
    match reason:
        case why.TooFewGpus():
            free = tr("only {gpus} free", gpus=gpus(reason.free, reason.kind)) if reason.free else tr("none free")
            return _after(free, reason.promised_to)
        case why.TooLittle():
            return _after(what_is_left(reason), reason.promised_to)
        case why.NodeClosed(state="reserved") | why.GpusWithheld():
            return trouble_text(reason.why)
        case why.NodeClosed():
            return f"{state_name(reason.state)}: {trouble_text(reason.why)}"
        case why.Untolerated():
            needs = f"tolerate={reason.taint}" if reason.typed else tr("a toleration for it")
            if reason.taint.marks_gpus:
                return tr("restricted by {taint} (needs {toleration})", taint=reason.taint, toleration=needs)
            return tr("kept for {taint} (needs {toleration})", taint=reason.taint, toleration=needs)
        case why.SelectorMismatch(requirement=Requirement(operator="LeftOut")):
            # Translators: of a node. exclude= is typed as it stands.
            return tr("left out by exclude=")
        case why.SelectorMismatch(requirement=Requirement() as requirement):
            return tr("doesn't match {selector}", selector=requirement_text(requirement))
        case why.SelectorMismatch():
            return tr("doesn't match the node affinity")
        case why.LacksCuda(supported=None):
            return tr("only NVIDIA's GPUs have CUDA")
        case why.LacksCuda():
            return tr("its driver supports only CUDA {version}", version=reason.supported)
        case why.NotInPartition(partitions=()):
            return tr("in no partition")
        case why.NotInPartition():
            return tr("not in partition {partition}", partition=",".join(reason.partitions))
        case why.NotEmpty():
            return tr("other jobs run on it")
        case why.RunsIntoReservation(reservation=None, starts_in_seconds=0):
            return tr("a waiting job is about to start there")
        case why.RunsIntoReservation(reservation=None):
            return tr("planned for another job in {duration}", duration=duration(reason.starts_in_seconds))
        case why.NotInTopology():
            # Translators: of a node, as in "in no rack".
            return tr("in no {level}", level=level_name(reason.level))
        case why.TooFewAlike():
            return tr("there aren't {nodes} like it with room", nodes=node_count(reason.nodes))
        case why.OverQuota():
            return tr("{amount} over quota ({quota})", amount=_excess(reason), quota=reason.quota)
    return in_full(reason)


def in_full(reason: Reason) -> str:
    """As a cause of a verdict: a clause about the whole job, with its figures."""
    match reason:
        case Invalid() | NoSuchObject() | OutOfRange():
            return refusal_text(reason)
        case VolumeProblem():
            return volume_text(reason, requirement_text(reason.requirement) if reason.requirement else "")
        case why.OneShareEach():
            return tr("a container may have only one shared GPU")
        case Unjudged():
            return unjudged_text([reason])[0]
        case WaitReason():
            return wait_text(reason)
        case why.TooLittle(resource="cpu" | "memory"):
            # Translators: {remainder} is as in "only 2 CPUs left".
            return tr("{reason}: at best, {remainder}", reason=in_brief(reason), remainder=on_node(reason))
        case why.TooFewGpus():
            free = gpus(reason.free, reason.kind)
            return _after(tr("the best node for it has only {gpus} free", gpus=free), reason.promised_to)
        case why.TooLittle():
            return _after(too_little(reason), reason.promised_to)
        case why.NotEnoughForAll():
            return not_enough_for_all(reason.resource)
        case why.TooFewAlike():
            return tr("there aren't {nodes} of one kind with room", nodes=node_count(reason.nodes))
        case why.NodeClosed() | why.GpusWithheld():
            return tr("a suitable node is unavailable ({reason})", reason=on_node(reason))
        case why.Untolerated():
            return tr("it needs a toleration to use the nodes marked {taint}", taint=reason.taint)
        case why.SelectorMismatch(requirement=Requirement(operator="LeftOut", values=nodes)):
            return tr("it leaves out {nodes}", nodes=clip(", ".join(nodes), 80))
        case why.SelectorMismatch(requirement=Requirement() as requirement):
            return tr("it asks only for nodes with {selector}", selector=requirement_text(requirement))
        case why.SelectorMismatch():
            return tr("its node affinity matches no node")
        case why.LacksCuda(newest=None):
            return tr("it needs CUDA {version}, which only NVIDIA's GPUs have", version=reason.needed)
        case why.LacksCuda():
            return tr(
                "it needs CUDA {version}, and the nodes that would otherwise do support {newest} at most",
                version=reason.needed,
                newest=reason.newest,
            )
        case why.NoSuchGpus(unlabelled_nodes=True):
            return tr("no node is labelled with that GPU model")
        case why.NoSuchGpus() if reason.resource:
            return tr("no node has {resource}", resource=reason.resource)
        case why.NoSuchGpus():
            # Translators: of the GPUs that were asked for.
            return tr("there are no such GPUs here")
        case why.NodesTooSmall():
            return nodes_too_small(reason)
        case why.TooFewFree():
            return too_few_free(reason)
        case why.TooFewMembers():
            return too_few_members(reason)
        case why.RolesCompete():
            needed, room = gpus(reason.needed), reason.gpus
            return tr("its pods need {gpus} together, and their nodes have room for {number}", gpus=needed, number=room)
    return _of_rules(reason)


def _of_rules(reason: Reason) -> str:
    match reason:
        case why.RunsIntoReservation(reservation=None, starts_in_seconds=0):
            return tr("a waiting job is about to take the free GPUs")
        case why.RunsIntoReservation(reservation=None):
            wait = duration(reason.starts_in_seconds)
            return tr("another job needs those GPUs in {duration}, before this one would end", duration=wait)
        case why.RunsIntoReservation(reservation=str(name)):
            window = reservation_name(name, reason.maintenance)
            wait = duration(reason.starts_in_seconds)
            return tr("{reservation} starts in {duration}, before the job would end", reservation=window, duration=wait)
        case why.NotInPartition(partitions=()):
            return tr("the suitable nodes are in no partition")
        case why.NotInPartition():
            return tr("it asks only for partition {name}", name=",".join(reason.partitions))
        case why.PartitionClosed():
            return tr("partition {name} is {state}", name=reason.partition, state=partition_state(reason.state))
        case why.PartitionRefuses(of="reservation"):
            return tr("reservation {name} is closed to {users}", name=reason.partition, users=", ".join(reason.who))
        case why.PartitionRefuses():
            return tr("partition {name} is closed to {users}", name=reason.partition, users=", ".join(reason.who))
        case why.NoAssociation():
            return tr("{user} may not submit with that account or QOS", user=reason.user)
        case why.OverQuota(stopped=True):
            return tr("it would be refused: {quota} is stopped", quota=reason.quota)
        case why.OverQuota():
            return tr("it would be {amount} over quota: {reason}", amount=_excess(reason), reason=allowance(reason))
        case why.OutOfBounds():
            return _out_of_bounds(reason)
        case why.NoFlavor() if reason.flavors:
            flavors = "; ".join(_unsuited_flavors(reason)[:_MOST_FLAVORS])
            return tr("no kind of node in the queue {queue} suits it: {reasons}", queue=reason.queue, reasons=flavors)
        case why.QueueRefuses():
            return tr(_QUEUE_REFUSALS[reason.why], queue=reason.queue, name=reason.name)
        case why.BehindInQueue():
            return tr("the queue {queue} keeps strict order, and {job} goes first", queue=reason.queue, job=reason.job)
        case why.SetAside():
            amount, jobs = gpus(reason.gpus), listing(reason.jobs)
            return tr("Volcano has set {gpus} aside for {jobs}, which it let in first", gpus=amount, jobs=jobs)
        case why.NoFlavor():
            return tr("no kind of node in the queue {queue} suits it", queue=reason.queue)
    return _of_jobs_and_neighbours(reason)


def _of_jobs_and_neighbours(reason: Reason) -> str:
    match reason:
        case why.NotEmpty():
            return tr("it needs its nodes to itself, and other jobs run on them")
        case why.BreaksPodRule():
            return tr(_POD_RULES[reason.rule], label=reason.key)
        case why.NotInTopology():
            # Translators: they don't say which rack, say, they are in.
            return tr("the suitable nodes don't say which {level} they are in", level=level_name(reason.level))
        case why.LacksOnly():
            return lacks_only(reason)
        case why.NoArrangement(ruled=True):
            return tr("its pods can't all be placed together within its affinity and spread rules")
        case why.NoArrangement():
            return tr("its pods can't all be placed together")
        case why.Deadlock():
            rivals = listing(reason.rivals)
            return tr(
                "it is in a deadlock with {jobs}: each has GPUs that another needs, so one must be stopped", jobs=rivals
            )
        case why.OwnOldPod():
            # Translators: "Recreate" and "maxSurge: 0" are settings, and stay in English.
            return tr(
                "its own old pod {pod} keeps the GPU on {node} until the new one runs; set the strategy Recreate, or "
                "maxSurge: 0",
                pod=reason.pod,
                node=reason.node,
            )
        case why.NodeComing():
            return tr_n(
                "{n} node for pool {pool} is on its way",
                "{n} nodes for pool {pool} are on their way",
                reason.nodes,
                pool=reason.group,
            )
        case why.CannotGrow():
            return tr(_CANNOT_GROW[reason.why], pool=reason.group, name=reason.name)
        case why.MayGrow() if reason.gpus:
            more = f"{figure(reason.gpus)} × {reason.model}"
            return tr("pool {pool} may grow by {gpus}, if the cloud has them", pool=reason.group, gpus=more)
        case why.MayGrow() if not reason.model:
            return tr("pool {pool} may add a node for its pods without GPUs", pool=reason.group)
        case why.MayGrow():
            pool, model = reason.group, reason.model
            return tr("pool {pool} may grow with more of {model}, if the cloud has them", pool=pool, model=model)
    raise TypeError(f"{reason} has no sentence")


def in_brief(reason: Reason) -> str:
    """Without figures, so that one phrase serves all the waiting jobs that have such a reason."""
    match reason:
        case why.TooFewFree(better_nodes_excluded=True):
            return tr("the nodes that it may use have too few free GPUs")
        case why.TooFewFree() | why.TooFewGpus():
            return tr("no node has enough free GPUs")
        case why.TooLittle():
            return too_little_in_brief(reason)
        case why.SelectorMismatch():
            return tr("the free GPUs aren't on the nodes that it asks for")
        case why.OverQuota(stopped=False):
            return tr("it would be over quota ({quota})", quota=reason.quota)
        case why.NodeClosed():
            return tr("the free GPUs that it may use are on unavailable nodes")
        case why.NodesTooSmall(resource="gpu", better_nodes_excluded=True):
            return tr("it asks for more GPUs than any node that it may use has")
        case why.NodesTooSmall(resource="gpu"):
            return tr("it asks for more GPUs than any node has")
        case Unjudged() if reason.code in CONSTRAINTS:
            return tr("I see room for it, but {doubt}", doubt=in_full(reason))
    return in_full(reason)


def partition_state(state: str) -> str:
    names = {
        RESTRICTED: tr("only for root or reservations"),
        "drain": tr_as("partition", "draining"),
        "down": tr_as("partition", "down"),
        "inactive": tr_as("partition", "inactive"),
    }
    return names.get(state, state)


def over_quota(reason: why.OverQuota) -> str:
    """Completes "you would be …"."""
    if reason.stopped:
        # Translators: completes "you would be …".
        return tr("refused: {quota} is stopped", quota=reason.quota)
    # Translators: completes "you would be …".
    return tr("{amount} over quota: {reason}", amount=_excess(reason), reason=allowance(reason))


def requirement_text(requirement: Requirement) -> str:
    values = clip("|".join(requirement.values), 80)
    match requirement.operator:
        case "In" | "InHosts":
            return f"{requirement.key}={values}"
        case "NotIn" | "NotInHosts":
            return f"{requirement.key}≠{values}"
        case "Exists":
            # Translators: the node has this label, with any value.
            return tr("{label} set", label=requirement.key)
        case "DoesNotExist":
            # Translators: the node doesn't have this label.
            return tr("{label} unset", label=requirement.key)
    return f"{requirement.key} {requirement.operator} {values}"


def _out_of_bounds(reason: why.OutOfBounds) -> str:
    bound = quota_amount(reason.resource, reason.bound)
    if reason.of == "quota" and reason.asked > reason.bound:
        return tr("{quota} allows {limit}", quota=reason.name, limit=per_scope(bound, "job"))
    if reason.of == "quota":
        return tr("{quota} takes only jobs of {amount} or more", quota=reason.name, amount=bound)
    if reason.asked < reason.bound:
        return tr("partition {name} takes only jobs of {nodes} or more", name=reason.name, nodes=bound)
    return tr("partition {name} allows {duration} at most", name=reason.name, duration=bound)


def _unsuited_flavors(reason: why.NoFlavor) -> list[str]:
    if not reason.taints:
        mismatch = on_node(why.SelectorMismatch(reason.requirement))
        # Translators: {reason} is as in "doesn't match zone=a".
        return [tr("“{flavor}” {reason}", flavor=reason.flavors[0], reason=mismatch)]
    return [
        tr("“{flavor}” needs a toleration for {taint}", taint=taint, flavor=flavor)
        for flavor, taint in zip(reason.flavors, reason.taints, strict=True)
    ]


def _excess(reason: why.OverQuota) -> str:
    return quota_amount(reason.resource, reason.over, reason.is_no_gpu)


def allowance(reason: why.OverQuota) -> str:
    limit = per_scope(quota_amount(reason.resource, reason.limit, reason.is_no_gpu), reason.per)
    if not reason.used:
        return tr("{quota} allows {limit}", quota=reason.quota, limit=limit)
    used = quota_amount(reason.resource, reason.used, reason.is_no_gpu)
    return tr("{quota} allows {limit}, with {amount} in use", quota=reason.quota, limit=limit, amount=used)


def _after(shortage: str, promised_to: str | None) -> str:
    if not promised_to:
        return shortage
    # Translators: {shortage} is a clause, as in "only 2 GPUs free".
    return tr("{shortage} after what is promised to {job}", shortage=shortage, job=promised_to)
