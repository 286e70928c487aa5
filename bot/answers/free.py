"""Where N GPUs fit on one node now, the near misses, and after a no, what would fit."""

from collections.abc import Iterator
from typing import Any

from bot.analysis import diagnosis, remedies
from bot.analysis.access import Obstacle
from bot.analysis.placement import Miss, room_for
from bot.answers.document import Answer, Line, Moment, Note, Part, Table
from bot.answers.question import Question, iso
from bot.answers.search import Fit, Result, Search, search
from bot.model import Request
from bot.wording import agree, count, cpus, listing, size

NearMiss = tuple[Result, Miss]


def answer(question: Question) -> Answer:
    found = search(question, question.command.request or Request())
    request, subject = found.request, question.command.subject
    misses = [(result, miss) for result in found.results for miss in result.placement.blocked]
    notes = [Note(f"Not checked: {listing(request.unchecked, 8)}.")] if request.unchecked else []
    notes += [Note(" ".join(said))] if (said := list(_whose_quota(question, found))) else []

    def miss_cells(row: NearMiss) -> list[str]:
        result, (node, pool, obstacles) = row
        return [
            question.node_name(result.view, node.name),
            count(pool.vacant, pool.unit),
            "; ".join(o.text for o in obstacles),
        ]

    near = Table(misses, miss_cells, title="Nearly", action=lambda it: question.details(it[0].view, it[1].node))
    if not found.fits:
        return Answer(
            _why_not(question, found),
            [*_alternatives(question, found), near, *notes],
            [question.action("Tell me when it fits", f"watch {subject or 1}")],
            tone="no",
            data=lambda: _data(found, [*misses, *_too_few(found)]),
        )
    best = found.fits[0]
    table = Table(
        found.fits,
        lambda fit: _fit_cells(question, fit),
        action=lambda fit: question.details(fit.result.view, fit.offer.node),
        spotlight=True,
    )
    copies = _room(found)
    snippet = question.action(best.result.view.snapshot.dialect.snippet_name, f"snippet {subject}", best.result.view)
    return Answer(
        _verdict(question, found, copies),
        [table, *caveats(question, found), near, *notes],
        [snippet] if request.resource is None else [],
        tone="yes" if copies >= request.copies else "warning",
        data=lambda: _data(found, misses),
    )


def _room(found: Search) -> int:
    """How many of a manifest's pods could start."""
    if found.request.copies == 1 or not found.fits:
        return min(1, len(found.fits))
    best = found.fits[0]
    on_nodes = sum(room_for(found.request, offer) for offer in best.result.placement.offers)
    return min(on_nodes, found.request.copies, best.offer.entry.copies or on_nodes)


def _verdict(question: Question, found: Search, copies: int) -> str:
    request, best = found.request, found.fits[0]
    name = question.name(best.result.view, best.offer.node.name)
    if request.nodes > 1:
        names = question.name(best.result.view, listing([offer.node.name for offer in best.company], 4))
        return f"{request.nodes} nodes with {request} each fit now. Best: {names}"
    fits = f"{request} {agree(request.gpus, 'fits', 'fit')} now"
    where = f"{fits} on {count(len(found.fits), 'node')}. Best: {name}" if len(found.fits) > 1 else f"{fits} on {name}"
    if request.copies == 1:
        return where
    return f"{where}. There is room for {copies} of its {request.copies} pods."


def _fit_cells(question: Question, fit: Fit) -> list[str]:
    node, pool = fit.offer.node, fit.offer.pool
    memory = "" if node.memory_bytes_free is None else f" · {size(node.memory_bytes_free)}"
    free = f"{fit.offer.free} of {max(pool.total, fit.offer.free)} free"
    return [question.name(fit.result.view, node.name), pool.label, free, cpus(node.cpu_milli_free) + memory]


def caveats(question: Question, found: Search) -> Iterator[Part]:
    windows: dict[tuple[str, float], list[str]] = {}
    for fit in found.fits:
        if fit.offer.until:
            windows.setdefault((fit.offer.until.label, fit.offer.until.start), []).append(fit.offer.node.name)
    for (label, start), names in list(windows.items())[:3]:
        yield Line([f"🔧 {listing(names)}: only until {label}, ", Moment(start), "."])
    top = found.fits[:5]
    claims = {fit.offer.node.name: diagnosis.first_claims(fit.result.view.snapshot, fit.offer) for fit in top}
    if jobs := max(claims.values()):
        names = [name for name, number in claims.items() if number]
        have = f"{count(jobs, 'waiting job')} {agree(jobs, 'has', 'have')}"
        yield Line(f"⏳ {have} first claim on {listing(names)}. A short job may still slip in ahead.")
    for node in (fit.offer.node for fit in top if fit.offer.node.faults):
        yield Line(f"⚠️ {node.name} has a GPU fault: {'; '.join(node.faults)}.")
    if unstated := top[0].offer.entry.unstated:
        yield Line(f"⚠️ Its quota counts {listing(unstated, 4)}. Unless a default sets that, it is refused.")
    if asleep := [fit.offer.node.name for fit in top if fit.offer.node.state == "sleeping"]:
        yield Note(f"{listing(asleep)} must wake from power saving first.")
    if (partition := top[0].offer.entry.partition) and (
        partition.caveat or (partition.admits and not top[0].result.request.user)
    ):
        yield Note(f"Partition {partition.name} is {partition.caveat or 'open only to some accounts or QOS'}.")
    if found.request.kind == "shared" and found.request.gpus > 1:
        yield Note("Several shares may all be of one card.")


