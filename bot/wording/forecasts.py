"""Forecasts in words, rounded as a person would."""

import math

from bot.model.units import DAY, HOUR, MINUTE
from bot.scheduling.forecasts.outlook import Forecast
from bot.scheduling.forecasts.scores import Score
from bot.scheduling.forecasts.sooner import Sooner
from bot.wording.amounts import agree, count, duration, exact_duration, listing
from bot.wording.document import Moment, Text
from bot.wording.jobs import change_text

# Below this much, to this step.
_ROUNDING = ((45 * MINUTE, 5 * MINUTE), (2 * HOUR, 30 * MINUTE), (36 * HOUR, HOUR), (math.inf, DAY))
_ANY_MOMENT = 3 * MINUTE
_SLACK = 0.02  # of a step, so that 3 h and a second is not 4 h
_BOUNDS = ("limits", "scheduler")  # the bases whose times assume that every job uses its whole limit


def roughly(seconds: float) -> str:
    step = _step(seconds)
    return duration(max(1, round(seconds / step)) * step)


def _at_most(seconds: float) -> str:
    """A bound is rounded up."""
    step = min(_step(seconds), 6 * HOUR)
    return duration(max(1, math.ceil(seconds / step - _SLACK)) * step)


def _step(seconds: float) -> float:
    return next(step for below, step in _ROUNDING if seconds < below)


def _rounded_up(moment: float, now: float) -> Moment:
    step = min(HOUR, _step(moment - now))
    return Moment(math.ceil(moment / step) * step)


def start_text(forecast: Forecast, now: float) -> Text:
    """Completes "it should start …"."""
    if forecast.likely is None or forecast.by is None:
        return ""
    if forecast.basis == "now":
        return "now"
    if forecast.by - now < _ANY_MOMENT:
        return "at any moment"
    by = _rounded_up(forecast.by, now)
    if forecast.basis in _BOUNDS:
        return [f"within about {_at_most(forecast.by - now)}, by ", by]
    likely = "at any moment" if forecast.likely - now < _ANY_MOMENT else f"in about {roughly(forecast.likely - now)}"
    if forecast.basis == "run_times":
        return [f"{likely}, and by ", by, " if jobs run long"]
    return [f"{likely}, and by ", by, " four times in five"]


def short_start(forecast: Forecast, now: float) -> str:
    """For a column."""
    if forecast.likely is None:
        return ""
    if forecast.likely - now < _ANY_MOMENT:
        return "soon"
    wait = forecast.likely - now
    return f"≤{_at_most(wait)}" if forecast.basis in _BOUNDS else f"~{roughly(wait)}"


def grounds_text(forecast: Forecast) -> str:
    sentences = []
    if ahead := forecast.ahead.jobs:
        names = [f"{it.job.label} ({it.job.user})" if it.job.user else it.job.label for it in forecast.ahead.first]
        led_by = ":" if ahead == len(names) else ", led by"
        are = agree(ahead, "is", "are")
        sentences.append(
            f"It is number {ahead + 1:,} in line. {count(ahead, 'job')} {are} ahead{led_by} {listing(names)}."
        )
    elif forecast.likely and forecast.basis != "now":
        sentences.append("No job is ahead of it.")
    if awaited := [f"{holder.team}/{holder.job_name}" for holder in forecast.awaited]:
        sentences.append(f"It waits for {listing(awaited, 2)} to end.")
    return " ".join(sentences)


def basis_text(forecast: Forecast) -> str:
    match forecast.basis:
        case "history":
            return f"From the queue played forward, corrected by {count(forecast.lessons, 'past wait')} here."
        case "run_times":
            return "From the queue played forward, with the run times that are usual here."
        case "limits":
            return "From time limits alone: I have too little history. Jobs of higher priority may still come first."
        case "scheduler":
            return "That is Slurm's own estimate. I see room for it, so Slurm knows of something that I don't."
        case "none":
            return "I can't foresee an end to what it waits for: that takes time limits, or a history of such jobs."
    return ""


def sooner_text(option: Sooner, now: float) -> Text:
    remedy, forecast = option
    placement = remedy.placement
    where = f"{placement.offers[0].pool.label} on {listing(placement.nodes, 4)}"
    if remedy.change == "shorter_time" and forecast.basis == "now":
        return f"Up to {exact_duration(remedy.job.seconds or 0)} starts now, in a gap: {where}."
    if forecast.basis == "now":
        return f"It would start now {change_text(remedy)}: {where}."
    model = f" ({placement.offers[0].pool.label})" if remedy.change in ("another_model", "another_partition") else ""
    return [f"It should start sooner {change_text(remedy)}{model}: ", start_text(forecast, now), "."]


def fair_share_text(user: str, factor: float) -> str:
    if factor < 0.35:
        meaning = "they have used more than their share lately, so others go first"
    elif factor > 0.65:
        meaning = "they have used less than their share lately, which moves them up"
    else:
        meaning = "they have used about their share lately"
    return f"The fair-share factor of {user} is {factor:.2f} out of 1: {meaning}."


def score_text(score: Score) -> str:
    return (
        f"Of {count(score.jobs, 'forecast')}, {score.by_held:.0%} held their “by” time, where 80% should. "
        f"The likely time was usually within {roughly(score.median_error)}."
    )
