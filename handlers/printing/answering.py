"""From a request to its printout, whether a terminal reads the clusters or the running bot has."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from bot.errors import InputError
from bot.questions.context import Context
from bot.questions.parsing.grammar import parse
from bot.questions.query import Query
from bot.questions.reply import Reply
from handlers.printing.printout import Printout, Request
from handlers.printing.rendering import printout_of

Answer = Callable[[Query], Awaitable[Reply]]
ReadNames = Callable[[], Awaitable[Context]]
OffTheLoop = Callable[[Callable[[], Printout]], Awaitable[Printout]]  # laying an answer out may judge requests


async def printout_for(
    request: Request, answer: Answer, read_names: ReadNames, off_the_loop: OffTheLoop = asyncio.to_thread
) -> Printout:
    if request.explain:
        from bot.questions.interpreting import meaning_of

        command = await asyncio.to_thread(meaning_of, request.q, await read_names(), request.output != "table")
        return Printout([(str(command), "")], errors=[], status=0)
    if request.file is not None and request.output == "table":
        return await _about_a_file(request, answer, read_names, off_the_loop)
    reply = await _reply_to(request, answer, read_names)
    return await off_the_loop(partial(printout_of, reply, request))


async def _about_a_file(request: Request, answer: Answer, read_names: ReadNames, off_the_loop: OffTheLoop) -> Printout:
    """The words beside it, as a command or else as someone's own."""
    notes: list[str] = []
    try:
        reply = await answer(parse(request.q))
    except InputError as refusal:
        from bot.questions.parsing.own_words.beside_a_file import question_beside_a_file

        query, notes = await asyncio.to_thread(question_beside_a_file, request.q, await read_names(), refusal)
        reply = await answer(query)
    printout = await off_the_loop(partial(printout_of, reply, request))
    printout.errors.extend(notes)
    return printout


async def _reply_to(request: Request, answer: Answer, read_names: ReadNames) -> Reply:
    """As a command, or else as someone's own words."""
    try:
        return await answer(parse(request.q))
    except InputError as error:
        is_a_script = request.output != "table"  # which never gets a guess
        if is_a_script:
            raise
        refusal = error
    from bot.questions.interpreting import interpret, with_help  # a command needs none of that

    names = await read_names()
    guess = await asyncio.to_thread(interpret, request.q, refusal, names)
    try:
        return await answer(guess)
    except InputError as error:
        raise await asyncio.to_thread(with_help, error, guess, names) from None
