"""Tell what a message asks from what it says in passing: a deadline, a reason, what went wrong before."""

import itertools
from collections.abc import Iterator, Sequence

from bot.questions.parsing.own_words.vocabulary import QUESTION_MARK
from bot.questions.parsing.own_words.words import LENGTHS, PAUSE_WORD, Word

ASKING = (
    *("who", "why", "when", "where", "how_many", "how_long", "how_to", "can", "any", "free", "list", "status"),
    *("notify", "tell", "mute", "unmute", "unwatch", "snippet", "impact", "most", "report", "incident"),
    *("dm", "map", "quota"),
)
_ASKING_MORE = ("notify", "tell", "dm", "snippet", "when", "why", "who", "how_long", "get")
_TELLING = ("past", "since", "failed", "broken", "wait", "deadline", "iam", "mine", "me", "hearsay")
_HARDWARE = ("gpu", "node", "cpu", "gb", "tb", "mig", "shared", "block", "rack", "zone", "nvlink")
_BETWEEN_BY_AND_ITS_TIME = ("this", "next", "a", "from_now", "at", "end", "before_a_name", "time_of_day")


def asked_and_asides(words: Sequence[Word]) -> tuple[list[Word], list[list[Word]]]:
    """The words of the clauses that ask, and each other clause. None has the time of a deadline."""
    clauses: list[list[Word]] = []
    asking: list[list[Word]] = []
    is_after_the_question = False
    for whole, is_a_question in _clauses_in(_without_who_said_so(words)):
        clause = _without_what_is_dismissed(_without_a_deadline(whole), words)
        clauses.append(clause)
        if not (_is_an_aside(clause, is_a_question) or (is_after_the_question and _is_an_afterthought(clause))):
            asking.append(clause)
            is_after_the_question |= is_a_question and any(word.means(*ASKING, "get") for word in clause)
    asking = asking or clauses
    return _joined(asking), [clause for clause in clauses if clause not in asking]


def _clauses_in(words: Sequence[Word]) -> Iterator[tuple[list[Word], bool]]:
    """Each, and whether a question mark ends it."""
    clause: list[Word] = []
    for word in (*words, PAUSE_WORD):
        if not word.means("pause"):
            clause.append(word)
        elif clause:
            yield clause, word.text == QUESTION_MARK
            clause = []


def _without_who_said_so(words: Sequence[Word]) -> Sequence[Word]:
    """As in "heron says the H100s are idle". But "heron says she is done" is about heron."""
    is_about_things = any(word.names.keys() - {"user"} or word.means("free", "node") for word in words)
    if not is_about_things or any(word.means("they") for word in words):
        return words
    pairs = itertools.pairwise([*words, PAUSE_WORD])
    return [word for word, after in pairs if not ("user" in word.names and after.means("hearsay"))]


def _without_what_is_dismissed(clause: list[Word], message: Sequence[Word]) -> list[Word]:
    """Of "not asking why train-42 waits", only the job is left, and only if the rest names nothing else."""
    for place, (word, after) in enumerate(itertools.pairwise([*clause, PAUSE_WORD])):
        if word.means("dismissed") or (word.means("forget") and "cluster" in after.names):
            subjects = [other for other in clause[place:] if other.names.keys() & {"job", "node"}]
            names_another = any(other.names for other in message if other not in clause)
            return clause[:place] if names_another else [*clause[:place], *subjects]
    return clause


def _is_an_afterthought(clause: Sequence[Word]) -> bool:
    adds_to_it = any(word.names or word.means(*_HARDWARE, *_ASKING_MORE) for word in clause)
    return not adds_to_it and not _is_a_scrap(clause)


def _joined(clauses: Sequence[list[Word]]) -> list[Word]:
    return [word for clause in clauses for word in (PAUSE_WORD, *clause)][1:]


def _is_a_time(word: Word) -> bool:
    return word.means("later", *LENGTHS) or word.period is not None


def _is_an_hour(word: Word, after: Word) -> bool:
    return word.number is not None and after.means("time_of_day")


def _is_an_aside(clause: Sequence[Word], is_a_question: bool) -> bool:
    if any(word.means("ruled_out") for word in clause):  # "the H100s are all taken, what about A100s?"
        return True
    is_a_tag = all(word.means("filler") for word in clause)  # as "right?"
    if (is_a_question and not is_a_tag) or any(word.means(*ASKING) for word in clause):
        return False
    if any(word.names or word.means(*_HARDWARE) for word in clause):
        return any(word.means(*_TELLING) for word in clause) and not any(word.means("get") for word in clause)
    return not _is_a_scrap(clause)


def _is_a_scrap(clause: Sequence[Word]) -> bool:
    """As "tomorrow at 9" or "for 2 hours", which belong to the request."""
    scraps = ("at", "before_a_name", "time_of_day", "a", "this", "next", "several", "each", "total")
    return all(_is_a_time(word) or word.number is not None or word.means(*scraps) for word in clause)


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
