"""Every question. Each is a module in `verbs/` that has a QUESTION."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module

from bot.questions.question import Question

# In the order that `help` lists them.
_MODULES = (
    "overview",
    "free",
    "snippet",
    "nodes",
    "busy",
    "node",
    "job",
    "top",
    "idle",
    "me",
    "queue",
    "why",
    "when",
    "quota",
    "health",
    "report",
    "impact",
    "map",
    "incidents",
    "demand",
    "watch",
    "unwatch",
    "mute",
    "unmute",
    "snooze",
    "dms",
    "iam",
    "language",
    "home",
    "help",
)


@cache
def questions() -> Mapping[str, Question]:
    """By verb. They are imported on first use, so that `help` can list them all and still be one of them."""
    modules = [import_module(f"bot.questions.verbs.{name}") for name in _MODULES]
    return {module.QUESTION.verb: module.QUESTION for module in modules}
