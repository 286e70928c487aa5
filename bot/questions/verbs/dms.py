"""Turn direct messages off, or on again: all of them, or one kind."""

from collections.abc import Collection

from msgspec.structs import replace

from bot.errors import InputError, did_you_mean
from bot.languages import mark, tr
from bot.model.alerts import MessageKind
from bot.model.records import Preferences
from bot.model.text import clip
from bot.questions.changes import Save
from bot.questions.confirmation import Confirmation
from bot.questions.context import Context
from bot.questions.query import Query
from bot.questions.question import Question
from bot.wording.document import Action, Document, Line, Part, Table, Typed, tr_spans

_OCCASIONS: dict[MessageKind, str] = {
    # Translators: this and the next seven follow "I'll tell you when".
    "failed": mark("your job fails after 10 min or more"),
    "stopped": mark("the cluster stops your job"),
    "wasted": mark("your job ends with its GPUs mostly unused"),
    "stalled": mark("your job looks stalled"),
    "idle": mark("your GPUs are idle"),
    "time_limit": mark("your job is nearly out of time"),
    "never": mark("your job can never start"),
    "node": mark("your job's node goes down or is being emptied"),
}


def answer(query: Query, context: Context) -> Confirmation:
    if not query.words:
        return Confirmation(_all_kinds(context.preferences))
    are_on = query.has_word("on")
    kind = _kind_named(query)
    if kind is None:
        chosen = replace(context.preferences, wants_messages=are_on, unwanted=())
        return Confirmation(_all_kinds(chosen), [Save(chosen)])
    wanted = {it for it in _OCCASIONS if context.preferences.wants(it)}
    chosen = _wanting(context.preferences, wanted | {kind} if are_on else wanted - {kind})
    return Confirmation(_one_kind(kind, are_on), [Save(chosen)])


def _checked(query: Query) -> Query:
    if query.words and query.has_word("on") == query.has_word("off"):
        raise InputError(tr("Say {on}, or {off}.", on="dms on", off="dms off"))
    _kind_named(query)
    return query


def _kind_named(query: Query) -> MessageKind | None:
    word = next((it for it in map(str.lower, query.words) if it not in ("on", "off", "all")), None)
    if word is None:
        return None
    for kind in _OCCASIONS:
        if kind == word:
            return kind
    unknown = tr("I send no kind of message called {name}.", name=clip(word, 40))
    raise InputError(unknown + did_you_mean(word, _OCCASIONS), ["dms"])


def _wanting(preferences: Preferences, wanted: Collection[MessageKind]) -> Preferences:
    if not wanted:
        return replace(preferences, wants_messages=False, unwanted=())
    return replace(preferences, wants_messages=True, unwanted=tuple(it for it in _OCCASIONS if it not in wanted))


def _one_kind(kind: MessageKind, is_on: bool) -> Document:
    occasion = tr(_OCCASIONS[kind])
    if is_on:
        said = tr("I'll tell you when {occasion}.", occasion=occasion)
        undo = Action(tr("Turn them off"), f"dms off {kind}")
    else:
        said = tr("I won't tell you when {occasion}.", occasion=occasion)
        undo = Action(tr("Turn them on"), f"dms on {kind}")
    return Document(said, actions=[undo, Action(tr("Choose direct messages"), "dms")])


def _all_kinds(preferences: Preferences) -> Document:
    def cells(kind: MessageKind) -> list[str]:
        return [kind, tr(_OCCASIONS[kind])]

    def switch(kind: MessageKind) -> Action:
        command = f"dms off {kind}" if preferences.wants(kind) else f"dms on {kind}"
        return Action(command, command, command)

    turn_on = Action(tr("Turn all on"), "dms on")
    if not preferences.wants_messages:
        said = tr("Direct messages are off. You'll hear from me only about watches that you set.")
        return Document(said, actions=[turn_on])
    wanted = [kind for kind in _OCCASIONS if preferences.wants(kind)]
    parts: list[Part] = [
        Line(tr_spans("To stop one kind, say {command}.", command=Typed(f"dms off {wanted[0]}"))),
        Table(wanted, cells, title=tr("I tell you when"), action=switch),
        Table(preferences.unwanted, cells, title=tr("Turned off"), action=switch),
    ]
    turn_off = Action(tr("Turn all off"), "dms off")
    if preferences.unwanted:
        return Document(tr("Some direct messages are on."), parts, [turn_on, turn_off])
    return Document(tr("Direct messages are on."), parts, [turn_off])


QUESTION = Question(
    verb="dms",
    answer=answer,
    synonyms=("dm",),
    takes="words",
    most_words=2,
    read_words=_checked,
    examples={"dms off": mark("no direct messages unless you ask")},
    more_examples={"dms off idle": mark("stop one kind of message"), "dms": mark("the kinds, and which are on")},
    reads=(),
    kind="changes state",
)
