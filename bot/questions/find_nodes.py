"""Find the nodes that someone means. Every question does it here."""

from collections.abc import Iterable, Iterator
from itertools import islice

from bot.errors import InputError, did_you_mean
from bot.languages import tr
from bot.model.hostlist import MOST_HOSTS, HostList
from bot.model.node_names import is_host_list, is_pattern, parts_of, short_host, typed_name_test
from bot.model.text import clip, natural
from bot.questions.cluster import NodeIn
from bot.questions.context import Context
from bot.wording.amounts import listing, node_count


def stands_for_several(text: str) -> bool:
    return "," in text or is_host_list(text) or is_pattern(text)


def nodes_meant(context: Context, *texts: str) -> list[NodeIn]:
    """The GPU nodes for some names, patterns and host lists. Naming a node without GPUs is no error."""
    nodes = {}
    for text in dict.fromkeys(texts):
        for part in _parts_of(text):
            for found in _nodes_for(context, part):
                nodes[found.cluster.name, found.node.name] = found
    return list(nodes.values())


def nodes_without_gpus_meant(context: Context, *texts: str) -> tuple[list[NodeIn], list[str]]:
    """What `nodes_meant` leaves out: the nodes whose work we see, and the names of those whose work we don't."""
    tests = [typed_name_test(part) for text in texts for part in _parts_of(text)]
    plain_nodes = [NodeIn(cluster, node) for cluster in context.clusters for node in cluster.snapshot.plain_nodes]
    names = {*_nodes_without_gpus(context), *(found.node.name for found in plain_nodes)}
    # One test at a time over all the names, since only a few host lists are kept expanded.
    meant = {name for test in tests for name in names if test(name)}
    seen = [found for found in plain_nodes if found.node.name in meant]
    return seen, sorted(meant - {found.node.name for found in seen}, key=natural)


def _parts_of(text: str) -> list[str]:
    return [text] if is_host_list(text) else parts_of(text)


def one_node_meant(context: Context, text: str) -> NodeIn | None:
    """Returns None if it names a node without GPUs."""
    found = nodes_meant(context, text)
    if len(found) > 1 and text.endswith("?"):
        found = nodes_meant(context, text.rstrip("?"))  # it ended the sentence after all
    if len({it.node.name for it in found}) > 1:
        several = tr("{pattern} stands for {nodes}.", pattern=clip(text, 80), nodes=node_count(len(found)))
        hint = tr("Name one, or try: {command}", command=f"busy {text}")
        raise InputError(f"{several} {hint}")
    if len(found) > 1:
        option = f"cluster={found[0].cluster.name}"
        raise InputError(tr("Several clusters have a {node}. Add {option}, or another.", node=text, option=option))
    return found[0] if found else None


def nodes_matching(context: Context, text: str) -> list[NodeIn]:
    """The nodes in a host list or a pattern, if any. But if some item of a host list names a node, all must."""
    test = typed_name_test(text)
    found = [NodeIn(it, node) for it in context.clusters for node in it.snapshot.nodes if test(node.name)]
    if is_host_list(text) and (found or any(map(test, _nodes_without_gpus(context)))):
        check_host_list(context, text)
    return found


def check_host_list(context: Context, text: str, also_known: Iterable[str] = ()) -> None:
    """A range may have gaps, as a fleet's numbers do. But a name or a range with no node at all is a mistake."""
    known = _known_names(context, also_known)
    items = HostList(text.lower()).items()
    if mistaken := [item for item in items if known.isdisjoint(islice(HostList(item), MOST_HOSTS))]:
        raise InputError(unknown_node_text(listing(mistaken)) + _unread_hint(context))


def gaps_in_ranges(context: Context, *texts: str) -> list[str]:
    """The names in these host lists that no node has."""
    lists = [part.lower() for text in texts for part in _parts_of(text) if is_host_list(part)]
    known = _known_names(context) if lists else set()
    hosts = islice((host for text in lists for host in HostList(text)), MOST_HOSTS)
    return [host for host in dict.fromkeys(hosts) if host not in known]


def unknown_node_text(name: str) -> str:
    return tr("I know no node called {name}.", name=clip(name, 80))


def _known_names(context: Context, more: Iterable[str] = ()) -> set[str]:
    names = [name for cluster in context.clusters for name in cluster.nodes]
    names += [*_nodes_without_gpus(context), *more]
    return {*map(str.lower, names), *(short_host(name) for name in names if "." in name)}


def _nodes_for(context: Context, text: str) -> list[NodeIn]:
    if not stands_for_several(text):
        return _nodes_called(context, text)
    found = nodes_matching(context, text)
    if found or any(map(typed_name_test(text), _nodes_without_gpus(context))):
        return found
    if text.endswith("?") and text.strip("?"):
        return _nodes_for(context, text.rstrip("?"))
    raise InputError(tr("I know no node in {pattern}.", pattern=clip(text, 80)) + _unread_hint(context))


def _nodes_called(context: Context, name: str) -> list[NodeIn]:
    """Takes a full name in any letter case, or an unambiguous short one. Several clusters may have such a node."""
    if exact := [NodeIn(cluster, cluster.nodes[name]) for cluster in context.clusters if name in cluster.nodes]:
        return exact
    found = _closest_namesakes(context, name.lower())
    if len({it.node.name for it in found}) > 1:
        nodes = listing([it.node.name for it in found])
        raise InputError(tr("{name} could be {nodes}. Which one?", name=name, nodes=nodes))
    if not found and not _has_no_gpus(context, name):
        hint = did_you_mean(name, (it.node.name for it in context.nodes))
        raise InputError(unknown_node_text(name) + hint + _unread_hint(context))
    return found


def _unread_hint(context: Context) -> str:
    if not context.unread_clusters:
        return ""
    return " " + tr("I can't read {clusters} just now.", clusters=listing(context.unread_clusters))


def _closest_namesakes(context: Context, name: str) -> list[NodeIn]:
    short = short_host(name)
    namesakes = [
        NodeIn(cluster, node) for cluster in context.clusters for node in cluster.names.by_short_name.get(short, ())
    ]
    if same := [found for found in namesakes if found.node.name.lower() == name]:
        return same
    if longer := [found for found in namesakes if found.node.name.lower().startswith(f"{name}.")]:
        return longer
    return [found for found in namesakes if found.node.name.lower() == short]


def _nodes_without_gpus(context: Context) -> Iterator[str]:
    return (name for cluster in context.clusters for name in cluster.snapshot.other_nodes)


def _has_no_gpus(context: Context, name: str) -> bool:
    return any(name.lower() in (other.lower(), short_host(other)) for other in _nodes_without_gpus(context))
