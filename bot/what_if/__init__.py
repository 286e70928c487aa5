"""A changed job or cluster: remedies, preemption, deadlocks and drains."""

from bot.what_if.deadlocks import find_deadlocks
from bot.what_if.draining import drain
from bot.what_if.fates import Drain, Fate, Outcome
from bot.what_if.preemption import Preemption, could_preempt, preemption_for
from bot.what_if.remedies import (
    TIME_TO_SUBMIT,
    Change,
    Remedy,
    at_least_risk,
    is_held_back,
    lasting,
    longest_time_now,
    on_any_model,
    plain_limit,
    remedies_for,
    scaled,
    split_for_later,
    with_vacancies,
)
from bot.what_if.resizing import Resize, Resized, as_it_ran, is_wasteful, larger, smaller
from bot.what_if.stranding import left_without_hardware

__all__ = [
    "TIME_TO_SUBMIT",
    "Change",
    "Drain",
    "Fate",
    "Outcome",
    "Preemption",
    "Remedy",
    "Resize",
    "Resized",
    "as_it_ran",
    "at_least_risk",
    "could_preempt",
    "drain",
    "find_deadlocks",
    "is_held_back",
    "is_wasteful",
    "larger",
    "lasting",
    "left_without_hardware",
    "longest_time_now",
    "on_any_model",
    "plain_limit",
    "preemption_for",
    "remedies_for",
    "scaled",
    "smaller",
    "split_for_later",
    "with_vacancies",
]
