"""Replay a trace of node faults on virtual time, through the real monitor, store and delivery.

python -m benchmarks.fault_year TRACE

TRACE is `fault_trace.json` of https://github.com/stepfun-ai/InfiniteHBD-Trace. A node is NotReady while it has a fault.
What the bot makes of that is read as its users would read it: from Slack, and from the JSON of its answers.
"""

import argparse
import asyncio
import json
import math
import statistics
import tempfile
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from bot.config import Notices
from bot.model import Scope, Snapshot
from bot.model.units import DAY, HOUR, MINUTE
from bot.store import Store
from bot.wording.document import Thread
from tests.support import objects
from tests.support.bots import MONDAY, Timeline, Upstream, load_config
from tests.support.slack import SCOPES, Slack

_NOTICES = Notices()
_NODES = 400  # the trace names only those that failed
_SHAKIEST = 8
_FAILS_WITHIN = 3 * DAY
_SECOND_LOOKS = (5 * MINUTE, 21 * MINUTE, HOUR)  # after a change, for what the bot says only once things are calm
# So many nodes, the seconds between their failures, and the bot's `check_every`.
_ROLLS = ((20, 0.75, 1), (20, 4.5, 2), (20, 4.5, 15), (20, 45, 15), (200, 0.75, 15), (200, 4.5, 15))


class Fault(NamedTuple):
    node: str
    start: float
    end: float
    reason: str


class Morning(NamedTuple):
    at: float
    offenders: list[str]  # of `health`, in its order
    shaky: int  # nodes that `nodes` calls so


class Promise(NamedTuple):
    """What `health` said of a node that was out."""

    at: float
    fault: Fault
    by: float | None


@dataclass
class Seen:
    """All that the bot told its users."""

    messages: list[float] = field(default_factory=list)  # when each was sent
    replies: list[float] = field(default_factory=list)
    edits: list[float] = field(default_factory=list)
    last_news: dict[str, float] = field(default_factory=dict)  # when each thread was last added to or edited
    threads: dict[Fault, set[str]] = field(default_factory=lambda: defaultdict(set))
    told_in_time: set[Fault] = field(default_factory=set)
    mornings: list[Morning] = field(default_factory=list)
    first_promises: list[Promise] = field(default_factory=list)  # as each fault is confirmed
    daily_promises: list[Promise] = field(default_factory=list)


def node_name(number: int) -> str:
    return f"gpu-{number:03}"


def read_trace(path: Path) -> list[Fault]:
    """Faults that overlap on one node are one, since a cluster shows no more."""
    events = json.loads(path.read_text())
    names = {it: node_name(number) for number, it in enumerate(sorted({event["node_id"] for event in events}))}
    faults, began, under_way = [], {}, Counter[str]()
    for event in sorted(events, key=lambda event: event["event_time"]):
        node, at = names[event["node_id"]], MONDAY + event["event_time"] * DAY
        began.setdefault(node, (at, event["fault_type"]["Desc"]))
        under_way[node] += 1 if event["event_type"] == "fault_start" else -1
        if not under_way[node]:
            start, reason = began.pop(node)
            faults.append(Fault(node, start, at, reason))
    faults += [Fault(node, start, math.inf, reason) for node, (start, reason) in began.items()]
    return sorted(faults, key=lambda fault: fault.start)


# The replay


class FailingCluster(Upstream):
    """Its nodes are parsed again only when one has changed."""

    def __init__(self, nodes: int, faults: Sequence[Fault]) -> None:
        super().__init__(objects.node(node_name(number)) for number in range(nodes))
        self.faults = faults
        self.out: dict[str, Fault] = {}
        self._snapshot: Snapshot | None = None

    async def fetch(self, scope: Scope) -> Snapshot:
        now = self.clock()
        out = {fault.node: fault for fault in self.faults if fault.start <= now < fault.end}
        if self._snapshot is None or out != self.out:
            self.put(*(objects.node(it.node, since=it.end) for it in self.out.values() if it.end <= now))
            self.put(*(objects.node(it.node, ready="False", message=it.reason, since=it.start) for it in out.values()))
            self.out, self._snapshot = out, await super().fetch(scope)
        return replace(self._snapshot, observed_at=now)


@asynccontextmanager
async def _bot_on(cluster: FailingCluster, check_every: float) -> AsyncIterator[Timeline]:
    async with Slack(SCOPES.values()) as slack:
        with tempfile.TemporaryDirectory() as folder:
            notices = f'[notices]\nchannel = "CNOTICES"\ncheck_every = "{check_every:g}s"\n'
            config = load_config(folder, f'cache_ttl = "1s"\n{notices}')
        bot = Timeline(slack, config, cluster, now=MONDAY - MINUTE, open_store=Store.in_memory)
        try:
            await bot.run(MINUTE)
            yield bot
        finally:
            await bot.close()


