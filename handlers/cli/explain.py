"""`gpus --explain TEXT`: print the command that a text means, and run nothing."""

import argparse

from bot.config import Config
from bot.model.text import printable
from bot.questions.interpreting import meaning_of
from handlers.cli.asking import Asking


async def run(options: argparse.Namespace, config: Config) -> int:
    text = " ".join([options.explain, *options.words])
    async with Asking(options, config) as asking:
        context = await asking.names()
    print(printable(str(meaning_of(text, context, grammar_only=options.output != "table"))))
    return 0
