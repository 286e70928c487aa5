"""Fit bot/questions/parsing/own_words/weights.json to the phrasings for tuning. It never reads the held-back ones."""

import asyncio
import json
from collections import Counter

import numpy
from scipy import optimize, sparse, special

from bot.questions.parsing.own_words import weights
from bot.questions.parsing.own_words.meanings import meanings, reading_of
from bot.questions.parsing.own_words.message_reader import gist_in
from bot.questions.parsing.own_words.names import Names
from bot.questions.parsing.own_words.understanding import possible_meanings
from tests.support.phrasings import NONE, READ_ONLY, demo_names, phrasings

CLASSES = [weights.NO_QUESTION, weights.AN_ACTION, *meanings()]
_MOST_WEIGHTS = 12_000
_COMMON = 15  # examples: a rarer feature speaks only for the meanings that it was seen with
# How hard each kind of feature's weights are held to zero. Single cues should do most of the work.
_SHRINKING = {"sign": 0.1, "pair": 1.2, "word": 0.3}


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


def _kind_of(feature):
    if feature.startswith("“"):
        return "word"
    return "pair" if " & " in feature else "sign"


def fit(rows):
    counts = Counter(feature for features, _, _ in rows for feature in features)
    features = sorted(feature for feature, count in counts.items() if count > 1)
    column = {feature: number for number, feature in enumerate(features)}
    present = sparse.lil_array((len(rows), len(features)))
    for number, (own, _, _) in enumerate(rows):
        present[number, [column[feature] for feature in own if feature in column]] = 1
    present = present.tocsr()
    possible, right = (numpy.array([[name in row[part] for name in CLASSES] for row in rows]) for part in (1, 2))
    shrinking = numpy.array([[_SHRINKING[_kind_of(feature)]] for feature in features])

    def solve(allowed):
        places = numpy.nonzero(allowed)

        def table(values):
            full = numpy.zeros(allowed.shape)
            full[places] = values
            return full

        def loss(values):
            full = table(values)
            among_possible, among_right = (numpy.where(mask, present @ full, -1e9) for mask in (possible, right))
            surprise = special.logsumexp(among_possible, axis=1) - special.logsumexp(among_right, axis=1)
            slope = present.T @ (special.softmax(among_possible, axis=1) - special.softmax(among_right, axis=1))
            pull = shrinking * full
            return surprise.sum() + (pull * full).sum() / 2, (slope + pull)[places]

        start = numpy.zeros(len(places[0]))
        return table(optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 200}).x)

    is_common = numpy.array([[counts[feature] >= _COMMON] for feature in features])
    sizes = numpy.abs(solve((present.T @ right > 0) | is_common))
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
