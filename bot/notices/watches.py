"""Checking people's watches. Each ends in exactly one direct message."""

from msgspec.structs import replace

from bot.answers.document import Action, Answer, Code
from bot.answers.question import Question
from bot.answers.search import search
from bot.answers.why import find_job
from bot.commands import parse
from bot.errors import InputError
from bot.notices.posts import Post
from bot.store import Watch
from bot.wording import agree, duration, listing


def check(watch: Watch, question: Question) -> Watch:
    """`question` holds only current readings, so stale data fires nothing and restarts the count."""
    if question.now >= watch.expires:
        return replace(watch, ended=question.now)
    try:
        news = _news(watch, question) if question.views else None
    except InputError:
        news = None  # its node or model is missing for now
    if news is None:
        return replace(watch, seen_at=None)
    outcome, snippet, read_at = news
    if watch.seen_at is None or watch.seen_at == read_at:
        return replace(watch, seen_at=read_at)
    return replace(watch, ended=question.now, outcome=outcome, snippet=snippet)


def _news(watch: Watch, question: Question) -> tuple[str, str, float] | None:
    """What to say, what to paste, and which reading said so."""
    command, read_at = question.command, question.views[0].reading.fetched_at
    if command.request:
        found = search(question, command.request)
        if not found.fits:
            return None
        best, request = found.fits[0], found.request
        where = question.name(best.result.view, listing([f.offer.node.name for f in found.fits[: request.nodes]]))
        outcome = f"{request} {agree(request.gpus, 'fits', 'fit')} now on {where}."
        return outcome, best.snippet, best.result.view.reading.fetched_at
    name = " ".join(command.words[1:])
    if command.words[0] == "node":
        node = question.find_node(name).node
        arrived = not node.in_use if watch.awaits == "empty" else node.is_open and not node.faults
        return (f"{node.name} is {watch.awaits}.", "", read_at) if arrived else None
    queued, running = find_job(question, name)
    if started := [holder.node for _, holder in running if holder.status != "not started"]:
        return f"{name} has started, on {listing(list(dict.fromkeys(started)))}.", "", read_at
    if queued or running or question.views[0].snapshot.gaps:
        return None
    return f"{name} has left the queue: it ran and finished, or it was removed.", "", read_at


def post_for(watch: Watch) -> Post:
    if watch.outcome:
        parts = [Code(watch.snippet)] if watch.snippet else []
        answer = Answer(f"{watch.outcome} That ends your watch.", parts, [Action("Watch again", watch.command)], "yes")
    else:
        lifetime = duration(watch.expires - watch.created)
        said = f"Your watch for {parse(watch.command).subject} expired after {lifetime}."
        answer = Answer(said, actions=[Action("Watch again", watch.command)])
    return Post(f"watch-{watch.id}", watch.member, answer)
