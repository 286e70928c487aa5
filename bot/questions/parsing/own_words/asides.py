"""Tell what a message asks from what it says in passing: a deadline, a reason, what went wrong before."""

import itertools
from collections.abc import Sequence

from bot.questions.parsing.own_words.words import LENGTHS, PAUSE_WORD, Word

ASKING = (
    *("who", "why", "when", "where", "how_many", "how_long", "how_to", "can", "any", "free", "list", "status"),
    *("notify", "tell", "mute", "unmute", "unwatch", "snippet", "impact", "most", "report", "incident"),
    *("dm", "map", "quota"),
)
_TELLING = ("past", "since", "failed", "broken", "wait", "deadline", "iam", "mine", "me")
_HARDWARE = ("gpu", "node", "cpu", "gb", "tb", "mig", "shared", "block", "rack", "zone", "nvlink")
_BETWEEN_BY_AND_ITS_TIME = ("this", "next", "a", "from_now", "at", "end", "before_a_name", "time_of_day")


def asked_and_asides(words: Sequence[Word]) -> tuple[list[Word], list[list[Word]]]:
    """The words of the clauses that ask, and each other clause. None has the time of a deadline."""
    clauses = [list(clause) for is_a_pause, clause in itertools.groupby(words, _is_a_pause) if not is_a_pause]
    clauses = [_without_a_deadline(clause) for clause in clauses]
    asking = [clause for clause in clauses if not _is_an_aside(clause)] or clauses
    return _joined(asking), [clause for clause in clauses if clause not in asking]


def _is_a_pause(word: Word) -> bool:
    return word.means("pause")


def _joined(clauses: Sequence[list[Word]]) -> list[Word]:
    return [word for clause in clauses for word in (PAUSE_WORD, *clause)][1:]


def _is_a_time(word: Word) -> bool:
    return word.means("later", *LENGTHS) or word.period is not None


def _is_an_hour(word: Word, after: Word) -> bool:
    return word.number is not None and after.means("time_of_day")


def _is_an_aside(clause: Sequence[Word]) -> bool:
    if any(word.means("ruled_out") for word in clause):  # "the H100s are all taken, what about A100s?"
        return True
    if any(word.means(*ASKING) for word in clause):
        return False
    if any(word.names or word.means(*_HARDWARE) for word in clause):
        return any(word.means(*_TELLING) for word in clause) and not any(word.means("get") for word in clause)
    # A scrap such as "tomorrow at 9" or "for 2 hours" belongs to the request.
    scraps = ("at", "before_a_name", "time_of_day", "a", "this", "next", "several", "each", "total")
    return not all(_is_a_time(word) or word.number is not None or word.means(*scraps) for word in clause)


def _without_a_deadline(clause: Sequence[Word]) -> list[Word]:
    """As "by 5pm", "due in 3 days", "for a class on Monday" and 周五之前. But "for 2 hours" is a length."""
    kept = []
    is_due = is_for = False
    for place, (word, after) in enumerate(itertools.pairwise([*clause, PAUSE_WORD])):
        is_a_time = _is_a_time(word) or (word.number is not None and after.means("pause", "later", *LENGTHS))
        is_a_day = (word.means("later") and not word.means("until")) or _is_an_hour(word, after)
        is_due_by_what_follows = any(other.means("at_the_latest") for other in clause[place + 1 :])
        if (is_due and is_a_time) or (is_a_day and (is_for or is_due_by_what_follows)):
            continue
        kept.append(word)
        is_due = word.means("deadline") or (is_due and word.means(*_BETWEEN_BY_AND_ITS_TIME))
        is_for = word.means("purpose") or (is_for and not word.names and not word.means(*ASKING, *_HARDWARE))
    return kept