def _whose_quota(question: Question, found: Search) -> Iterator[str]:
    checked, unlimited = [], []
    for view, request, placement in found.results:
        if owner := (request.user if view.snapshot.users else None) or request.team:
            if placement.excess or any(offer.entry.limited for offer in placement.offers):
                checked.append(question.name(view, owner))
            elif placement.offers and view.snapshot.quotas:
                unlimited.append(question.name(view, owner))
    if checked:
        yield f"Checked against the quota of {listing(checked)}."
    if unlimited:
        yield f"I see no quota for {listing(unlimited)}."


def _why_not(question: Question, found: Search) -> str:
    request = found.request
    if not question.usage_known:
        return f"I can't tell whether {request} would fit: I can't see what is in use."
    if excess := next((result.placement.excess for result in found.results if result.placement.excess), None):
        return f"The hardware is free, but you would be {excess}."
    pools = [miss.pool for result in found.results for miss in result.placement.blocked]
    pools += [pool for result in found.results for _, pool in result.placement.short]
    if request.nodes > 1:
        no = f"{request.nodes} nodes with {request} each don't fit now."
    else:
        no = f"{request} doesn't fit now." if request.gpus == 1 else f"{request} don't fit on one node now."
    if not pools:
        unnamed = any(not pool.model for _, node in question.nodes for pool in node.pools) and request.model
        return f"{no} No node says that it has that model." if unnamed else f"{no} There are none of those here."
    if (largest := max(max(pool.total, pool.vacant) for pool in pools)) < request.gpus:
        return f"{no} No node has more than {largest}."
    free = [pool.free for pool in pools if pool.free]
    if not free:
        return f"{no} None are free."
    if 0 < (enough := sum(number >= request.gpus for number in free)) < request.nodes:
        return f"{no} Only {count(enough, 'node')} {agree(enough, 'has', 'have')} {request.gpus} free."
    if enough:
        return f"{no} Enough are free, but something else is in the way."
    spread = f"spread over {len(free):,} nodes; the most on one is {max(free)}" if len(free) > 1 else "on one node"
    return f"{no} {sum(free):,} {agree(sum(free), 'is', 'are')} free, {spread}."


def _alternatives(question: Question, found: Search) -> Iterator[Part]:
    for view, request, placement in found.results:
        for text, offer in remedies.smallest_changes(view.snapshot, request, placement):
            yield Line(f"It would fit {text}: {offer.pool.label} on {question.name(view, offer.node.name)}.")
        if soonest := remedies.frees_up_by(view.snapshot, request, placement):
            where = f"Time limits will free enough on {question.name(view, soonest[1])} by "
            yield Line([where, Moment(soonest[0]), " at the latest."])
        smaller = [f"{row.free} × {row.label}" for row in view.tally if row.kind != request.kind and row.free]
        if smaller and (request.gpus == 1 or not (placement.short or placement.blocked)):
            yield Line(f"Free in another form: {question.name(view, listing(smaller))}.")


def _too_few(found: Search) -> Iterator[NearMiss]:
    for result in found.results:
        for node, pool in sorted(result.placement.short, key=lambda short: -short[1].free):
            if pool.free:
                yield (result, Miss(node, pool, (Obstacle("gpus", f"only {count(pool.vacant, pool.unit)} free"),)))


def _data(found: Search, misses: list[NearMiss]) -> dict[str, Any]:
    return {
        "fits": [
            {"cluster": result.view.name, "node": offer.node.name, "free": offer.free}
            | {"resource": offer.pool.resource, "model": offer.pool.model}
            | {
                "partition": offer.entry.partition and offer.entry.partition.name,
                "until": iso(offer.until.start if offer.until else None),
            }
            for result, offer in found.fits
        ],
        "near_misses": [
            {"cluster": result.view.name, "node": miss.node.name, "reasons": [o.text for o in miss.obstacles]}
            for result, miss in misses
        ],
        "copies": found.request.copies,
        "room": _room(found),
        "unchecked": found.request.unchecked,
        "snippet": found.fits[0].snippet if found.fits and found.request.resource is None else None,
    }
