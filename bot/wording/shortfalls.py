"""How the room in a cluster falls short of a whole job: the longer clauses of `bot.wording.reasons`."""

from bot.languages import figure, tr, tr_n
from bot.model.amounts import PORT, is_port
from bot.model.reasons import Blocker, LacksOnly, NodesTooSmall, TooFewFree, TooFewMembers, TooLittle
from bot.wording.amounts import (
    cpus,
    gpus,
    listing,
    node_count,
    nodes_or_pods,
    pod_count,
    resource_amount,
    resource_figure,
    resource_name,
    size,
)
from bot.wording.statuses import state_name
from bot.wording.topology import level_name


def nodes_too_small(reason: NodesTooSmall) -> str:
    needed, has = reason.needed, reason.largest
    if reason.resource == "cpu":
        return tr("it asks for {cpus}, and the best node for it has only {total}", cpus=cpus(needed), total=cpus(has))
    if reason.resource == "memory":
        asked, total = size(needed), size(has)
        return tr("it asks for {size} of memory, and the best node for it has only {total}", size=asked, total=total)
    if reason.resource != "gpu":
        asked, total = resource_amount(reason.resource, needed), resource_figure(reason.resource, has)
        if not has:
            return tr("it asks for {amount}, and the best node for it has none", amount=asked)
        return tr("it asks for {amount}, and the best node for it has only {total}", amount=asked, total=total)
    if reason.better_nodes_excluded:
        return tr("no node that it may use has more than {number}", number=has)
    return tr("no node has more than {number}", number=has)


def what_is_left(shortage: TooLittle) -> str:
    """On one node."""
    resource, free = shortage.resource, shortage.free
    if resource == "cpu":
        return tr("only {cpus} left", cpus=cpus(free)) if free >= 100 else tr("no CPUs left")
    if resource == "memory":
        return tr("only {size} of memory left", size=size(free)) if free else tr("no memory left")
    if resource == "pods":
        return tr("it can take no more pods")
    if is_port(resource):
        return tr("host port {port} is taken", port=resource.removeprefix(PORT))
    if not free:
        return tr("no {resource} free", resource=resource_name(resource))
    return tr("only {amount} free", amount=resource_amount(resource, free))


def too_little(shortage: TooLittle) -> str:
    """Of any resource but CPU and memory."""
    resource = shortage.resource
    if resource == "pods":
        return tr("the best node for it can take no more pods")
    if is_port(resource):
        return tr("host port {port} is taken on the best node for it", port=resource.removeprefix(PORT))
    asked, left = resource_amount(resource, shortage.needed), resource_figure(resource, shortage.free)
    if not shortage.free:
        return tr("it asks for {amount}, and the best node for it has none free", amount=asked)
    return tr("it asks for {amount}, and the best node for it has only {left} free", amount=asked, left=left)


def too_little_in_brief(shortage: TooLittle) -> str:
    resource = shortage.resource
    if resource == "cpu":
        return tr("the nodes with free GPUs have too few CPUs")
    if resource == "memory":
        return tr("the nodes with free GPUs have too little memory")
    if resource == "pods" or is_port(resource):
        return what_is_left(shortage)
    return tr("too little {resource} is free", resource=resource_name(resource))


def not_enough_for_all(resource: str) -> str:
    if resource == "cpu":
        return tr("there are too few CPUs for all of its pods")
    if resource == "memory":
        return tr("there is too little memory for all of its pods")
    if resource == "pods":
        return tr("the nodes can't take that many more pods")
    if is_port(resource):
        return tr("only one pod on each node can have host port {port}", port=resource.removeprefix(PORT))
    return tr("there is too little {resource} for all of its pods", resource=resource_name(resource))


def too_few_free(reason: TooFewFree) -> str:
    if reason.better_nodes_excluded or reason.most_on_one >= reason.needed:
        # Translators: {n} is a number of GPUs.
        return tr_n("no node that it may use has {n} free", "no node that it may use has {n} free", reason.needed)
    if not reason.free:
        # Translators: of GPUs.
        return tr("none are free")
    if reason.nodes == 1:
        # Translators: {n} is a number of GPUs.
        return tr_n("only {n} is free", "only {n} are free", reason.free)
    # Translators: {n} and {most} are numbers of GPUs.
    return tr_n(
        "{n} is free, but no node has more than {most}",
        "{n} are free, but no node has more than {most}",
        reason.free,
        most=reason.most_on_one,
    )


def too_few_members(reason: TooFewMembers) -> str:
    if reason.within:
        return _room_in_best_domain(reason, level_name(reason.within))
    return _room_for_nodes(reason) if reason.one_per_node else _room_for_pods(reason)


def _room_in_best_domain(reason: TooFewMembers, level: str) -> str:
    members = nodes_or_pods(reason.members, reason.one_per_node)
    values = {"level": level, "number": figure(reason.room), "nodes_or_pods": members}
    if reason.even_when_empty:
        return tr("even when empty, one {level} has room for only {number} of its {nodes_or_pods}", **values)
    # Translators: as in "the best rack has room for 3 of its 4 nodes". The 4 nodes are the job's.
    return tr("the best {level} has room for {number} of its {nodes_or_pods}", **values)


def _room_for_pods(reason: TooFewMembers) -> str:
    number, pods = figure(reason.room), pod_count(reason.members)
    if reason.even_when_empty:
        room = tr("even the empty cluster has room for {number} of its {pods}", number=number, pods=pods)
    else:
        room = tr("there is room for {number} of its {pods}", number=number, pods=pods)
    return tr("{clause}, within its anti-affinity and spread rules", clause=room) if reason.ruled else room


def _room_for_nodes(reason: TooFewMembers) -> str:
    nodes = node_count(reason.room)
    if reason.mixed:
        nodes = tr("{nodes} of any one model and partition", nodes=nodes)
    values = {"nodes": nodes, "number": reason.gpus_each}
    if reason.even_when_empty:
        return tr("even the empty cluster has only {nodes} for it", nodes=nodes)
    if reason.others_refused:
        # Translators: {number} is of GPUs on each.
        return tr_n(
            "only {nodes} that it may use has {number} free",
            "only {nodes} that it may use have {number} free",
            reason.room,
            **values,
        )
    # Translators: {number} is of GPUs on each.
    return tr_n("only {nodes} has {number} free", "only {nodes} have {number} free", reason.room, **values)


def lacks_only(reason: LacksOnly) -> str:
    nodes, *others = map(_blocker_text, reason.nodes)
    for other in others:
        nodes = tr("{first}; and {second}", first=nodes, second=other)
    if reason.level and reason.domain:
        level = level_name(reason.level)
        # Translators: as in "in rack r1, it still needs wrk-3": with that node, the job would start there.
        return tr("in {level} {name}, it still needs {nodes}", level=level, name=reason.domain, nodes=nodes)
    return tr("it still needs {nodes}", nodes=nodes)


def _blocker_text(blocker: Blocker) -> str:
    if blocker.state not in ("ready", "sleeping"):
        return tr("{node}, which is {state}", node=blocker.node, state=state_name(blocker.state))
    if not blocker.holders:
        return blocker.node
    return tr_n(
        "{node}, where {jobs} holds {gpus}",
        "{node}, where {jobs} hold {gpus}",
        len(blocker.holders),
        node=blocker.node,
        jobs=listing(blocker.holders, 2),
        gpus=gpus(blocker.gpus),
    )
