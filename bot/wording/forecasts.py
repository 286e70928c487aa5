"""Forecasts in words, rounded as a person would."""

import math

from bot.forecast import HORIZON, Forecast, Score
from bot.languages import figure, tr, tr_n
from bot.model.units import DAY, HOUR, MINUTE
from bot.what_if import Remedy
from bot.wording.amounts import duration, listing
from bot.wording.document import Moment, Text, tr_spans
from bot.wording.jobs import change_text
from bot.wording.statuses import reservation_name

# A wait below the first is rounded to a multiple of the second.
_ROUNDING = ((45 * MINUTE, 5 * MINUTE), (2 * HOUR, 30 * MINUTE), (36 * HOUR, HOUR), (math.inf, DAY))
# A time of day that is uncertain by less than the first is rounded to a multiple of the second.
_CLOCK_ROUNDING = ((15 * MINUTE, 5 * MINUTE), (HOUR, 10 * MINUTE), (3 * HOUR, 30 * MINUTE), (math.inf, HOUR))
_LEAST_DOUBT = 0.25  # of the wait, however close `likely` and `by` are
_TOO_FAR_FOR_A_CLOCK = 3 * DAY
_ANY_MOMENT = 3 * MINUTE
_SLACK = 0.02  # of a step, so that 3 h and a second is not 4 h
_BOUNDS = ("limits", "scheduler")  # the bases whose times assume that every job uses its whole limit


def roughly(seconds: float, at_most: float = math.inf) -> str:
    """Where the nearest round figure is past `at_most`, it is rounded down, and more finely."""
    step = _step(seconds)
    steps = round(seconds / step)
    if steps * step > at_most + _SLACK * step:
        step = max((finer for _, finer in _ROUNDING if finer < step), default=step)
        steps = math.floor(seconds / step)
    return duration(max(1, steps) * step)


def _at_most(seconds: float) -> str:
    """A bound is rounded up."""
    step = min(_step(seconds), 6 * HOUR)
    return duration(max(1, math.ceil(seconds / step - _SLACK)) * step)


def within(seconds: float) -> str:
    """For a "by", which is no bound, and is worth no more than whole days once it is far off."""
    return duration(math.ceil(seconds / DAY) * DAY) if seconds > _TOO_FAR_FOR_A_CLOCK else _at_most(seconds)


def _step(seconds: float) -> float:
    return next(step for below, step in _ROUNDING if seconds < below)


def _clock_times(forecast: Forecast, now: float) -> tuple[float, float]:
    """`likely` to the nearest, and `by` rounded up, but never past "at the latest"."""
    likely, by = forecast.likely or now, forecast.by or now
    doubt = max(by - likely, _LEAST_DOUBT * (likely - now))
    step = next(step for below, step in _CLOCK_ROUNDING if doubt < below)
    rounded_by: float = math.ceil(by / step) * step
    if forecast.at_the_latest:
        rounded_by = min(rounded_by, forecast.at_the_latest.at)
    return min(round(likely / step) * step, rounded_by), rounded_by


def start_text(forecast: Forecast, now: float) -> Text:
    """Completes "it should start …"."""
    if forecast.likely is None or forecast.by is None:
        return ""
    if forecast.basis == "now":
        return tr("now")
    if nodes := forecast.awaited_nodes:
        values = {"nodes": listing(nodes, 2), "when": _start_after(forecast.likely - now, forecast.by - now)}
        # Translators: completes "it should start …". {when} is as in "in about 2 d".
        return tr_n("{when}, once {nodes} is back", "{when}, once {nodes} are back", len(nodes), **values)
    if forecast.by - now < _ANY_MOMENT:
        return tr("at any moment")
    if forecast.basis in _BOUNDS:
        # Translators: completes "it should start …".
        return tr("within about {duration}", duration=_at_most(forecast.by - now))
    if forecast.by - now > _TOO_FAR_FOR_A_CLOCK:
        return _start_after(forecast.likely - now, forecast.by - now)
    likely, by = _clock_times(forecast, now)
    if min(likely, forecast.likely) - now < _ANY_MOMENT:
        around: Text = tr("at any moment")
    else:
        # Translators: completes "it should start …".
        around = tr_spans("around {time}", time=Moment(likely))
    if likely == by:
        return around
    # Translators: completes "it should start …". {when} is as in "around 16:40".
    return tr_spans("{when}, and probably no later than {time}", when=around, time=Moment(by))


