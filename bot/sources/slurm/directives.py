"""The #SBATCH lines of a script, read by sbatch's own rules."""

import difflib
import math
import re
from collections.abc import Iterator

from bot.languages import figure, tr
from bot.model.text import clip
from bot.model.units import KIB, MIB

Options = dict[str, str]
"""By their long names. A later one overrides an earlier one."""

MOST = 100_000  # of anything that an option counts

_SHORT = {
    "A": "account", "a": "array", "B": "extra-node-info", "b": "begin", "C": "constraint", "c": "cpus-per-task",
    "D": "chdir", "d": "dependency", "e": "error", "F": "nodefile", "G": "gpus", "H": "hold", "i": "input",
    "J": "job-name", "k": "no-kill", "L": "licenses", "M": "clusters", "m": "distribution", "N": "nodes",
    "n": "ntasks", "O": "overcommit", "o": "output", "p": "partition", "Q": "quiet", "q": "qos", "S": "core-spec",
    "s": "oversubscribe", "t": "time", "v": "verbose", "W": "wait", "w": "nodelist", "x": "exclude",
}  # fmt: skip
# These take a value only after =, or none at all.
_FLAGS = {
    "contiguous", "exclusive", "get-user-env", "hold", "ignore-pbs", "nice", "no-kill", "no-requeue", "overcommit",
    "oversubscribe", "parsable", "propagate", "quiet", "reboot", "requeue", "spread-job", "test-only", "use-min-nodes",
    "verbose", "wait", "oom-kill-step", "resv-ports", "stepmgr", "consolidate-segments", "spread-segments", "external",
}  # fmt: skip
_WITH_VALUES = {
    "acctg-freq", "batch", "bb", "bbf", "cluster-constraint", "comment", "container", "cores-per-socket", "cpu-freq",
    "cpus-per-gpu", "deadline", "delay-boot", "export", "export-file", "extra", "gid", "gpu-bind", "gpu-freq",
    "gpus-per-node", "gpus-per-socket", "gpus-per-task", "gres", "gres-flags", "hint", "kill-on-invalid-dep",
    "mail-type", "mail-user", "mcs-label", "mem", "mem-bind", "mem-per-cpu", "mem-per-gpu", "mincpus", "network",
    "ntasks-per-core", "ntasks-per-gpu", "ntasks-per-node", "ntasks-per-socket", "open-mode", "prefer", "priority",
    "profile", "reservation", "segment", "signal", "sockets-per-node", "switches", "tasks-per-node", "thread-spec",
    "threads-per-core", "time-min", "tmp", "tres-bind", "tres-per-task", "uid", "wait-all-nodes", "wckey", "wrap",
    "cluster", "container-id", "container-type", "context", "mem-update", "ntasks-per-tres", "power", "resources",
    "runtime",
}  # fmt: skip
_NAMES = sorted({*_SHORT.values(), *_FLAGS, *_WITH_VALUES})
_SYNONYMS = {"tasks-per-node": "ntasks-per-node", "cluster": "clusters", "ntasks-per-tres": "ntasks-per-gpu"}
_SLIPS = {"memory": "mem", "walltime": "time", "queue": "partition", "num-gpus": "gpus"}  # other schedulers' words
_NEXT_COMPONENT = re.compile(r"(?i)\s*(?:hetjob|packjob)(?!\S)")
_CONTAINER_PLUGIN = ("container-", "no-container-")  # pyxis adds these, and none bears on placement
_PLACEHOLDER = re.compile(r"\{\{[^{}]*\}\}|\{%[^{}]*%\}|\$?\{[^{}]*\}|\$\([^()]*\)|\$\w+|<[^<>]+>")
# Whatever these say, the job starts or doesn't all the same.
_NO_BEARING = {
    "job-name", "output", "error", "input", "chdir", "mail-user", "mail-type", "comment", "export", "export-file",
    "open-mode", "signal", "wrap", "container", "gpu-bind", "mem-bind", "nice", "wait-all-nodes",
}  # fmt: skip
_WORD = re.compile(r"""(?:\\.|"[^"]*"|'[^']*'|[^\s"'\\#])+|#.*|\S""", re.ASCII)


def lines_of(script: str) -> tuple[list[str], list[str]]:
    """What follows #SBATCH in the lines that sbatch reads, and in those that are indented or come after a command."""
    read: list[str] = []
    ignored: list[str] = []
    first_command = ""
    for line in script.splitlines():
        text = line.strip()
        if text.startswith("#SBATCH") and first_command.startswith(("{{", "{%")):
            raise ValueError(tr("fill in “{value}” first: #SBATCH lines follow it", value=clip(first_command, 40)))
        if text.startswith("#SBATCH"):
            is_read = line.startswith("#SBATCH") and not first_command
            (read if is_read else ignored).append(text.removeprefix("#SBATCH"))
        elif not first_command and not text.startswith("#"):
            first_command = text
    return read, ignored


