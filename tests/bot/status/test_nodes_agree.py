"""On seeded random clusters, every answer, notice and metric says the same of each node: what the plan makes true."""

import json
import random
import re
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from bot.errors import InputError
from bot.model import hostlist
from bot.model.units import MINUTE
from bot.store import Store
from handlers.server.metrics import Metrics
from tests.support.answers import Answers
from tests.support.bots import Timeline, load_config
from tests.support.random_clusters import RandomKubernetes, RandomSlurm

SEEDS = 8
STATES = "ready|sleeping|down|draining|drained|closed|faulty|reserved"
BAD_GPU, WITHDRAWN = "GPU 0 has double-bit memory errors", "it has lost 1"
KINDS_OF_INCIDENT = {"down": "down", "draining": "drain", "drained": "drain", "faulty": "lost"}
STATES_OF_SEVERAL = {
    "down": {"down"},
    "closed to new work": {"draining", "drained"},
    "GPU fault": {"faulty"},
    "out or faulty": set(KINDS_OF_INCIDENT),
}
WITH_PAST_STATES = ("incidents", "home")


# What the docs say of a node with such a plan


def scheduler_state(node):
    match node.trouble:
        case "down":
            return "down"
        case "drain":
            return "draining" if node.holders else "drained"
        case "reserved" | "reserved and withdrawn" | "maintenance":
            return "reserved"
    return "ready"


def faults(node):
    if node.trouble == "down":  # what it last said is no reading
        return []
    return [WITHDRAWN] * ("withdrawn" in (node.trouble or "")) + [BAD_GPU] * node.has_a_bad_gpu


def state(node):
    return "faulty" if faults(node) and node.trouble != "drain" else scheduler_state(node)


def gpus_out(node):
    if node.trouble == "down":
        return node.gpus
    if node.trouble in ("drain", "maintenance"):
        return node.unheld
    return min(1, node.unheld) if WITHDRAWN in faults(node) else 0


def is_out_or_faulty(node):
    return bool(faults(node)) or node.trouble in ("down", "drain", "maintenance")


# What the bot says


def states_called(name, text):
    """In a sentence, or in the table's next cell."""
    return set(re.findall(rf"\b{name}(?: is|:)? +({STATES})\b(?! for [^,\n]*, [^,\n]* ago)", text))


def faults_in(sentences):
    return [fault for fault in (WITHDRAWN, BAD_GPU) if any(fault in sentence for sentence in sentences)]


def check_state(answers, node):
    name = node.name
    for words, text in answers.text.items():
        if words.split()[0] in ("free", "why", "when", "job", "snippet"):  # they give the scheduler's grounds too
            assert states_called(name, text) <= {state(node), scheduler_state(node)}, words
        elif words not in WITH_PAST_STATES:
            assert states_called(name, text) <= {state(node)}, words
    assert states_called(name, answers.text[f"node {name}"]) == {state(node)}
    (line,) = (line for line in answers.text["nodes"].splitlines() if line.startswith(name))
    flags = {state(node), *["faulty"] * bool(faults(node))} - {"ready"}
    assert set(re.findall(STATES.upper(), line)) == {flag.upper() for flag in flags}
    for words, key in (("nodes", "nodes"), (f"node {name}", "nodes"), ("health", "out")):
        assert {row["state"] for row in answers.rows(words, key, name)} <= {scheduler_state(node)}, words
    if is_out_or_faulty(node):
        assert states_called(name, answers.text["health"]) == {state(node)}


def check_faults(answers, node, faulty_nodes):
    name = node.name
    for words in ("nodes", f"node {name}"):
        (row,) = answers.rows(words, "nodes", name)
        assert faults_in(row["faults"]) == faults(node), words
    assert faults_in([row["reason"] for row in answers.rows("health", "out", name)]) == faults(node)
    for row in answers.rows("free", "fits", name):
        assert faults_in(row["faults"]) == faults(node)
    for verb in ("node", "busy", "impact"):
        assert faults_in([answers.text[f"{verb} {name}"]]) == faults(node), verb
    for words in ("map", "busy all") if faulty_nodes <= 3 else ():  # more are only counted
        warnings = [line for line in answers.text[words].splitlines() if f"{name} has a GPU fault" in line]
        assert faults_in(warnings) == faults(node), words


def check_counts(answers, node):
    name = node.name
    (cells,) = answers.rows("map", "map", name)
    ((pool,),) = (row["pools"] for row in answers.rows("nodes", "nodes", name))
    assert cells["out"] == gpus_out(node)
    assert cells["busy"] + cells["idle"] == (0 if node.trouble == "down" else len(node.holders))
    assert cells["free"] + cells["stranded"] == pool["free"]
    assert sum(cells[key] for key in ("free", "stranded", "busy", "idle", "reserved", "out")) == node.gpus

    listed = [row["gpus"] for row in answers.rows("health", "out", name)]
    if is_out_or_faulty(node):
        assert listed == [cells["out"]]
    else:
        assert listed == [cells["reserved"]] * bool(cells["reserved"])
    assert sum(row["gpus"] for row in answers.rows("health", "stranded", name)) == cells["stranded"]
    assert sum(row["gpus"] for row in answers.rows("idle", "idle", name)) == cells["idle"]
    details = answers.text[f"node {name}"]
    assert number_before(" out of service", details) == cells["out"]
    assert number_before(" reserved", details) == cells["reserved"]
    assert number_before(" of them (?:is|are) unusable", details) == cells["stranded"]


