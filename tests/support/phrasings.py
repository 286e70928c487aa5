"""Score the reading of own words on model-labelled phrasings. Each line has a language, a text, and what it may mean.

python -m tests.support.phrasings    lists the misses among those for tuning, and only counts the held-back ones
"""

import asyncio
from collections import Counter
from pathlib import Path

from bot.config import Config
from bot.errors import InputError
from bot.questions.asker import Asker
from bot.questions.dispatcher import Dispatcher
from bot.questions.interpreting import exact_query, meaning_of
from bot.questions.parsing.own_words import Certainty, understand
from bot.sources.collector import Collector
from bot.sources.demo import simulation

NONE, READ_ONLY = "(none)", "(read-only)"
_NOW = 1_798_416_000  # in December 2026, which the labels go by
_DATA = Path(__file__).parents[1] / "data"


async def demo_names():
    config = Config()
    collectors = [Collector(*parts, config, lambda: _NOW) for parts in simulation.clusters(config.idle, lambda: _NOW)]
    dispatcher = Dispatcher(config, collectors, None, lambda: _NOW)
    context = await dispatcher.names_known_to(Asker(frozenset(["prod", "hpc"]), users=("otter",)))
    await dispatcher.close()
    return context


def phrasings(name, context):
    for line in (_DATA / f"phrasings-{name}.tsv").read_text("utf-8").splitlines():
        language, text, *labels = line.split("\t")
        yield language, text, {str(exact_query(label, context) or label) for label in labels}


def outcomes(rows, context):
    """What `--explain` prints is right, or wrong; or it prints nothing, and is unsure."""
    for language, text, meant in rows:
        try:
            read = str(meaning_of(text, context))
        except InputError:
            read = READ_ONLY if understand(text, context).certainty is Certainty.AN_ACTION else NONE
        outcome = "right" if read in meant else "unsure" if read in (NONE, READ_ONLY) else "wrong"
        yield outcome, language, text, read, meant


if __name__ == "__main__":
    names = asyncio.run(demo_names())
    for outcome, *rest in outcomes(phrasings("tuning", names), names):
        if outcome != "right":
            print(outcome, *rest, sep=" | ")
    for name in ("tuning", "held-back"):
        print(name, Counter(outcome for outcome, *_ in outcomes(phrasings(name, names), names)))
