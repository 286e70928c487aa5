"""How long a job will really wait, on the scale of `log_wait`: a blend of three guesses, then small boosted trees."""

import json
import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import Any, NamedTuple

from msgspec import Struct, field

from bot.forecast.features import BY_LIMITS, Features
from bot.forecast.habits import HORIZON, Habits, seconds_of

BY_HOLDS = 0.8  # the fraction of jobs that should start by the time `by`
FEWEST_LESSONS = 20
FEWEST_FOR_TREES = 200
_MOST_LESSONS = 9000
_LATEST = 1000  # lessons, for the blend and for whether limits hold
_NEARLY_ALL = 0.9
_LAG = 0.1  # of the scheduler behind a timeline: a minute, or a tenth of a long wait
# Past waits weigh half at most, or a short history could teach us to ignore the queue.
_BLENDS = [[1 - limits - waits, limits, waits] for waits in (0, 0.25, 0.5) for limits in (0, 0.25, 0.5)]
_TREES = 80
_HALF_LIFE = 3000  # lessons: a site's habits drift
_SETTINGS = {"max_depth": 6, "eta": 0.09, "min_child_weight": 8, "colsample_bynode": 0.3, "max_bin": 64}


class Lesson(NamedTuple):
    """What we knew of a past job when it was forecast, and how long it then waited."""

    features: Features
    wait: float  # as `log_wait`


class Fork(Struct, array_like=True, gc=False):
    """Trees are kept as plain values, so that a forecast loads no library."""

    feature: int
    below: float
    then: "Fork | float"
    otherwise: "Fork | float"


class Correction(Struct):
    blend: list[float]  # the weight of each guess
    constant: float
    trees: list[Fork | float] = []

    def __call__(self, features: Features) -> float:
        total = _blended(self.blend, features) + self.constant
        for tree in self.trees:
            while isinstance(tree, Fork):
                tree = tree.then if features[tree.feature] < tree.below else tree.otherwise
            total += tree
        return total


class Experience(Struct):
    """All that has been learned from a cluster's history."""

    habits: Habits = field(default_factory=Habits)
    lessons: int = 0  # waits that the corrections were fitted to
    median: Correction | None = None  # for `likely`
    upper: Correction | None = None  # for `by`
    margin: float = 0  # added to `upper`: it grows with each miss, and shrinks with each hit
    limits_hold: bool = False  # jobs here start by when time limits say, since few are overtaken

    def fit_to(self, lessons: Sequence[Lesson]) -> None:
        latest = lessons[-_LATEST:]
        blend = min(_BLENDS, key=lambda blend: _spread(_residuals(blend, latest)))
        self.lessons = len(lessons)
        self.median = _fit(lessons[-_MOST_LESSONS:], blend, 0.5)
        self.upper = _fit(lessons[-_MOST_LESSONS:], blend, BY_HOLDS)
        self.limits_hold = fmean(wait <= features[BY_LIMITS] + _LAG for features, wait in latest) >= _NEARLY_ALL

    def waits(self, features: Features) -> tuple[float, float] | None:
        """In seconds: the likely one, and the one that holds four times in five."""
        if self.median is None or self.upper is None:
            return None
        likely = seconds_of(self.median(features))
        by = seconds_of(self.upper(features) + self.margin)
        return min(HORIZON, likely), min(HORIZON, max(likely, by))


def _blended(blend: Sequence[float], features: Features) -> float:
    return sum([weight * guess for weight, guess in zip(blend, features, strict=False)])


def _residuals(blend: Sequence[float], lessons: Sequence[Lesson]) -> list[float]:
    return [lesson.wait - _blended(blend, lesson.features) for lesson in lessons]


def _spread(residuals: Sequence[float]) -> float:
    middle = median(residuals)
    return round(sum(abs(residual - middle) for residual in residuals), 6)  # so that in a tie, the timeline wins


def _fit(lessons: Sequence[Lesson], blend: list[float], quantile: float) -> Correction:
    residuals = _residuals(blend, lessons)
    # The next wait is one more than those seen, and may be the longest.
    constant = sorted(residuals)[math.ceil(quantile * (len(residuals) + 1)) - 1]
    if len(lessons) < FEWEST_FOR_TREES:
        return Correction(blend, constant)

    import numpy  # with xgboost, about 60 MiB: so a running bot fits in a process of its own
    import xgboost

    weights = 0.5 ** (numpy.arange(len(lessons))[::-1] / _HALF_LIFE)
    features = numpy.array([lesson.features for lesson in lessons])
    data = xgboost.DMatrix(features, residuals, weight=weights, nthread=1)
    goal = {"objective": "reg:quantileerror", "quantile_alpha": quantile, "base_score": constant}
    booster = xgboost.train(_SETTINGS | goal | {"nthread": 1, "seed": 0}, data, _TREES)
    return Correction(blend, constant, [_tree(json.loads(text)) for text in booster.get_dump(dump_format="json")])


def _tree(node: dict[str, Any]) -> Fork | float:
    if "leaf" in node:
        return float(node["leaf"])
    children = {child["nodeid"]: _tree(child) for child in node["children"]}
    return Fork(
        int(node["split"].removeprefix("f")), node["split_condition"], children[node["yes"]], children[node["no"]]
    )
