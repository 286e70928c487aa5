"""After the grammar has refused a text: find the command that was meant, or else something that would help."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from bot.errors import InputError
from bot.languages import tr
from bot.questions.context import Context
from bot.questions.parsing.grammar import MAX_LENGTH, parse, question_named_in
from bot.questions.parsing.own_words import Certainty, Understanding, near_misses, understand
from bot.questions.parsing.own_words.follow_ups import follow_up
from bot.questions.query import Query
from bot.questions.registry import questions


def interpret(text: str, refusal: InputError | None, context: Context, earlier: Query | None = None) -> Query:
    """Raises InputError, with commands to try, unless one reading is sure. `earlier` is the question above it.

    Without a `refusal`, the text is a command unless it is a follow-up.
    """
    if earlier and len(text) <= MAX_LENGTH and (followed := follow_up(text, earlier, context)):
        return _sure_reading(followed)
    if refusal is None:
        return parse(text)
    if len(text) > MAX_LENGTH:
        raise refusal
    exact, verb = exact_query(text, context), question_named_in(text)
    understanding = understand(text, context)
    commands = [str(query) for query in understanding.readings]
    # A command with a wrong name or number in it gets the grammar's own complaint, which is the most exact.
    is_a_command = not understanding.has_ordinary_words or [str(exact)] == commands[:1]
    if verb and (is_a_command or understanding.certainty is Certainty.PARTIAL):
        is_out_of_place = questions()[verb].slack_only and not context.asker.member
        others = [] if is_out_of_place else [command for command in commands if command != str(exact)]
        raise with_help(refusal, exact or Query(verb), context, others)
    if not commands and understanding.certainty is Certainty.PARTIAL and len(text.split()) == 1 and text.isascii():
        raise InputError(str(refusal), commands=["help", "overview"])
    return _sure_reading(understanding)


def _sure_reading(understanding: Understanding) -> Query:
    commands = [str(query) for query in understanding.readings]
    match understanding.certainty:
        case Certainty.SURE:
            return understanding.readings[0].but(is_a_guess=True)
        case Certainty.CLOSE:
            raise InputError(tr("That could mean more than one thing. Which is it?"), commands=commands)
        case Certainty.AN_ACTION:
            read_only = tr("I am read-only: I never cancel, drain, book or submit anything. Here is what I can do.")
            raise InputError(read_only, commands=commands)
    if commands:
        raise InputError(tr("I didn't follow all of that, so I won't guess. Is one of these near?"), commands=commands)
    raise InputError(tr("I don't know what that means."), commands=["help", "overview"])


def meaning_of(text: str, context: Context, grammar_only: bool = False) -> Query:
    """The canonical command for a text. There is none where the bot would ask back. It changes nothing."""
    exact = exact_query(text, context)
    if grammar_only:
        return exact or parse(text)
    if exact and _would_be_answered(parse(text), context):
        return exact
    understanding = understand(text[:MAX_LENGTH], context)
    if understanding.certainty is Certainty.SURE:
        return understanding.readings[0]
    if exact and not context.clusters:  # nothing can tell us that its names are wrong
        return exact
    raise InputError(tr("I don't know what that means."), [str(query) for query in understanding.readings])


def _would_be_answered(query: Query, context: Context) -> bool:
    question = questions()[query.verb]
    if question.topics and not context.clusters:
        return not query.words
    try:
        question.answer(query, replace(context, asker=replace(context.asker, member="anyone")))
    except InputError:
        return False
    return True


def exact_query(text: str, context: Context) -> Query | None:
    """The canonical command that the grammar reads in a text, or None if it refuses it."""
    with suppress(InputError):
        query = parse(text)
        return questions()[query.verb].canonical(query, context)
    return None


def with_help(error: InputError, query: Query, context: Context, others: Sequence[str] = ()) -> InputError:
    """The same error, with commands to try."""
    commands = [*error.commands, *map(str, near_misses(query, context))] or list(others)
    way_on = questions()[query.verb].lists_its_names or f"help {query.verb}"
    return InputError(str(error), commands=[*commands, way_on])
