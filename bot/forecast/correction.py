"""How much longer than planned a job will wait, on the scale of `log_wait`: small boosted trees, or a constant."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from bot.forecast.features import Features

FEWEST_LESSONS = 20
FEWEST_FOR_TREES = 200
_TREES = 80
_HALF_LIFE = 3000  # lessons: a site's habits drift
_SETTINGS = {"max_depth": 6, "eta": 0.09, "min_child_weight": 15, "colsample_bynode": 0.6, "max_bin": 64}


class Lesson(NamedTuple):
    features: Features
    residual: float


class Fork(Struct, array_like=True, gc=False):
    """Trees are kept as plain values, so that a forecast loads no library."""

    feature: int
    below: float
    then: "Fork | float"
    otherwise: "Fork | float"


class Correction(Struct):
    constant: float
    trees: list[Fork | float] = []

    def __call__(self, features: Features) -> float:
        total = self.constant
        for tree in self.trees:
            while isinstance(tree, Fork):
                tree = tree.then if features[tree.feature] < tree.below else tree.otherwise
            total += tree
        return total


def fit(lessons: Sequence[Lesson], quantile: float) -> Correction:
    residuals = sorted(lesson.residual for lesson in lessons)
    constant = residuals[int(quantile * len(residuals))]
    if len(lessons) < FEWEST_FOR_TREES:
        return Correction(constant)

    import numpy  # with xgboost, about 60 MiB: so a running bot fits in a process of its own
    import xgboost

    weights = 0.5 ** (numpy.arange(len(lessons))[::-1] / _HALF_LIFE)
    features = numpy.array([lesson.features for lesson in lessons])
    data = xgboost.DMatrix(features, [lesson.residual for lesson in lessons], weight=weights, nthread=1)
    goal = {"objective": "reg:quantileerror", "quantile_alpha": quantile, "base_score": constant}
    booster = xgboost.train(_SETTINGS | goal | {"nthread": 1, "seed": 0}, data, _TREES)
    return Correction(constant, [_tree(json.loads(text)) for text in booster.get_dump(dump_format="json")])


def _tree(node: dict[str, Any]) -> Fork | float:
    if "leaf" in node:
        return float(node["leaf"])
    children = {child["nodeid"]: _tree(child) for child in node["children"]}
    return Fork(
        int(node["split"].removeprefix("f")), node["split_condition"], children[node["yes"]], children[node["no"]]
    )
