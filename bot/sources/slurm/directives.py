"""The #SBATCH lines of a script, read by sbatch's own rules."""

import re
from collections.abc import Iterator

from bot.languages import tr
from bot.model.text import clip

Options = dict[str, str]
"""By their long names. A later one overrides an earlier one."""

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
    "verbose", "wait", "oom-kill-step", "resv-ports", "stepmgr",
}  # fmt: skip
_WITH_VALUES = {
    "acctg-freq", "batch", "bb", "bbf", "cluster-constraint", "comment", "container", "cores-per-socket", "cpu-freq",
    "cpus-per-gpu", "deadline", "delay-boot", "export", "export-file", "extra", "gid", "gpu-bind", "gpu-freq",
    "gpus-per-node", "gpus-per-socket", "gpus-per-task", "gres", "gres-flags", "hint", "kill-on-invalid-dep",
    "mail-type", "mail-user", "mcs-label", "mem", "mem-bind", "mem-per-cpu", "mem-per-gpu", "mincpus", "network",
    "ntasks-per-core", "ntasks-per-gpu", "ntasks-per-node", "ntasks-per-socket", "open-mode", "prefer", "priority",
    "profile", "reservation", "segment", "signal", "sockets-per-node", "switches", "tasks-per-node", "thread-spec",
    "threads-per-core", "time-min", "tmp", "tres-bind", "tres-per-task", "uid", "wait-all-nodes", "wckey", "wrap",
}  # fmt: skip
_NAMES = sorted({*_SHORT.values(), *_FLAGS, *_WITH_VALUES})
_CONTAINER_PLUGIN = ("--container-", "--no-container-")  # pyxis adds these, and none bears on placement
_WORD = re.compile(r"""(?:\\.|"[^"]*"|'[^']*'|[^\s"'\\#])+|#.*|\S""")


def components(script: str) -> list[Options]:
    """One for each component of the job. Raises ValueError for what sbatch would refuse."""
    found: list[Options] = [{}]
    words: list[str] = []
    for line in _directive_lines(script):
        if line.strip() in ("hetjob", "packjob"):
            found[-1] = _options(words)
            found.append({})
            words = []
        else:
            words += _words(line)
    found[-1] = _options(words)
    return found


def _directive_lines(script: str) -> Iterator[str]:
    """They begin in the first column, and none counts after the first command."""
    for line in script.splitlines():
        if line.startswith("#SBATCH"):
            yield line.removeprefix("#SBATCH")
        elif line.strip() and not line.lstrip().startswith("#"):
            return


def _words(line: str) -> Iterator[str]:
    for word in _WORD.findall(line):
        if word.startswith("#"):
            return
        if word in ("'", '"'):
            raise ValueError(tr("an #SBATCH line has an unmatched quote"))
        yield re.sub(r"""\\(.)|"([^"]*)"|'([^']*)'""", lambda part: part[1] or part[2] or part[3] or "", word)


def _options(words: list[str]) -> Options:
    options = {}
    rest = iter(words)
    word = ""
    for next_word in rest:
        previous, word = word, next_word
        if word.startswith(_CONTAINER_PLUGIN):
            continue
        if word.startswith("--"):
            typed, equals, value = word[2:].partition("=")
            name, has_value = _long_name(typed), bool(equals)
        elif previous.startswith(_CONTAINER_PLUGIN) and not word.startswith("-"):
            continue
        elif len(word) > 1 and word[0] == "-" and word[1] in _SHORT:
            name, value, has_value = _SHORT[word[1]], word[2:], len(word) > 2
        else:
            raise ValueError(tr("sbatch would refuse “{word}” in an #SBATCH line", word=clip(word, 40)))
        if not has_value and name not in _FLAGS:
            value = next(rest, "")
            if not value:
                raise ValueError(tr("--{option} needs a value", option=name))
        options["ntasks-per-node" if name == "tasks-per-node" else name] = value
    return options


def _long_name(typed: str) -> str:
    """Any beginning will do that only one option has."""
    names = [typed] if typed in _NAMES else [name for name in _NAMES if name.startswith(typed)]
    if not names:
        raise ValueError(tr("sbatch has no option --{option}", option=clip(typed, 40)))
    if len(names) > 1:
        raise ValueError(tr("sbatch has several options that begin with --{option}", option=clip(typed, 40)))
    return names[0]
