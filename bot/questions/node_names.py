"""Find the nodes that someone means. Every question does it here."""

import fnmatch
import re
from collections.abc import Callable

from bot.errors import InputError, did_you_mean
from bot.model.hostlist import HostList
from bot.model.text import clip
from bot.questions.cluster import NodeIn
from bot.questions.context import Context
from bot.wording.amounts import listing

# As a pattern, gpu[01-16] would match three one-digit names.
_HOST_LIST = re.compile(r"[^*?]*\[\d+[-,][\d,-]+\][^*?]*")


def is_host_list(text: str) -> bool:
    return bool(_HOST_LIST.fullmatch(text))


def is_pattern(text: str) -> bool:
    return any(character in text for character in "*?[") and not is_host_list(text)


def name_test(text: str) -> Callable[[str], bool]:
    """Whether a host list or a pattern takes in a node's name, whole or short, in any letter case."""
    text = text.lower()
    matches: Callable[[str], object]
    if is_host_list(text):
        try:
            matches = HostList(text).__contains__
        except ValueError as error:
            raise InputError(f"That is not a host list: {error}.") from None
    else:
        matches = re.compile(fnmatch.translate(text)).match

    def test(name: str) -> bool:
        name = name.lower()
        return bool(matches(name) or ("." in name and matches(_short(name))))

    return test


def nodes_matching(context: Context, text: str) -> list[NodeIn]:
    """For a host list or a pattern."""
    test = name_test(text)
    return [found for found in context.nodes if test(found.node.name)]


def nodes_called(context: Context, name: str) -> list[NodeIn]:
    """By its full name in any letter case, or by an unambiguous short one.

    Several, if clusters share the name. None, if it is a node without GPUs.
    """
    if exact := [NodeIn(cluster, cluster.nodes[name]) for cluster in context.clusters if name in cluster.nodes]:
        return exact
    asked = name.lower()
    namesakes = [
        NodeIn(cluster, node) for cluster in context.clusters for node in cluster.by_short_name.get(_short(asked), ())
    ]
    found = [it for it in namesakes if it.node.name.lower() == asked]
    found = found or [it for it in namesakes if it.node.name.lower().startswith(f"{asked}.")]
    found = found or [it for it in namesakes if it.node.name.lower() == _short(asked)]
    if len({it.node.name for it in found}) > 1:
        raise InputError(f"{name} could be {listing([it.node.name for it in found])}. Which one?")
    if not found and not _has_no_gpus(context, asked):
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


def _has_no_gpus(context: Context, name: str) -> bool:
    others = (other.lower() for cluster in context.clusters for other in cluster.snapshot.other_nodes)
    return any(name in (other, _short(other)) for other in others)


def _short(name: str) -> str:
    return name.partition(".")[0]
