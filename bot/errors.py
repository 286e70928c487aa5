"""The failures that people are told about. Their text names the cause and, if it can, the fix."""

import difflib
from collections.abc import Iterable, Sequence

from bot.languages import current, tr

_MOST_COMPARED = 100  # difflib takes a tenth of a millisecond for each similar name


class InputError(Exception):
    """A bad question, option, config or file, or an unknown name."""

    def __init__(self, message: str, commands: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.commands = list(dict.fromkeys(commands))  # to try instead


class UpstreamError(Exception):
    """A cluster or a telemetry source could not be read."""


class StateError(Exception):
    """The bot's own state could not be written."""


def near_names(word: str, choices: Iterable[str]) -> list[str]:
    spellings = {choice.lower(): choice for choice in choices}
    word = word.lower()[:64]
    candidates = list(spellings)
    if len(candidates) > _MOST_COMPARED:
        letter_pairs = {word[start : start + 2] for start in range(len(word))}
        candidates.sort(key=lambda choice: -sum(pair in choice for pair in letter_pairs))
    close = difflib.get_close_matches(word, candidates[:_MOST_COMPARED], n=3)
    return [spellings[match] for match in close]


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing."""
    names = near_names(word, choices)
    if not names:
        return ""
    return " " + tr("Did you mean {names}?", names=current().joined(names, "or") if len(names) > 1 else names[0])
