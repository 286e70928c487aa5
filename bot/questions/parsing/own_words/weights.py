"""How likely each meaning is: a linear model of a gist's features, fitted to labelled phrasings by `make weights`."""

import itertools
import math
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import msgspec

from bot.questions.parsing.own_words.asides import ASKING
from bot.questions.parsing.own_words.gist import SAY_LITTLE, Gist, Term

NO_QUESTION = "none"  # besides the meanings
AN_ACTION = "action"  # such as killing a job
FILE = Path(__file__).with_suffix(".json")

_MOST_COUNTED = 3
_FEW_WORDS = 6


def features_of(gist: Gist) -> set[str]:
    return {"always", *_signs_of(gist), *_manner_of(gist), *_order_of(gist), *_wording_of(gist)}


def _signs_of(gist: Gist) -> set[str]:
    """Cues and slots are the same in every language, so one with few phrasings learns from the others."""
    signs = [*(gist.asking_cues - SAY_LITTLE), *(f"{{{slot}}}" for slot in gist.slots)]
    if gist.unknown_names:
        signs.append("{stranger}")
    if gist.period:
        signs.append("{this month}" if gist.period == "this-month" else "{period}")  # `me` has this month's hours
    features = {*signs, f"{min(len(signs), _MOST_COUNTED)} signs"}
    features.update(f"says {cue}" for cue in gist.cues - SAY_LITTLE)
    if gist.is_of_a_running_job:
        features.update(f"{sign} of a running job" for sign in signs)
    if len(gist.outline) <= _FEW_WORDS:  # these come in any order, and in a longer text most pairs are chance
        features.update(map(" & ".join, itertools.combinations(sorted(signs), 2)))
    return features


def _manner_of(gist: Gist) -> set[str]:
    """What tells a question from a remark that names the same things."""
    verb = "tells" if gist.cues.isdisjoint((*ASKING, "get")) else "asks"
    manner = f"{verb}?" if gist.has_a_question_mark else f"{verb}."
    subject = next((slot for slot in ("job", "node", "gpus", "model") if slot in gist.slots), "nothing")
    length = "many" if len(gist.outline) > _FEW_WORDS else "few"
    unknown = f"{min(gist.unknown_words, _MOST_COUNTED)} unknown"
    return {unknown, f"{manner} {unknown}", f"{manner} of {subject}", f"{manner} in {length} words"}


def _order_of(gist: Gist) -> set[str]:
    """Each cue with the next, as "when > start" and "notify > when", whatever stands between them."""
    cues = [term.cues for term in gist.outline[: gist.asking_words] if term.cues]
    neighbours = itertools.pairwise([frozenset("^"), *cues, frozenset("$")])
    return {f"{cue} > {next_cue}" for pair in neighbours for cue, next_cue in itertools.product(*pair)}


def _wording_of(gist: Gist) -> set[str]:
    """Each word, alone and with the word or the cue beside it."""
    texts = [term.text for term in gist.outline]
    words = {*texts, *" ".join(texts).split()}
    wording = {f"“{word}”" for word in words}
    for term, after in itertools.pairwise([Term("^"), *gist.outline, Term("$")]):
        wording.add(f"“{term.text} {after.text}”")
        wording.update(f"“{term.text}” {cue}" for cue in after.cues)
        wording.update(f"{cue} “{after.text}”" for cue in term.cues)
    return wording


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
