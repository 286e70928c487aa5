"""Every question. Each is the QUESTION of the module in `verbs/` that is named after its verb."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from itertools import chain

from bot.languages import mark
from bot.questions.question import Question

# Under their headings in `help`, and in its order.
SECTIONS = {
    mark("Find GPUs"): ("overview", "free", "snippet", "nodes"),
    mark("See who has them"): ("busy", "node", "job", "top", "idle", "me"),
    mark("Understand a wait"): ("queue", "why", "when", "quota", "health", "report"),
    mark("Look after the cluster"): ("impact", "map", "incidents", "demand"),
    mark("Be told, or not"): ("watch", "unwatch", "mute", "unmute", "snooze", "dms", "iam", "language"),
}
_UNLISTED = ("home", "help")


@cache
def questions() -> Mapping[str, Question]:
    """By verb. They are imported on first use, so that `help` can list them all and still be one of them."""
    verbs = [*chain.from_iterable(SECTIONS.values()), *_UNLISTED]
    return {verb: import_module(f"bot.questions.verbs.{verb}").QUESTION for verb in verbs}
