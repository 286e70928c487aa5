"""End mutes before their time."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from bot.errors import InputError
from bot.languages import mark, tr
from bot.model.incidents import NOTICE_PREFIX
from bot.model.mutes import Mute
from bot.model.node_names import name_test, short_host, typed_name_test
from bot.model.text import clip, natural
from bot.questions.changes import Remove
from bot.questions.confirmation import Confirmation
from bot.questions.context import Context
from bot.questions.find_nodes import nodes_meant, stands_for_several
from bot.questions.query import Query
from bot.questions.question import Question
from bot.questions.verbs.mute import mute_terms, mutes_in_sight
from bot.wording.amounts import listing
from bot.wording.document import Action, Document, tr_spans


def answer(query: Query, context: Context) -> Confirmation:
    if not query.words:
        # Translators: unmute, unmute all and mute are commands.
        raise InputError(tr("Unmute what? Try: unmute NAME, unmute all, or mute for the list."))
    typed = query.words[0].lower()
    mutes = mutes_in_sight(context)
    if typed == "all" and not mutes:
        raise InputError(tr("Nothing is muted."))
    name = tr("that notice") if typed.startswith(NOTICE_PREFIX) else clip(typed, 80)
    called_so = [mute for mute in mutes if typed == "all" or (mute.is_pattern and mute.pattern.lower() == typed)]
    if called_so:
        return Confirmation(_unmuted(name), [Remove(mute) for mute in called_so])

    names = _names_meant(context, typed)
    is_meant = _name_test(typed, names)
    lifted = list(_lifting(mutes, is_meant))
    for mute in mutes:
        if mute.is_pattern and any(map(name_test(mute.pattern), names)):
            return Confirmation(_still_muted(name, mute, had_its_own=bool(lifted)), lifted)
    if not lifted and typed.startswith(NOTICE_PREFIX):
        raise InputError(tr("That notice isn't muted."))
    if not lifted:
        raise InputError(tr("{name} isn't muted. Say {command} for the list.", name=clip(typed, 80), command="mute"))
    were_muted = {it for mute in mutes if not mute.is_pattern for it in mute.exact_names if is_meant(it)}
    return Confirmation(_unmuted(listing(sorted(were_muted, key=natural))), lifted)


def _unmuted(names: str) -> Document:
    return Document("🔔 " + tr("Unmuted {name}.", name=names))


def _still_muted(name: str, wider: Mute, had_its_own: bool) -> Document:
    pattern, terms = wider.pattern, mute_terms(wider)
    if had_its_own:
        said = tr_spans(
            "Its own mute is gone, but {name} is still muted by {pattern}, {terms}.",
            name=name,
            pattern=pattern,
            terms=terms,
        )
    else:
        # Translators: {terms} is "until {time}, by {person}".
        said = tr_spans("{name} is muted by {pattern}, {terms}.", name=name, pattern=pattern, terms=terms)
    unmute = Action(tr("Unmute {pattern}", pattern=pattern), f"unmute {pattern} cluster={wider.cluster}")
    return Document(["🔕 ", said], actions=[unmute])


def _names_meant(context: Context, typed: str) -> set[str]:
    """The names, in lower case, that a notice, a range or a list stands for."""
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


def _lifting(mutes: list[Mute], is_meant: Callable[[str], bool]) -> Iterator[Remove]:
    """Lift each mute on a name that is meant. One of several names goes on for the rest of them."""
    ends = {mute.key: mute.until for mute in mutes}
    for mute in mutes:
        rest = [name for name in mute.exact_names if not is_meant(name)]
        if mute.is_pattern or len(rest) == len(mute.exact_names):
            continue
        remainder = mute.for_names(rest)
        goes_on = rest and remainder.until > ends.get(remainder.key, 0)  # or it would shorten their own
        yield Remove(mute, remainder if goes_on else None)


QUESTION = Question(
    verb="unmute",
    answer=answer,
    takes="patterns",
    most_words=1,
    more_examples={"unmute wrk-3": mark("end its mute"), "unmute all": mark("end them all")},
    kind="changes state",
)