def _next_check(moment: float) -> float:
    return math.ceil(moment / _NOTICES.check_every) * _NOTICES.check_every


def _confirmed_at(fault: Fault) -> float:
    return _next_check(fault.start) + _NOTICES.confirm_after


def _checks(faults: Sequence[Fault]) -> list[float]:
    """Of the bot's regular checks, those that can bring news, and one each morning."""
    starts = {_next_check(fault.start) for fault in faults}
    ends = {_next_check(fault.end) for fault in faults if fault.end < math.inf}
    changes = sorted(starts | ends)
    checks = {*changes, *map(_confirmed_at, faults), *(end + _NOTICES.recover_after for end in ends)}
    checks |= {change + wait for change in changes for wait in _SECOND_LOOKS}
    return sorted(checks | set(range(MONDAY, int(changes[-1]) + DAY, DAY)))


async def replay(faults: Sequence[Fault], nodes: int) -> Seen:
    seen, cluster = Seen(), FailingCluster(nodes, faults)
    async with _bot_on(cluster, _NOTICES.check_every) as bot:
        for at in _checks(faults):
            bot.now = at
            await _check(bot, seen)
            bot.now = at  # so that answers come from the reading of this check
            if confirmed := [fault for fault in cluster.out.values() if _confirmed_at(fault) == at]:
                seen.first_promises += _promises(await _answer(bot, "health"), confirmed, at)
                await _note_threads(bot, faults, seen)
                seen.told_in_time |= {fault for fault in confirmed if _has_been_told(fault, seen)}
            if (at - MONDAY) % DAY == 0:
                health, inventory = await _answer(bot, "health"), await _answer(bot, "nodes")
                offenders = [row["node"] for row in health.get("repeat_offenders", ())]
                seen.mornings.append(Morning(at, offenders, sum(bool(it.get("shaky")) for it in inventory["nodes"])))
                seen.daily_promises += _promises(health, cluster.out.values(), at)
                await _note_threads(bot, faults, seen)
    return seen


async def _check(bot: Timeline, seen: Seen) -> None:
    at, earlier_edits = bot.now, {message["ts"]: message["edits"] for message in bot.slack.messages}
    await bot.run(bot.config.notices.check_every)
    for message in bot.slack.messages:
        ts, parent = message["ts"], message.get("thread_ts")
        if message["edits"] == earlier_edits.get(ts):
            continue
        if ts not in earlier_edits:
            (seen.replies if parent else seen.messages).append(at)
        seen.edits += [at] * (message["edits"] - earlier_edits.get(ts, 0))
        seen.last_news[Thread(message["channel"], parent or ts).url] = at


def _has_been_told(fault: Fault, seen: Seen) -> bool:
    return any(seen.last_news[thread] >= fault.start for thread in seen.threads[fault])


async def _answer(bot: Timeline, question: str) -> dict[str, Any]:
    return (await bot.reply(question)).json()


