"""How likely each meaning is: a linear model of a gist's features, fitted to labelled phrasings by `make weights`."""

import itertools
import math
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import msgspec

from bot.questions.parsing.own_words.asides import ASKING
from bot.questions.parsing.own_words.gist import SAY_LITTLE, Gist

NO_QUESTION = "none"  # besides the meanings
AN_ACTION = "action"  # such as killing a job
FILE = Path(__file__).with_suffix(".json")

_MOST_UNKNOWN_COUNTED = 4
_FEW_WORDS = 6
_STEM = 4  # letters


def features_of(gist: Gist) -> set[str]:
    """Cues and slots are the same in every language, so one with few phrasings learns from the others."""
    signs = sorted((gist.asking_cues - SAY_LITTLE) | {f"{{{slot}}}" for slot in gist.slots})
    signs += ["{stranger}"] * bool(gist.unknown_names) + ["{period}"] * bool(gist.period)
    pairs = [" & ".join(pair) for pair in itertools.combinations(signs, 2)]
    anywhere = [f"says {cue}" for cue in gist.cues - SAY_LITTLE]
    unknown = f"{min(gist.unknown_words, _MOST_UNKNOWN_COUNTED)} unknown"
    asks = gist.has_a_question_mark or not gist.cues.isdisjoint((*ASKING, "get"))
    manner = f"{'asks' if asks else 'tells'} in {'many' if len(gist.outline) > _FEW_WORDS else 'few'} words"
    return {"always", manner, unknown, f"{min(len(signs), 3)} signs", *signs, *anywhere, *pairs, *_wording_of(gist)}


def _wording_of(gist: Gist) -> set[str]:
    """Its words, their stems and their neighbours. A word that asks counts again, by what it asks about."""
    words = {*gist.outline, *" ".join(gist.outline).split()}
    stems = {f"{word[:_STEM]}…" for word in words if len(word) > _STEM and word.isalpha()}
    phrases = map(" ".join, itertools.pairwise(["^", *gist.outline, "$"]))
    subject = next((slot for slot in ("job", "node", "gpus", "model") if slot in gist.slots), "nothing")
    subject = "gpus" if subject == "model" else subject
    asking = {f"“{word}” {role}" for word in gist.outline[: gist.asking_words] for role in ("asks", f"of {subject}")}
    return asking | {f"“{text}”" for text in (*words, *stems, *phrases)}


def chances(gist: Gist, meanings: Iterable[str]) -> dict[str, float]:
    """The chance of each meaning, the likeliest first. They add up to 1."""
    totals = dict.fromkeys(meanings, 0.0)
    for feature in sorted(features_of(gist)):
        for meaning, weight in _weights().get(feature, {}).items():
            if meaning in totals:
                totals[meaning] += weight
    highest = max(totals.values(), default=0)
    odds = {meaning: math.exp(totals[meaning] - highest) for meaning in sorted(totals, key=lambda it: -totals[it])}
    return {meaning: odds[meaning] / sum(odds.values()) for meaning in odds}


@cache
def _weights() -> dict[str, dict[str, float]]:
    return msgspec.json.decode(FILE.read_bytes(), type=dict[str, dict[str, float]])
