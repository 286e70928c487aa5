"""Fit bot/questions/parsing/own_words/weights.json to the phrasings for tuning. It never reads the held-back ones."""

import asyncio
import json
from collections import Counter

import numpy
from scipy import sparse, special

from bot.questions.parsing.own_words import weights
from bot.questions.parsing.own_words.meanings import meanings, reading_of
from bot.questions.parsing.own_words.message_reader import gist_in
from bot.questions.parsing.own_words.names import Names
from bot.questions.parsing.own_words.understanding import possible_meanings
from tests.support.phrasings import NONE, READ_ONLY, demo_names, phrasings

CLASSES = [weights.NO_QUESTION, weights.AN_ACTION, *meanings()]
_MOST_WEIGHTS = 36_000
_COMMON = 5  # examples: a rarer feature speaks only for the meanings that it was seen with
_SHRINKING = 0.12  # how hard each weight is held to zero
_STEPS = 300
_FIRST_STRIDE = 0.04
_HIDDEN = 0.5  # of the features, at each step


def examples(context, rows):
    """Each has its features, the meanings that are possible, and those that are right."""
    names = Names(context.clusters, context.asked_clusters)
    for _, text, meant in rows:
        gist = gist_in(text, names)
        possible = possible_meanings(gist)
        readings = {name: reading_of(meanings()[name], gist, context) for name in possible if name in meanings()}
        right = [name for name, reading in readings.items() if meant.intersection(map(str, reading.queries))]
        right = right or [name for name in readings if any(map(meanings()[name].could_be, meant))]  # a misread slot
        right += [weights.NO_QUESTION] * (NONE in meant) + [weights.AN_ACTION] * (READ_ONLY in meant)
        if right := [name for name in right if name in possible]:
            yield weights.features_of(gist), possible, right


def _chances(totals, among):
    return special.softmax(numpy.where(among, totals, -60), axis=1)


def fit(rows):
    counts = Counter(feature for features, _, _ in rows for feature in features)
    features = sorted(feature for feature, count in counts.items() if count > 1)
    column = {feature: number for number, feature in enumerate(features)}
    present = sparse.lil_array((len(rows), len(features)), dtype="float32")
    for number, (own, _, _) in enumerate(rows):
        present[number, [column[feature] for feature in own if feature in column]] = 1
    present = present.tocsr()
    possible, right = (numpy.array([[name in row[part] for name in CLASSES] for row in rows]) for part in (1, 2))

    def solve(allowed):
        """Adam's descent. Each step hides some features, so that no reading hangs on one word."""
        random = numpy.random.default_rng(0)
        table, momentum = numpy.zeros((2, *allowed.shape), "float32")
        steepness = 0
        for step in range(_STEPS):
            seen = present.copy()
            seen.data *= (random.random(seen.nnz) > _HIDDEN) / (1 - _HIDDEN)
            totals = seen @ table
            errors = _chances(totals, possible) - _chances(totals, right)
            slope = (seen.T @ errors + _SHRINKING * table) * allowed
            momentum = 0.8 * momentum + 0.2 * slope
            steepness = 0.9 * steepness + 0.1 * (slope**2).mean(axis=1, keepdims=True)
            stride = _FIRST_STRIDE * (1 - step / _STEPS)
            table -= stride * momentum / (numpy.sqrt(steepness / (1 - 0.9 ** (step + 1))) + 0.02)
        return table

    times_seen = numpy.array([[counts[feature]] for feature in features])
    unpruned = solve((present.T @ right > 0) | (times_seen >= _COMMON))
    sizes = numpy.abs(unpruned) * times_seen**0.25  # a small weight matters if it is often used
    fitted = solve(sizes >= numpy.sort(sizes, axis=None)[-_MOST_WEIGHTS])
    table = {
        feature: {name: round(weight, 2) for name, weight in zip(CLASSES, row, strict=True) if round(weight, 2)}
        for feature, row in zip(features, fitted.tolist(), strict=True)
    }
    return {feature: row for feature, row in table.items() if row}


if __name__ == "__main__":
    known = asyncio.run(demo_names())
    table = fit(list(examples(known, phrasings("tuning", known))))
    lines = [f"{json.dumps(feature, ensure_ascii=False)}: {json.dumps(row)}" for feature, row in table.items()]
    weights.FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
