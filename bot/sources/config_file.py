"""Read the config file, and say plainly what is wrong with a bad one."""

import re
import tomllib
from collections.abc import Iterator
from typing import Any

import msgspec

from bot.config import Config, Duration, Kubernetes, Section, Slurm
from bot.errors import InputError, did_you_mean
from bot.languages import mark, tr
from bot.model.units import MIB, parse_duration
from bot.sources.files import blaming, read_utf8

_UNKNOWN_KEY = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)
_PATTERNS_IN_WORDS = {
    "^https?": mark("expected an address that starts with http:// or https://"),
    "^[\\\\w.": mark("expected a name without spaces"),
    "^[CGD]": mark("expected a channel ID such as C0123456789 (see the channel's details in Slack), not its name"),
    "^[UW]": mark("expected a member ID such as U0123456789 (see the member's profile in Slack), not a name"),
    "^[UWCG]": mark("expected a member or channel ID, such as U0123456789 or C0123456789"),
    "^[TE]": mark("expected a workspace ID such as T0123456789, not its name"),
    "^/": mark("expected a slash command such as /gpus"),
}


def load_config(path: str) -> Config:
    try:
        return msgspec.convert(_read_toml(path), Config, dec_hook=_duration)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {_in_plain_words(str(error))}") from None


def mistakes_in(path: str) -> list[str]:
    """msgspec names only the first, so each section, and each cluster, is also tried by itself."""
    settings = _read_toml(path)
    mistakes = []
    for key, value in settings.items():
        if key == "clusters" and isinstance(value, list):
            for number, cluster in enumerate(value):
                mistakes += [it.replace("clusters[0]", f"clusters[{number}]") for it in _mistakes({key: [cluster]})]
        else:
            mistakes += _mistakes({key: value})
    return [f"{path}: {_in_plain_words(mistake)}" for mistake in mistakes or _mistakes(settings)]


def _mistakes(settings: dict[str, Any]) -> Iterator[str]:
    """In msgspec's words. It takes each wrong key out in turn."""
    taken_out: set[str] = set()
    while True:
        try:
            msgspec.convert(settings, Config, dec_hook=_duration)
            return
        except msgspec.ValidationError as error:
            message = str(error)
        if not any(f"missing required field `{key}`" in message for key in taken_out):
            yield message
        if (key := _take_out_wrong_key(settings, message)) is None:
            return
        taken_out.add(key)


def _take_out_wrong_key(settings: dict[str, Any], message: str) -> str | None:
    problem, _, place = message.partition(" - at `$.")
    steps = re.findall(r"\w+", place)
    if unknown := _UNKNOWN_KEY.fullmatch(problem):
        steps.append(unknown[1])
    elif steps and steps[-1].isdecimal():
        steps.pop()  # the whole list goes, or later items would be named by the wrong number
    holder: Any = settings
    try:
        for step in steps[:-1]:
            holder = holder[int(step) if isinstance(holder, list) else step]
        del holder[steps[-1]]
    except (LookupError, TypeError, ValueError):  # the mistake is in no one key
        return None
    return str(steps[-1])


def _read_toml(path: str) -> dict[str, Any]:
    text = read_utf8(path, limit=MIB).decode().replace("\r\n", "\n").replace("\r", "\n")
    with blaming(path):
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise ValueError(_not_toml(text, error)) from None


def _not_toml(text: str, error: Exception) -> str:
    if re.search("[“”‘’]", text):
        return tr("not valid TOML: {reason}; it has curly quotes, and TOML needs straight ones", reason=error)
    return tr("not valid TOML: {reason}", reason=error)


def _duration(_: type, value: Any) -> Duration:
    try:
        return Duration(parse_duration(str(value).replace(" ", "")))
    except InputError as error:
        raise ValueError(error) from None


def _in_plain_words(message: str) -> str:
    problem, _, place = message.partition(" - at `$.")
    if unknown := _UNKNOWN_KEY.fullmatch(problem):
        sections: list[type[Section]] = [*Section.__subclasses__(), Kubernetes, Slurm]
        keys = {key for section in sections for key in section.__struct_fields__}
        hint = " " + tr("It belongs in another section.") if unknown[1] in keys else did_you_mean(unknown[1], keys)
        problem = tr("unknown key `{key}`.", key=unknown[1]) + hint
    elif place.endswith(".kind`"):
        problem = tr('{problem}: it must be "kubernetes" or "slurm"', problem=problem)
    for pattern, words in _PATTERNS_IN_WORDS.items():
        if f"matching regex '{pattern}" in problem:
            problem = tr(words)
    return f"{place.rstrip('`')}: {problem}" if place else problem
