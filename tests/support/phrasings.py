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
from bot.questions.own_words import understand
from bot.sources.collector import Collector
from bot.sources.demo import simulation

_DATA = Path(__file__).parents[1] / "data"


async def demo_names():
    config = Config()
    collectors = [Collector(*parts, config) for parts in simulation.clusters(config.idle, lambda: 1_798_416_000)]
    dispatcher = Dispatcher(config, collectors, None)
    context = await dispatcher.names_known_to(Asker(frozenset(["prod", "hpc"])))
    await dispatcher.close()
    return context


def outcomes(name, context):
    """Each is right, wrong (another question was answered) or unsure (buttons were offered)."""
    for line in (_DATA / f"phrasings-{name}.tsv").read_text("utf-8").splitlines():
        language, text, *labels = line.split("\t")
        meant = {str(exact_query(label, context) or label) for label in labels}
        understanding = understand(text, context)
        try:
            read = str(meaning_of(text, context))
        except InputError:
            read = "(read-only)" if understanding.asks_for_an_action else "(none)"
        is_answered = not read.startswith("(") and (understanding.is_sure or read == str(exact_query(text, context)))
        is_refused_rightly = "(none)" in meant and not is_answered
        outcome = "right" if read in meant or is_refused_rightly else "wrong" if is_answered else "unsure"
        yield outcome, language, text, read, meant


if __name__ == "__main__":
    names = asyncio.run(demo_names())
    for outcome, *rest in outcomes("tuning", names):
        if outcome != "right":
            print(outcome, *rest, sep=" | ")
    for name in ("tuning", "held-back"):
        print(name, Counter(outcome for outcome, *_ in outcomes(name, names)))
