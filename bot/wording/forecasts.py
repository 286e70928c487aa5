"""Forecasts in words, rounded as a person would."""

import math

from bot.forecast import HORIZON, Forecast, Score
from bot.languages import figure, tr, tr_n
from bot.model.units import DAY, HOUR, MINUTE
from bot.what_if import Remedy
from bot.wording.amounts import duration, listing
from bot.wording.document import Moment, Text, tr_spans
from bot.wording.jobs import change_text

# A wait below the first is rounded to a multiple of the second.
_ROUNDING = ((45 * MINUTE, 5 * MINUTE), (2 * HOUR, 30 * MINUTE), (36 * HOUR, HOUR), (math.inf, DAY))
_ANY_MOMENT = 3 * MINUTE
_SLACK = 0.02  # of a step, so that 3 h and a second is not 4 h
_BOUNDS = ("limits", "scheduler")  # the bases whose times assume that every job uses its whole limit


def roughly(seconds: float, at_most: float = math.inf) -> str:
    step = _step(seconds)
    steps = round(seconds / step)
    if steps * step > at_most + _SLACK * step:
        steps -= 1
    return duration(max(1, steps) * step)


def _at_most(seconds: float) -> str:
    """A bound is rounded up."""
    step = min(_step(seconds), 6 * HOUR)
    return duration(max(1, math.ceil(seconds / step - _SLACK)) * step)


def _step(seconds: float) -> float:
    return next(step for below, step in _ROUNDING if seconds < below)


def _rounded_by(forecast: Forecast, now: float) -> float:
    """The time `by`, rounded up, but never past "at the latest"."""
    by = forecast.by or now
    step = min(HOUR, _step(by - now))
    rounded = math.ceil(by / step) * step
    return min(rounded, forecast.at_the_latest.at) if forecast.at_the_latest else rounded


def start_text(forecast: Forecast, now: float) -> Text:
    """Completes "it should start …"."""
    if forecast.likely is None or forecast.by is None:
        return ""
    if forecast.basis == "now":
        return tr("now")
    if forecast.by - now < _ANY_MOMENT:
        return tr("at any moment")
    by = _rounded_by(forecast, now)
    if forecast.basis in _BOUNDS:
        # Translators: completes "it should start …".
        return tr_spans("within about {duration}, by {time}", duration=_at_most(forecast.by - now), time=Moment(by))
    wait = forecast.likely - now
    about = roughly(wait, at_most=by - now)
    likely = tr("at any moment") if wait < _ANY_MOMENT else tr("in about {duration}", duration=about)
    if forecast.basis == "run_times":
        # Translators: completes "it should start …". {when} is as in "in about 2 h".
        return tr_spans("{when}, and by {time} if jobs run long", when=likely, time=Moment(by))
    # Translators: completes "it should start …". {when} is as in "in about 2 h".
    return tr_spans("{when}, and probably by {time}", when=likely, time=Moment(by))


def short_start(forecast: Forecast, now: float) -> str:
    """For a column."""
    if forecast.likely is None:
        return ""
    if forecast.likely - now < _ANY_MOMENT:
        return tr("soon")
    wait = forecast.likely - now
    if forecast.basis in _BOUNDS:
        return f"≤{_at_most(wait)}"
    return f"~{roughly(wait, at_most=_rounded_by(forecast, now) - now)}"


def grounds_text(forecast: Forecast) -> str:
    sentences = []
    if forecast.ahead.jobs:
        sentences.append(_jobs_ahead(forecast))
    elif forecast.likely and forecast.basis != "now":
        sentences.append(tr("No waiting job is due on its nodes before it."))
    if awaited := [f"{holder.team}/{holder.job_name}" for holder in forecast.awaited]:
        jobs = listing(awaited, 2)
        sentences.append(tr_n("It waits for {jobs} to end.", "It waits for {jobs} to end.", len(awaited), jobs=jobs))
    return " ".join(sentences)


def _jobs_ahead(forecast: Forecast) -> str:
    ahead = forecast.ahead.jobs
    names = [f"{job.label} ({job.user})" if job.user else job.label for job in forecast.ahead.first]
    if ahead == len(names):
        return tr_n("{n} job is ahead: {jobs}.", "{n} jobs are ahead: {jobs}.", ahead, jobs=listing(names))
    return tr_n("{n} job is ahead, led by {jobs}.", "{n} jobs are ahead, led by {jobs}.", ahead, jobs=listing(names))


def basis_text(forecast: Forecast) -> str:
    match forecast.basis:
        case "history":
            return tr_n(
                "From the queue played forward, corrected by {n} past wait here.",
                "From the queue played forward, corrected by {n} past waits here.",
                forecast.lessons,
            )
        case "run_times":
            return tr("From the queue played forward, with the run times that are usual here.")
        case "limits":
            return tr(
                "From time limits alone: I have too little history. Jobs of higher priority may still come first."
            )
        case "scheduler":
            return tr("That is Slurm's own estimate. I see room for it, so Slurm knows of something that I don't.")
        case "none" if forecast.no_time_because == "room left unused":
            return tr("I see room for it now, so the scheduler knows of something that I don't.")
        case "none" if forecast.no_time_because == "no room ahead":
            return tr(
                "The nodes that are in service won't have room for it within {duration}.", duration=duration(HORIZON)
            )
        case "none" if forecast.no_time_because == "endless jobs":
            return tr("I can't foresee an end to what it waits for: that takes time limits, or a history of such jobs.")
    return ""


def sooner_text(remedy: Remedy, forecast: Forecast, now: float) -> Text:
    change = change_text(remedy)
    if remedy.change in ("another_model", "another_partition"):
        change = f"{change} ({remedy.placement.offers[0].pool.label})"
    # Translators: {change} is as in "with 4 GPUs", and {when} as in "in about 2 h".
    return tr_spans("It should start sooner {change}: {when}.", change=change, when=start_text(forecast, now))


def fair_share_text(user: str, factor: float) -> str:
    if factor < 0.35:
        meaning = tr("they have used more than their share lately, so others go first")
    elif factor > 0.65:
        meaning = tr("they have used less than their share lately, which moves them up")
    else:
        meaning = tr("they have used about their share lately")
    return tr(
        "The fair-share factor of {user} is {factor} out of 1: {meaning}.",
        user=user,
        factor=figure(factor, 2),
        meaning=meaning,
    )


def score_text(score: Score) -> str:
    # Translators: a forecast gives a likely time, and a later one "by" which the job should have started.
    held = tr_n(
        "Of {n} forecast, {percent} held their “by” time, where 80% should.",
        "Of {n} forecasts, {percent} held their “by” time, where 80% should.",
        score.jobs,
        percent=f"{score.by_held:.0%}",
    )
    error = tr("The likely time was usually within {duration}.", duration=roughly(score.median_error))
    return f"{held} {error}"