def _moment(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def _promises(health: dict[str, Any], faults: Iterable[Fault], at: float) -> list[Promise]:
    by = {row["node"]: _moment(row["back"]["by"]) for row in health["out"] if row.get("back")}
    return [Promise(at, fault, by.get(fault.node)) for fault in faults]


async def _note_threads(bot: Timeline, faults: Sequence[Fault], seen: Seen) -> None:
    """Which notices each fault is in. `incidents` gives a thread only once its message is in Slack."""
    rows = defaultdict(list)
    for row in (await _answer(bot, "incidents 2d"))["incidents"]:
        if row["thread"]:
            rows[row["node"]].append(row)
    for fault in faults:
        for row in rows.get(fault.node, ()):
            ended = _moment(row["ended"]) if row["ended"] else bot.now
            if _moment(row["began"]) < fault.end and ended >= _confirmed_at(fault):
                seen.threads[fault].add(row["thread"])


async def roll(nodes: int, apart: float, check_every: float) -> Seen:
    """Nodes fail one after another for one reason, and an hour later they come back in the same way."""
    starts = [MONDAY + 1 + number * apart for number in range(nodes)]
    faults = [Fault(node_name(number), at, at + HOUR, "Link Down") for number, at in enumerate(starts)]
    seen = Seen()
    async with _bot_on(FailingCluster(2 * nodes, faults), check_every) as bot:
        changes = [*starts, *(fault.end for fault in faults)]
        while bot.now < max(changes) + HOUR:
            await _check(bot, seen)
            is_calm = not any(change - MINUTE < bot.now < change + 3 * MINUTE for change in changes)
            if is_calm:
                bot.now += MINUTE - check_every
    return seen


# The figures


def figures(faults: Sequence[Fault], nodes: int, seen: Seen, start: float, end: float) -> dict[str, str]:
    messages, replies, edits = (
        [at for at in moments if start <= at < end] for moments in (seen.messages, seen.replies, seen.edits)
    )
    lasting = [fault for fault in faults if start <= fault.start < end and fault.end > _confirmed_at(fault)]
    notices = Counter(min(len(seen.threads[fault]), 2) for fault in lasting)
    mornings = [morning for morning in seen.mornings if start <= morning.at < end]
    shakiest = {morning.at: morning.offenders for morning in mornings}
    most_failed = {morning.at: _most_failed(faults, morning.at) for morning in mornings}
    shaky = [morning.shaky for morning in mornings] or [0]
    return {
        "messages": str(len(messages)),
        "replies": str(len(replies)),
        "edits": str(len(edits)),
        "messages in the worst hour": str(_worst_hour(messages)),
        "replies in the worst hour": str(_worst_hour(replies)),
        "faults that outlast confirm_after": str(len(lasting)),
        "  in one notice": str(notices[1]),
        "  in none": str(notices[0]),
        "  in several": str(notices[2]),
        "  told as soon as confirmed": str(len(seen.told_in_time.intersection(lasting))),
        "the eight shakiest fail within 3 days": _times_as_often(shakiest, faults, nodes),
        "the eight with most faults so far do": _times_as_often(most_failed, faults, nodes),
        "nodes called shaky on a usual day": f"{statistics.median(shaky):g}, at most {max(shaky)}",
        '"by" holds, as first said': _kept([it for it in seen.first_promises if start <= it.at < end]),
        '"by" holds, as said each morning': _kept([it for it in seen.daily_promises if start <= it.at < end]),
    }


def _worst_hour(moments: Sequence[float]) -> int:
    return max((sum(first <= at < first + HOUR for at in moments) for first in moments), default=0)


def _most_failed(faults: Sequence[Fault], now: float) -> list[str]:
    counts = Counter(fault.node for fault in faults if fault.start <= now)
    return [node for node, _ in counts.most_common()]


def _times_as_often(ranked_at: dict[float, list[str]], faults: Sequence[Fault], nodes: int) -> str:
    """How often each morning's first eight failed soon after, against the others. Nobody can choose one that is out."""
    picks = hits = others = other_hits = 0
    for at, ranked in ranked_at.items():
        out = {fault.node for fault in faults if fault.start <= at < fault.end}
        picked = [node for node in ranked if node not in out][:_SHAKIEST]
        failed = {fault.node for fault in faults if at < fault.start <= at + _FAILS_WITHIN} - out
        picks += len(picked)
        others += nodes - len(out) - len(picked)
        hits += len(failed.intersection(picked))
        other_hits += len(failed.difference(picked))
    if not picks or not other_hits:
        return "-"
    return f"{(hits / picks) / (other_hits / others):.1f}x ({hits} of {picks})"


def _kept(promises: Sequence[Promise]) -> str:
    kept = [it.fault.end <= it.by for it in promises if it.by and it.fault.end < math.inf]
    if not kept:
        return "-"
    return f"{statistics.mean(kept):.0%} of {len(kept)}; {sum(not it.by for it in promises)} unsaid"


async def main(trace: Path) -> None:
    faults = read_trace(trace)
    nodes = max(_NODES, len({fault.node for fault in faults}))
    seen = await replay(faults, nodes)
    middle = (MONDAY + seen.mornings[-1].at) / 2
    periods = {"first half": (MONDAY, middle), "second half": (middle, math.inf), "all": (MONDAY, math.inf)}
    columns = [figures(faults, nodes, seen, *period) for period in periods.values()]
    _print_row("", periods)
    for label in columns[0]:
        _print_row(label, [column[label] for column in columns])
    print()
    _print_row("a rolling failure, and its repair", ["messages", "replies", "edits"])
    for failing, apart, check_every in _ROLLS:
        seen = await roll(failing, apart, check_every)
        label = f"{failing} nodes {apart:g} s apart, checks {check_every} s"
        _print_row(label, map(len, (seen.messages, seen.replies, seen.edits)))


def _print_row(label: str, cells: Iterable[object]) -> None:
    print(f"{label:40}" + "".join(f"{cell:>26}" for cell in cells), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Replay a trace of node faults, and report what the bot made of it.")
    parser.add_argument("trace", type=Path, help="fault_trace.json of InfiniteHBD-Trace")
    asyncio.run(main(parser.parse_args().trace))
