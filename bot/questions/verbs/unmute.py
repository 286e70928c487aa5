"""End mutes before their time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from bot.errors import InputError
from bot.languages import mark, tr
from bot.model.incidents import NOTICE_PREFIX
from bot.model.mutes import Mute
from bot.model.node_names import name_test, short_host
from bot.model.text import clip
from bot.questions.changes import RemoveMute, StateChange
from bot.questions.context import Context
from bot.questions.find_nodes import nodes_meant, stands_for_several, typed_name_test
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.questions.verbs.mute import mute_terms, mutes_in_sight
from bot.wording.document import Action, Document, Text, tr_spans


@dataclass(frozen=True)
class Unmuted(Result):
    typed: str
    lifted: list[StateChange]
    wider: Mute | None  # a pattern that goes on covering it

    def changes(self) -> Sequence[StateChange]:
        return self.lifted

    def document(self, context: Context) -> Document:
        what = tr("that notice") if self.typed.startswith(NOTICE_PREFIX) else clip(self.typed, 80)
        wider = self.wider
        if wider is None:
            return Document("🔔 " + tr("Unmuted {name}.", name=what))
        label = tr("Unmute {pattern}", pattern=wider.pattern)
        unmute = Action(label, f"unmute {wider.pattern} cluster={wider.cluster}")
        return Document(["🔕 ", self._muted_by(wider, what)], actions=[unmute])

    def _muted_by(self, wider: Mute, name: str) -> Text:
        pattern, terms = wider.pattern, mute_terms(wider)
        if not self.lifted:
            # Translators: {terms} is "until {time}, by {person}".
            return tr_spans("{name} is muted by {pattern}, {terms}.", name=name, pattern=pattern, terms=terms)
        return tr_spans(
            "Its own mute is gone, but {name} is still muted by {pattern}, {terms}.",
            name=name,
            pattern=pattern,
            terms=terms,
        )


def answer(query: Query, context: Context) -> Unmuted:
    if not query.words:
        # Translators: unmute, unmute all and mute are commands.
        raise InputError(tr("Unmute what? Try: unmute NAME, unmute all, or mute for the list."))
    typed = query.words[0].lower()
    mutes = mutes_in_sight(context)
    called_so = [mute for mute in mutes if typed == "all" or (mute.is_pattern and mute.pattern.lower() == typed)]
    if called_so:
        return Unmuted(typed, [RemoveMute(mute) for mute in called_so], wider=None)

    names = _names_meant(context, typed)
    lifted = list(_lifting(mutes, _name_test(typed, names)))
    wider = next((mute for mute in mutes if mute.is_pattern and any(map(name_test(mute.pattern), names))), None)
    if not lifted and not wider:
        raise InputError(tr("{name} isn't muted. Say {command} for the list.", name=clip(typed, 80), command="mute"))
    return Unmuted(typed, lifted, wider)


def _names_meant(context: Context, typed: str) -> set[str]:
    """In lower case."""
    if typed.startswith(NOTICE_PREFIX):
        conditions = [incident.condition for incident in context.incidents if incident.message == typed]
        return {name.lower() for condition in conditions for name in (condition.subject, *condition.nodes)}
    with suppress(InputError):  # it may be a workload, or a node that has gone
        return {found.node.name.lower() for found in nodes_meant(context, typed)} or {typed}
    return set(typed.split(","))


def _name_test(typed: str, names: set[str]) -> Callable[[str], bool]:
    if stands_for_several(typed) and not typed.endswith("?"):
        matches = typed_name_test(typed)
        return lambda name: name.lower() in names or matches(name)
    return lambda name: name.lower() in names or typed in (name.lower(), short_host(name))


def _lifting(mutes: list[Mute], is_meant: Callable[[str], bool]) -> Iterator[StateChange]:
    """A mute of several names goes on for the rest of them."""
    ends = {mute.key: mute.until for mute in mutes}
    for mute in mutes:
        rest = [name for name in mute.exact_names if not is_meant(name)]
        if mute.is_pattern or len(rest) == len(mute.exact_names):
            continue
        remainder = mute.for_names(rest)
        goes_on = rest and remainder.until > ends.get(remainder.key, 0)  # or it would shorten their own
        yield RemoveMute(mute, remainder if goes_on else None)


QUESTION = Question(
    verb="unmute",
    answer=answer,
    takes="patterns",
    most_words=1,
    more_examples={"unmute wrk-3": mark("end its mute"), "unmute all": mark("end them all")},
    kind="changes state",
)
