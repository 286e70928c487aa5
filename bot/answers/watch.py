"""Setting, listing and removing a member's watches."""

import hashlib

from bot.answers.document import Action, Answer, Line, Moment, Table, Typed
from bot.answers.question import Question
from bot.answers.search import search
from bot.answers.why import find_job, unknown_job
from bot.commands import Command, parse
from bot.errors import InputError
from bot.store import Store, Watch
from bot.wording import DAY, count, duration, parse_duration

MOST_WATCHES = 10
LONGEST_WATCH = 30 * DAY


def active(store: Store, member: str) -> list[Watch]:
    mine = (watch for watch in store.watches.all() if watch.member == member and not watch.ended)
    return sorted(mine, key=lambda watch: watch.created)


def table(question: Question, watches: list[Watch], title: str = "") -> Table[Watch]:
    return Table(
        watches,
        lambda watch: [watch.command.removeprefix("watch "), f"{duration(watch.expires - question.now)} left"],
        title=title,
        action=lambda watch: Action("Stop", f"unwatch {watch.id}"),
        spotlight=True,
    )


def answer(question: Question) -> Answer:
    store, member = question.chat_store()
    mine, command = active(store, member), question.command
    if not command.words:
        if not mine:
            return Answer("You have no watches.", [Line(["Try ", Typed("watch 8 h100"), "."])])
        return Answer(f"You have {count(len(mine), 'watch', 'watches')}.", [table(question, mine)])
    if not question.views:
        raise InputError("I can't read any cluster just now, so I can't check what to watch. Try again later.")
    lifetime = parse_duration(command.option("for") or "1d")
    if not 0 < lifetime <= LONGEST_WATCH:
        raise InputError(f"A watch lasts at most {duration(LONGEST_WATCH)}.")
    command, awaits, promise = _subject(
        question, command.but(options=tuple(o for o in command.options if o[0] != "for"))
    )
    same = next((watch for watch in mine if watch.command == str(command)), None)
    if not same and len(mine) >= MOST_WATCHES:
        raise InputError(f"You have {MOST_WATCHES} watches, which is the limit. Remove one with unwatch.")
    key = same.id if same else hashlib.sha256(f"{member} {command} {question.now}".encode()).hexdigest()[:12]
    watch = Watch(key, member, question.asker.channel, str(command), question.now, question.now + lifetime, awaits)
    store.watches.put(key, watch)
    return Answer(
        f"I'll message you once, when {promise}.",
        [Line([f"The watch expires in {duration(lifetime)}, ", Moment(watch.expires), "."])],
        [Action("Stop watching", f"unwatch {key}")],
        tone="yes",
    )


def _subject(question: Question, command: Command) -> tuple[Command, str, str]:
    """The command with its names checked, what a node is awaited to be, and the promise in words."""
    if command.request:
        request = search(question, command.request).request
        return command, "", f"{request} {'fits' if request.gpus == 1 else 'fit'}"
    kind, name = command.words[0].lower(), " ".join(command.words[1:])
    if not name:
        raise InputError(f"Which {kind}? Try: watch {kind} NAME")
    if kind == "node":
        view, node = question.find_node(name)
        if node.is_open and not node.in_use and not node.faults:
            raise InputError(f"{node.name} is ready and empty already.")
        awaits = "empty" if node.is_open and not node.faults else "back"
        return command.but(words=("node", node.name), cluster=view.name), awaits, f"{node.name} is {awaits}"
    queued, running = find_job(question, name)
    if not queued and not any(holder.status == "not started" for _, holder in running):
        raise InputError(f"{name} has started already.") if running else unknown_job(question, name)
    view = queued[0][0] if queued else running[0][0]
    return command.but(words=("job", *command.words[1:]), cluster=view.name), "", f"{name} starts"


def unwatch(question: Question) -> Answer:
    store, member = question.chat_store()
    words = " ".join(question.command.words).lower()
    mine = active(store, member)
    chosen = [watch for watch in mine if words in ("", "all", watch.id, parse(watch.command).subject.lower())]
    if mine and not chosen:
        return Answer("None of your watches goes by that. These are yours:", [table(question, mine)])
    for watch in chosen:
        store.watches.remove(watch.id)
    said = ", ".join(parse(watch.command).subject for watch in chosen)
    return Answer(f"I've stopped watching {said}." if chosen else "You have no watches.")
