"""The channel's message about several nodes. It is as short for two hundred as for five."""

from collections import defaultdict
from collections.abc import Sequence

from bot.languages import figure, tr, tr_n
from bot.model import hostlist
from bot.model.incidents import NODE_KINDS, Incident, NoticeKind
from bot.model.text import clip, natural
from bot.notices.messages.losses import gpus_of, jobs_of, stranded_text, work_text
from bot.notices.messages.shared import Content, all_over, sentences
from bot.wording.amounts import duration, listing, node_count, part_of
from bot.wording.document import Line, Moment, Note, Part, Text, tr_spans
from bot.wording.incidents import evidence_text
from bot.wording.topology import level_name

_MOST_REASONS = 3
_LONGEST_REASON = 160
_MOST_NAMED = 3
_LONGEST_HOST_LIST = 40


def is_about_nodes(incidents: Sequence[Incident]) -> bool:
    """And not the summary of a first start, whose troubles have nothing to do with each other."""
    kinds = {incident.condition.kind for incident in incidents}
    return kinds <= set(NODE_KINDS) and (len(kinds) == 1 or not any(it.is_for_the_summary for it in incidents))


def many_nodes(incidents: Sequence[Incident]) -> Content:
    nodes = _one_for_each_node(incidents)
    out = [incident for incident in nodes if incident.is_open]
    down = [incident.condition for incident in incidents if incident.condition.kind == "down"]
    stopped = jobs_of(down)
    lines = [_shared_driver(nodes)]
    if stopped:
        lines.append(tr("Stopped: {jobs}.", jobs=work_text(stopped)))
    if not out:
        return _all_over(nodes), [*_reasons(nodes), *(Line(line) for line in lines if line)]

    draining = [incident.condition for incident in out if incident.condition.kind == "drain"]
    if running := jobs_of(draining):
        lines.append(tr("Still running there: {jobs}.", jobs=work_text(running)))
    lines.append(stranded_text([incident.condition for incident in out]))
    lines.append(_progress(nodes))
    since = min(incident.began for incident in out)
    headline = _headline(nodes, out, len(stopped), Moment(since))
    return headline, [*_reasons(out), *(Line(line) for line in lines if line)]


def _one_for_each_node(incidents: Sequence[Incident]) -> list[Incident]:
    """What is open counts, and then what is worst."""
    in_order = sorted(incidents, key=lambda it: (it.is_open, it.condition.kind == "down", it.first_seen))
    by_node = {incident.condition.subject: incident for incident in in_order}
    return [by_node[name] for name in sorted(by_node, key=natural)]


def _headline(nodes: Sequence[Incident], out: Sequence[Incident], stopped: int, since: Moment) -> Text:
    how_many = part_of(len(out), len(nodes)) if len(out) < len(nodes) else figure(len(out))
    # Translators: {how_many} is like "2" or "1 of 2".
    subject = tr_n("{how_many} node", "{how_many} nodes", len(nodes), how_many=how_many)
    kinds = {incident.condition.kind for incident in out}
    clause = _clause(kinds, _in_their_place(subject, nodes), len(out))
    if "lost" in kinds:  # the rest of such a node's GPUs still work
        return tr_spans("{clause} since {time}.", clause=clause, time=since)
    cost = gpus_of([incident.condition for incident in out])
    if stopped:
        cost = tr_n("{gpus}, and {n} job stopped", "{gpus}, and {n} jobs stopped", stopped, gpus=cost)
    # Translators: as in "20 nodes are down since 14:02: 160 H100s, and 7 jobs stopped."
    return tr_spans("{clause} since {time}: {cost}.", clause=clause, time=since, cost=cost)


def _in_their_place(subject: str, nodes: Sequence[Incident]) -> str:
    """With the narrowest place that has them all."""
    for level, name in nodes[0].condition.places.items():
        if all(incident.condition.places.get(level) == name for incident in nodes):
            # Translators: as in "20 nodes in block b".
            return tr("{nodes} in {level} {name}", nodes=subject, level=level_name(level), name=name)
    return subject


def _shared_driver(nodes: Sequence[Incident]) -> str:
    driver = nodes[0].condition.driver
    is_shared = driver and all(incident.condition.driver == driver for incident in nodes)
    # Translators: of nodes.
    return tr("All have driver {version}.", version=driver) if is_shared else ""


def _clause(kinds: set[NoticeKind], nodes: str, number: int) -> str:
    if kinds == {"down"}:
        # Translators: {nodes} is like "2 nodes" or "1 of 2 nodes", and the verb agrees with its first number.
        return tr_n("{nodes} is down", "{nodes} are down", number, nodes=nodes)
    if kinds == {"drain"}:
        return tr_n("{nodes} is closed to new work", "{nodes} are closed to new work", number, nodes=nodes)
    if kinds == {"lost"}:
        return tr_n("{nodes} has a GPU fault", "{nodes} have GPU faults", number, nodes=nodes)
    return tr_n("{nodes} is out or faulty", "{nodes} are out or faulty", number, nodes=nodes)


def _all_over(nodes: Sequence[Incident]) -> str:
    if len(nodes) <= _MOST_NAMED or any(incident.gone for incident in nodes):
        return all_over(nodes)
    subject = _in_their_place(node_count(len(nodes)), nodes)
    lasted = max(it.resolved or 0 for it in nodes) - min(it.began for it in nodes)
    return tr("All {nodes} are back, after {duration}.", nodes=subject, duration=duration(lasted))


def _reasons(nodes: Sequence[Incident]) -> list[Part]:
    """A line for each of the commonest."""
    by_reason = defaultdict(list)
    for incident in nodes:
        by_reason[evidence_text(incident.condition)].append(incident.condition.subject)
    commonest = sorted(by_reason, key=lambda reason: -len(by_reason[reason]))
    parts: list[Part] = [
        Line(tr("{nodes}: {reason}.", nodes=_hosts(by_reason[reason]), reason=clip(reason, _LONGEST_REASON)))
        for reason in commonest[:_MOST_REASONS]
    ]
    if others := sum(len(by_reason[reason]) for reason in commonest[_MOST_REASONS:]):
        parts.append(Note(tr("And {nodes} for other reasons.", nodes=node_count(others))))
    return parts


def _hosts(names: Sequence[str]) -> str:
    hosts = hostlist.collapse(names)
    is_a_short_list = len(names) > _MOST_NAMED and len(hosts) <= _LONGEST_HOST_LIST
    return hosts if is_a_short_list else listing(names, _MOST_NAMED)


def _progress(nodes: Sequence[Incident]) -> str:
    gone = sum(1 for incident in nodes if incident.resolved and incident.gone)
    back = [incident.condition.subject for incident in nodes if incident.resolved and not incident.gone]
    which = listing(back) if len(back) <= _MOST_NAMED else node_count(len(back))
    return sentences(
        # Translators: {nodes} is like "wrk-3 and wrk-4" or "150 nodes".
        tr_n("{nodes} is back.", "{nodes} are back.", len(back), nodes=which) if back else "",
        tr_n("{n} node has left the cluster.", "{n} nodes have left the cluster.", gone) if gone else "",
    )
