"""Why one job waits, whether it could ever start, and the smallest change that would start it now."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from bot.analysis import diagnosis, remedies
from bot.analysis.cluster import ClusterView
from bot.analysis.placement import Placement, place
from bot.answers.document import Answer, Facts, Line, Moment, Note, Part, Table, Text
from bot.answers.question import Question
from bot.answers.queue import label_of, waited, waiting_data, why_action
from bot.errors import InputError
from bot.model import Holder, Waiting
from bot.wording import clip, count, cpus, did_you_mean, listing, size

W = TypeVar("W", Waiting, Holder)


def find_job(
    question: Question, name: str
) -> tuple[list[tuple[ClusterView, Waiting]], list[tuple[ClusterView, Holder]]]:
    """By name, team/name or id; failing those, as the start of the names that a controller gave its pods."""
    queued = [(view, entry) for view in question.views for entry in view.snapshot.waiting]
    running = [(view, holder) for view in question.views for holder in view.snapshot.holders]
    for exact in (True, False):
        found = _named(queued, name, exact), _named(running, name, exact)
        if any(found):
            return found
    return [], []


def _named(workloads: Sequence[tuple[ClusterView, W]], name: str, exact: bool) -> list[tuple[ClusterView, W]]:
    team, _, bare = name.lower().removeprefix("#").rpartition("/")
    aliases = {view: {bare, view.reading.cluster.workload_name(bare)} for view in {view for view, _ in workloads}}

    def matches(view: ClusterView, workload: W) -> bool:
        if team and team not in (workload.team.lower(), "pod", "job"):
            return False
        if exact:
            sharers: Sequence[str] = getattr(workload, "sharers", ())
            names = {workload.name.lower(), workload.id, *(sharer.partition("/")[2] for sharer in sharers)}
            return bool(names & aliases[view])
        in_array = (workload.id or "").startswith((f"{bare}_", f"{bare.partition('_')[0]}_["))
        return in_array or workload.name.lower().startswith(f"{bare}-")

    return [(view, workload) for view, workload in workloads if matches(view, workload)]


def unknown_job(question: Question, name: str) -> InputError:
    if not name:
        return InputError("Which job? Try: why NAME, or queue for the list.")
    hint = did_you_mean(name, (entry.name for view in question.views for entry in view.snapshot.waiting))
    return InputError(f"I know no GPU job called {clip(name, 80)}, waiting or running.{hint}")


def answer(question: Question) -> Answer:
    name = " ".join(question.command.words)
    queued, running = find_job(question, name) if name else ([], [])
    if not queued and not running:
        raise unknown_job(question, name)
    if not queued:
        holder, nodes = running[0][1], list({holder.node: None for _, holder in running})
        state = f"has its GPUs on {listing(nodes)}" + (f", but is {holder.status}" if holder.status else "")
        return Answer(f"{holder.label} isn't queued: it {state}.", data=lambda: {"waiting": []})

    view, entry = queued[0]
    placement = place(view.snapshot, entry.request)
    known = not view.snapshot.usage_unknown
    cause = (
        diagnosis.cause_of(view.snapshot, entry.request, placement)
        if entry.undiagnosed and known
        else entry.explanation
    )
    others = Table(
        queued[1:],
        lambda row: [label_of(row[1])],
        title="Also by that name",
        action=lambda row: why_action(question, *row),
    )
    return Answer(
        f"{entry.label} waits: {cause}.",
        [Facts(list(_facts(question, entry))), *_outlook(view, entry, placement), others],
        [question.action("Tell me when it starts", f"watch job {entry.id or entry.label}", view)],
        data=lambda: {"waiting": [waiting_data(view, entry) | {"explanation": cause}]},
    )


def _facts(question: Question, entry: Waiting) -> Iterator[tuple[str, Text]]:
    request = entry.request
    wants = f"{request}, {cpus(request.cpu_milli_needed)} and {size(request.memory_bytes_needed)}"
    yield "Asks for", wants + (f" on each of {count(request.nodes, 'node')}" if request.nodes > 1 else "")
    yield "Waited", waited(question, entry)
    if entry.starts:
        yield "Scheduler's estimate", Moment(entry.starts)
    yield "Scheduler says", entry.detail or entry.reason


def _outlook(view: ClusterView, entry: Waiting, placement: Placement) -> Iterator[Part]:
    snapshot, request = view.snapshot, entry.request
    if entry.cause in ("held", "dependency") or request.resource == "" or snapshot.usage_unknown:
        return
    if placement.excess:
        yield Line(f"The hardware is free, but it would be {placement.excess}.")
    if placement.offers and not request.unchecked:
        yield Line(f"The hardware for it is free now, on {listing([o.node.name for o in placement.offers])}.")
    if not placement.offers:
        match remedies.could_ever_fit(snapshot, request):
            case True if entry.cause != "quota" or placement.excess:
                yield Line("It can fit as it is, once there is room.")
            case False:
                yield Line("❌ It can never fit as it is, not even on an empty cluster.")
        # Under a quota that our own check doesn't see, a change of shape would start nothing.
        if entry.cause != "quota" or placement.excess:
            for text, offer in remedies.smallest_changes(snapshot, request, placement):
                yield Line(f"It would fit now {text}: {offer.pool.label} on {offer.node.name}.")
        if soonest := remedies.frees_up_by(snapshot, request, placement):
            yield Line([f"Time limits will free enough on {soonest[1]} by ", Moment(soonest[0]), " at the latest."])
    if request.unchecked:
        yield Note(f"Not checked: {listing(request.unchecked, 8)}.")