def check_incidents(answers, node, notices):
    """One that a worse trouble hides stays open beside it."""
    name, kind = node.name, KINDS_OF_INCIDENT.get(state(node))
    still_open = {row["kind"] for row in answers.rows("incidents", "incidents", name) if row["ended"] is None}
    if kind is None:
        assert not still_open
        assert not states_called(name, answers.text["incidents"])
        return
    assert kind in still_open
    others = {"draining", "drained"} - {state(node)} if kind == "drain" else set()
    for text in (answers.text["incidents"], answers.text["home"]):
        assert state(node) in states_called(name, text) and not others & states_called(name, text), text
    called = states_called(name, "\n".join(notices).replace("has a GPU fault", "is faulty"))
    assert state(node) in called | states_among_others(name, notices) and not others & called, notices


def states_among_others(name, notices):
    """A notice about several nodes has their state in its first line, and their names before each reason."""
    found = set()
    for notice in notices:
        for said, states in STATES_OF_SEVERAL.items():
            if re.search(rf"\d nodes? (?:is|are|has|have) (?:a )?{said}", notice) and is_named_in(notice, name):
                found |= states
    return found


def is_named_in(notice, name):
    lists = re.findall(r"wrk\[[\d,-]+\]", notice)
    return bool(re.search(rf"\b{name}\b", notice)) or any(hostlist.is_listed(name, it) for it in lists)


def check_empty_cell(answers, node):
    if not node.holders:
        (line,) = (line for line in answers.text["busy all"].splitlines() if line.startswith(f"{node.name} "))
        assert line.split()[-1] == ("free" if state(node) == "ready" else state(node)), line


async def check_watch(bot, node):
    """It awaits the end of what the other answers say of the node."""
    try:
        (saved,) = (await bot.reply(f"watch node {node.name}")).result.changes()
    except InputError as error:
        assert "ready and empty already" in str(error) and state(node) == "ready" and not node.holders
        return
    await bot.reply("unwatch")
    if is_out_or_faulty(node):
        assert saved.record.awaits == "repair"
    elif node.holders:
        assert saved.record.awaits == "empty"
    else:
        assert (saved.record.awaits, state(node)) == ("back", "reserved")


def check_totals(answers, cluster, metrics):
    total = Counter()
    for row in answers.json["map"]["map"]:
        total.update({cell: number for cell, number in row.items() if isinstance(number, int)})
    out = sum(map(gpus_out, cluster.nodes.values()))
    for words in ("health", "overview", "home"):
        assert number_before(" GPUs? (?:is|are) out of service", answers.text[words]) == out, words
    assert number_before(" out of service", answers.text["map"]) == total["out"] == out
    troubled = sum(map(is_out_or_faulty, cluster.nodes.values()))
    assert number_before(r" of \d+ GPU nodes (?:is|are) out or faulty", answers.text["health"]) == troubled
    for words in ("overview", "home"):
        assert number_before(" free GPUs? (?:is|are) unusable", answers.text[words]) == total["stranded"], words
    assert sum(row["free"] for row in answers.json["overview"]["models"]) == total["free"] + total["stranded"]
    for cell in ("free", "stranded", "reserved", "out", "idle"):
        assert metrics[f"gpus_{cell}"] == total[cell], cell
    assert metrics["gpus_held"] == total["busy"] + total["idle"]
    return total


def number_before(pattern, text):
    found = re.search(rf"\b(\d+){pattern}", text)
    return int(found[1]) if found else 0


async def metrics_of(bot):
    page = await Metrics(bot.dispatcher, {}, bool, bool, tuple).page(None)
    totals = Counter()
    for family in text_string_to_metric_families(page.decode()):
        totals[family.name] += sum(sample.value for sample in family.samples)
    return totals


def notices_in(slack):
    """The channel's messages as they now read, with a table's cells side by side."""
    return [re.sub(r"[*`]", "", json.dumps(it, ensure_ascii=False)).replace("\\n", "\n") for it in slack.parents()]


@pytest.mark.parametrize("scheduler", [RandomKubernetes, RandomSlurm])
@pytest.mark.slow
async def test_all_that_mention_a_node_agree(scheduler, slack, tmp_path):
    seen = Counter()
    for seed in range(SEEDS):
        print("seed", seed)
        slack.forget()
        cluster = scheduler(random.Random(seed))
        config = load_config(tmp_path, f'[notices]\nchannel = "CNOTICES"\n{cluster.config}')
        bot = Timeline(slack, config, cluster.upstream, open_store=Store.in_memory)
        for _ in range(2):
            await bot.run(5 * MINUTE, every=MINUTE)
            answers = await Answers().gather(bot, cluster)
            faulty_nodes = sum(bool(faults(node)) for node in cluster.nodes.values())
            for node in cluster.nodes.values():
                check_state(answers, node)
                check_faults(answers, node, faulty_nodes)
                check_counts(answers, node)
                check_incidents(answers, node, notices_in(slack))
                check_empty_cell(answers, node)
                await check_watch(bot, node)
                seen.update([f"is {state(node)}", node.trouble, *faults(node)])
            seen += check_totals(answers, cluster, await metrics_of(bot))
            cluster.change_troubles()
        await bot.close()
    states = [f"is {it}" for it in ("ready", "down", "draining", "drained", "faulty", "reserved")]
    assert not {*states, *scheduler.TROUBLES, BAD_GPU, "stranded", "idle"} - set(+seen)
