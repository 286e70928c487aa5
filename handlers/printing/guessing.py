"""Answer a request as a command, or else as someone's own words."""

import asyncio
from collections.abc import Awaitable, Callable

from bot.errors import InputError
from bot.questions.context import Context
from bot.questions.grammar import parse
from bot.questions.query import Query
from bot.questions.reply import Reply
from handlers.printing.printout import Request


async def reply_to(
    request: Request, answer: Callable[[Query], Awaitable[Reply]], read_names: Callable[[], Awaitable[Context]]
) -> Reply:
    try:
        return await answer(parse(request.q))
    except InputError as error:
        is_a_script = request.file is not None or request.output != "table"  # which never gets a guess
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
