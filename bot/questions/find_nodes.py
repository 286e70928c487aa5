"""Find the nodes that someone means. Every question does it here."""

from collections.abc import Callable, Iterator

from bot.errors import InputError, did_you_mean
from bot.model.node_names import name_test, short_host
from bot.model.text import clip
from bot.questions.cluster import NodeIn
from bot.questions.context import Context
from bot.wording.amounts import listing


def typed_name_test(text: str) -> Callable[[str], bool]:
    try:
        return name_test(text)
    except ValueError as error:
        raise InputError(f"That is not a host list: {error}.") from None


def nodes_matching(context: Context, text: str) -> list[NodeIn]:
    """For a host list or a pattern."""
    test = typed_name_test(text)
    return [found for found in context.nodes if test(found.node.name)]


def nodes_called(context: Context, name: str) -> list[NodeIn]:
    """By its full name in any letter case, or by an unambiguous short one.

    Several, if clusters share the name. None, if it is a node without GPUs.
    """
    if exact := [NodeIn(cluster, cluster.nodes[name]) for cluster in context.clusters if name in cluster.nodes]:
        return exact
    found = _closest_namesakes(context, name.lower())
    if len({it.node.name for it in found}) > 1:
        raise InputError(f"{name} could be {listing([it.node.name for it in found])}. Which one?")
    if not found and not _has_no_gpus(context, name):
        hint = did_you_mean(name, (it.node.name for it in context.nodes))
        unread = f" I can't read {listing(context.unread_clusters)} just now." if context.unread_clusters else ""
        raise InputError(f"I know no node called {clip(name, 80)}.{hint}{unread}")
    return found


def one_node_called(context: Context, name: str) -> NodeIn:
    found = nodes_called(context, name)
    if not found:
        raise InputError(f"{name} has no GPUs.")
    if len(found) > 1:
        raise InputError(f"Several clusters have a {name}. Add cluster={found[0].cluster.name}, or another.")
    return found[0]


def _closest_namesakes(context: Context, name: str) -> list[NodeIn]:
    short = short_host(name)
    namesakes = [NodeIn(cluster, node) for cluster in context.clusters for node in cluster.by_short_name.get(short, ())]
    if same := [found for found in namesakes if found.node.name.lower() == name]:
        return same
    if longer := [found for found in namesakes if found.node.name.lower().startswith(f"{name}.")]:
        return longer
    return [found for found in namesakes if found.node.name.lower() == short]


def nodes_without_gpus(context: Context) -> Iterator[str]:
    return (name for cluster in context.clusters for name in cluster.snapshot.other_nodes)


def _has_no_gpus(context: Context, name: str) -> bool:
    return any(name.lower() in (other.lower(), short_host(other)) for other in nodes_without_gpus(context))