def components(lines: list[str]) -> list[Options]:
    """The options of each component of the job. Raises ValueError for what sbatch would refuse."""
    words: list[list[str]] = [[]]  # of each component
    for line in lines:
        if separator := _NEXT_COMPONENT.match(line):
            words.append([])
            line = line[separator.end() :]
        words[-1] += _words(line)
    return [_options(of_one) for of_one in words]


def unknown_in(options: Options) -> list[str]:
    """The options that sbatch itself doesn't have. A site's plugins may add them."""
    return [name for name in options if name not in _NAMES and not name.startswith(_CONTAINER_PLUGIN)]


def number_in(options: Options, name: str) -> int:
    """0 if the option isn't given."""
    if name not in options:
        return 0
    if not re.fullmatch(r"[0-9]{1,6}", options[name]) or not 0 < int(options[name]) <= MOST:
        most, value = figure(MOST), clip(options[name], 40)
        raise ValueError(
            tr("--{option} must be a number from 1 to {most}, not “{value}”", option=name, most=most, value=value)
        )
    return int(options[name])


def size_in(options: Options, name: str) -> int:
    """In bytes. 0 if the option isn't given."""
    found = re.fullmatch(r"(?i)([0-9]{1,12})(?:([kmgt])b?)?", options.get(name, "0"))
    if not found:
        value = clip(options[name], 40)
        raise ValueError(tr("--{option} takes a size such as 64G, not “{value}”", option=name, value=value))
    nbytes: int = int(found[1]) * KIB ** (1 + "kmgt".index((found[2] or "m").lower()))
    return math.ceil(nbytes / MIB) * MIB


def _words(line: str) -> Iterator[str]:
    line = _PLACEHOLDER.sub(lambda found: found[0].replace(" ", "\xa0"), line)  # which keeps each in one word
    for word in _WORD.findall(line):
        if word.startswith("#"):
            return
        if word in ("'", '"'):
            raise ValueError(tr("an #SBATCH line has an unmatched quote"))
        yield re.sub(r"""\\(.)|"([^"]*)"|'([^']*)'""", lambda part: part[1] or part[2] or part[3] or "", word)


def _options(words: list[str]) -> Options:
    options = {}
    rest = iter(words)
    may_have_a_value = False  # only its plugin knows whether an option that we don't know takes one
    for word in rest:
        if may_have_a_value and not re.match("--?[A-Za-z]", word):
            may_have_a_value = False
            continue
        name, value = _name_and_value(word)
        may_have_a_value = value is None and name not in _NAMES
        if value is None and name in _NAMES and name not in _FLAGS:
            value = next(rest, None)
            if value is None:
                raise ValueError(tr("--{option} needs a value", option=name))
        options[_SYNONYMS.get(name, name)] = value or ""
    for name, value in options.items():
        if name in _NAMES and name not in _NO_BEARING and _PLACEHOLDER.search(value):
            raise _not_filled_in(f"--{name}={value}")
    return options


def _not_filled_in(word: str) -> ValueError:
    word = clip(word.replace("\xa0", " "), 60)
    return ValueError(tr("fill in “{word}” first: sbatch takes its #SBATCH lines as they stand", word=word))


def _name_and_value(word: str) -> tuple[str, str | None]:
    if found := re.fullmatch(r"(?s)--([A-Za-z0-9][\w.-]*)(?:=(.*))?", word):
        return _long_name(found[1]), found[2]
    if len(word) > 1 and word[0] == "-" and word[1] in _SHORT:
        return _SHORT[word[1]], word[2:] or None
    if _PLACEHOLDER.search(word):
        raise _not_filled_in(word)
    raise ValueError(tr("sbatch would refuse “{word}” in an #SBATCH line", word=clip(word, 40)))


def _long_name(typed: str) -> str:
    """The option that was meant. As for sbatch, any beginning will do that only one option has."""
    names = [typed] if typed in _NAMES else [name for name in _NAMES if name.startswith(typed)]
    if len(names) > 1:
        raise ValueError(tr("sbatch has several options that begin with --{option}", option=clip(typed, 40)))
    if names:
        return names[0]
    typed = clip(typed, 40)
    if not typed.startswith(_CONTAINER_PLUGIN) and (meant := _near_miss(typed)):
        raise ValueError(tr("sbatch has no option --{option}; the nearest is --{meant}", option=typed, meant=meant))
    return typed


def _near_miss(typed: str) -> str | None:
    typed = typed.lower().replace("_", "-")
    if close := difflib.get_close_matches(typed, _NAMES, n=1, cutoff=0.8):
        return close[0]
    # In a short name, one wrong letter or two swapped ones are too much for that measure.
    for name in _NAMES:
        if len(name) == len(typed) and (sorted(name) == sorted(typed) or sum(map(str.__ne__, name, typed)) == 1):
            return name
    return _SLIPS.get(typed)
