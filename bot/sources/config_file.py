"""Read the config file, and say plainly what is wrong with a bad one."""

import re
import tomllib
from typing import Any

import msgspec

from bot.config import Config, Duration, Kubernetes, Section, Slurm
from bot.errors import InputError, did_you_mean
from bot.languages import mark, tr
from bot.model.units import MIB, parse_duration
from bot.sources.files import read_utf8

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
    text = read_utf8(path, limit=MIB).decode().replace("\r\n", "\n").replace("\r", "\n")
    try:
        return msgspec.convert(tomllib.loads(text), Config, dec_hook=_duration)
    except tomllib.TOMLDecodeError as error:
        if re.search("[“”‘’]", text):
            problem = tr("not valid TOML: {reason}; it has curly quotes, and TOML needs straight ones", reason=error)
        else:
            problem = tr("not valid TOML: {reason}", reason=error)
        raise InputError(f"{path}: {problem}") from None
    except RecursionError:
        raise InputError(tr("{file}: nested too deeply", file=path)) from None
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {_in_plain_words(str(error))}") from None


def _duration(_: type, value: Any) -> Duration:
    try:
        return Duration(parse_duration(str(value).replace(" ", "")))
    except InputError as error:
        raise ValueError(error) from None


def _in_plain_words(message: str) -> str:
    problem, _, place = message.partition(" - at `$.")
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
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
