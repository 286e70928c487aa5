"""What a text's words come to: cues to the question, slots that it must have a place for, and what is left over."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

Slots = dict[str, list[str]]

# Cues that only shape a sentence, and speak for no question.
SAY_LITTLE = {
    *("filler", "before_a_name", "a", "pause", "from_now", "through", "under", "above", "several"),
    *("at", "purpose", "time_of_day", "at_the_latest", "unable", "else", "no_hardware", "none", "run_on"),
    *("hearsay", "forget", "they", "a_command", "between_names", "cuda", "year"),
}
LIKE_A_NAME = re.compile(r"\d|\w[_.@]\w")


class Term(NamedTuple):
    """A word as it is weighed. A name or a number is only its kind, as "{node}"."""

    text: str
    cues: frozenset[str] = frozenset()


@dataclass
class Gist:
    cues: set[str] = field(default_factory=set)
    slots: Slots = field(default_factory=lambda: defaultdict(list))
    as_said: Slots = field(default_factory=dict)  # the slots, before GPUs are counted for each node
    in_passing: set[str] = field(default_factory=set)  # slots that only an aside filled, which need no place
    asking_cues: set[str] = field(default_factory=set)  # those outside any aside
    is_of_a_running_job: bool = False
    has_a_question_mark: bool = False
    period: str | None = None  # as "today": it matters only to a question about the past
    unknown_names: list[str] = field(default_factory=list)  # they look like names, but of nothing that we know
    unknown_words: int = 0  # besides those
    ordinary_words: int = 0  # that stand for a concept
    outline: list[Term] = field(default_factory=list)
    asking_words: int = 0  # the first of those, outside any aside

    def add(self, slot: str, value: object) -> None:
        text = f"{value:g}" if isinstance(value, float) else str(value)
        if text not in self.slots[slot]:
            self.slots[slot].append(text)
