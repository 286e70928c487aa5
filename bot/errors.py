"""The failures that people are told about. Their text names the cause and, if it can, the fix."""

from collections.abc import Iterable, Sequence

from bot.languages import current, tr

_LEAST_LIKENESS = 60  # percent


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
    """The nearest first."""
    from rapidfuzz import fuzz, process  # which only a mistake should wait for

    names = sorted(set(choices), reverse=True)  # so that ties always fall the same way
    close = process.extract(
        word[:64], names, scorer=fuzz.ratio, processor=str.lower, limit=3, score_cutoff=_LEAST_LIKENESS
    )
    return [name for name, _, _ in close]


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing."""
    names = near_names(word, choices)
    if not names:
        return ""
    return " " + tr("Did you mean {names}?", names=current().joined(names, "or") if len(names) > 1 else names[0])