def _start_after(likely_wait: float, longest_wait: float) -> str:
    """Days ahead, or after a repair, a time of day would claim too much."""
    longest = within(longest_wait)
    about = roughly(likely_wait)
    when = tr("at any moment") if likely_wait < _ANY_MOMENT else tr("in about {duration}", duration=about)
    if about == longest:
        return when
    # Translators: completes "it should start …". {when} is as in "in about 2 d".
    return tr("{when}, and probably within {duration}", when=when, duration=longest)


def short_start(forecast: Forecast, now: float) -> str:
    """For a column."""
    if forecast.likely is None:
        return ""
    if forecast.likely - now < _ANY_MOMENT:
        return tr("soon")
    wait = forecast.likely - now
    if forecast.basis in _BOUNDS:
        return f"≤{_at_most(wait)}"
    return f"~{roughly(wait, at_most=_clock_times(forecast, now)[1] - now)}"


def in_the_way_text(forecast: Forecast) -> str:
    """What it waits for, in a few words."""
    if ahead := forecast.ahead.jobs:
        return tr_n("{n} job is ahead of it.", "{n} jobs are ahead of it.", ahead)
    return _awaited_text(forecast)


def grounds_text(forecast: Forecast) -> str:
    """What `in_the_way_text` leaves out."""
    if forecast.ahead.jobs:
        return f"{_jobs_ahead(forecast)} {_awaited_text(forecast)}".strip()
    return tr("No waiting job is ahead of it.") if forecast.likely and forecast.basis != "now" else ""


def _awaited_text(forecast: Forecast) -> str:
    awaited = [f"{holder.team}/{holder.job_name}" for holder in forecast.awaited]
    if not awaited and (window := forecast.awaited_reservation):
        # Translators: {reservation} is "maintenance", or like "reservation course".
        return tr("It waits for {reservation} to end.", reservation=reservation_name(window.name, window.maintenance))
    if not awaited:
        return ""
    return tr_n("It waits for {jobs} to end.", "It waits for {jobs} to end.", len(awaited), jobs=listing(awaited, 2))


def _jobs_ahead(forecast: Forecast) -> str:
    ahead = forecast.ahead.jobs
    names = [f"{job.label} ({job.user})" if job.user else job.label for job in forecast.ahead.first]
    if ahead > len(names):
        names.append(tr("{number} more", number=figure(ahead - len(names))))
    return tr("Ahead of it: {jobs}.", jobs=listing(names, len(names)))


def basis_text(forecast: Forecast) -> str:
    match forecast.basis:
        case "history":
            return tr_n(
                "I estimated this from the queue, and from how long {n} earlier job waited here.",
                "I estimated this from the queue, and from how long {n} earlier jobs waited here.",
                forecast.lessons,
            )
        case "run_times":
            return tr("I estimated this from the queue, and from how long jobs usually run here.")
        case "limits":
            return tr("This assumes that every job runs to its time limit. New jobs of higher priority may delay it.")
        case "repairs":
            return tr("I estimated this from the queue, and from earlier repairs here or the end of the maintenance.")
        case "scheduler":
            return tr("That is Slurm's own estimate. I see room for it, so Slurm knows of something that I don't.")
    return ""


def no_time_text(forecast: Forecast) -> str:
    """Why there is no time to give."""
    match forecast.no_time_because:
        case "room left unused":
            return tr("I see room for it now, so the scheduler knows of something that I don't.")
        case "no room ahead":
            return tr("The working nodes won't have room for it within {duration}.", duration=duration(HORIZON))
        case "endless jobs":
            return tr("I can't tell when the jobs in its way will end.")
    return ""


def sooner_text(remedy: Remedy, forecast: Forecast, now: float) -> Text:
    change = change_text(remedy)
    if remedy.change in ("another_model", "another_partition"):
        change = f"{change} ({remedy.placement.offers[0].pool.label})"
    # Translators: {change} is as in "with 4 GPUs", and {when} as in "around 16:40".
    return tr_spans("It should start sooner {change}: {when}.", change=change, when=start_text(forecast, now))


def fair_share_text(user: str, factor: float) -> str:
    if factor < 0.35:
        meaning = tr("{user} has used more than a fair share of the cluster lately, so others go first.", user=user)
    elif factor > 0.65:
        meaning = tr("{user} has used less than a fair share of the cluster lately, which moves it up.", user=user)
    else:
        meaning = tr("{user} has used about a fair share of the cluster lately.", user=user)
    return meaning + " " + tr("Slurm scores that {factor} out of 1.", factor=figure(factor, 2))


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
