"""Give each "not" and each "stop" to the word that it turns round, so that nothing is read as its opposite."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bot.questions.parsing.own_words.words import Word

# What each concept becomes. In meanings.toml, whatever would do the opposite refuses the new concept.
_ABOUT_NOTICES = {
    "notify": {"no_news"},
    "tell": {"no_news"},
    "dm": {"no_news", "dm"},
    "on": {"no_change"},
    "mute": {"unmute"},
    "unmute": {"no_change"},
    "unwatch": {"no_change"},
    "stop": {"no_change"},
    "kill": {"no_change"},
}
_OPPOSITES = {"use": {"unused"}, "unused": {"use"}, "working": {"broken"}, "start": {"wait"}, "why": {"filler"}}
_REACH = 4  # words
_REACH_TO_NOTICES = 6  # as in "I don't want you to keep pinging me"
_ENDS_ITS_REACH = ("pause", "when", "if", "also")
_NARROWING = ("mig", "shared", "block", "rack", "zone", "nvlink", "gb")


def with_negations_settled(words: Sequence[Word]) -> list[Word]:
    settled = list(words)
    for place, word in enumerate(settled):
        if word.means("not") and _offers_yes_or_no(settled, place):
            settled[place] = _meaning(word, {"filler"})
        elif word.means("not", "stop", "kill"):
            clause = itertools.takewhile(lambda other: not other.means(*_ENDS_ITS_REACH), settled[place + 1 :])
            turned = _turned(word, list(clause))
            settled[place : place + len(turned)] = turned
    return list(_with_lists_excluded(settled))


def _offers_yes_or_no(words: Sequence[Word], place: int) -> bool:
    """Chinese asks by saying a word on both sides of its "not", as in 塞不塞得下."""
    if not 0 < place < len(words) - 1:
        return False
    repeated = words[place - 1].text[-1:]
    return not repeated.isascii() and words[place + 1].text.startswith(repeated)


def _turned(first: Word, following: list[Word]) -> list[Word]:
    """The same words, or as many of the first of them as change."""
    turns = _ABOUT_NOTICES if first.means("not") else ("notify", "tell", "dm", "mute")
    for place, word in enumerate(following[:_REACH_TO_NOTICES]):
        if concept := next((concept for concept in turns if word.means(concept)), None):
            return [_meaning(first, {"filler"}), *following[:place], _meaning(word, _ABOUT_NOTICES[concept])]
    if not first.means("not"):
        return []

    for place, word in enumerate(following[:_REACH]):
        between = following[:place]
        if "job" in word.names and len(word.names) == 1:
            break
        if word.names or word.means(*_NARROWING):
            return _without(first, between, word, following[place + 1 :])
        is_before_hardware = any(other.names.keys() & {"model", "node"} for other in following[place:_REACH])
        if word.means("run_on") and is_before_hardware:  # "it can't use T4s"
            continue
        if opposites := {new for old in word.concepts for new in _OPPOSITES.get(old, ())}:
            return [_meaning(first, {"filler"}), *between, _meaning(word, opposites)]
        if word.means("free") and not between:
            return [_meaning(first, {"unsayable"})]
    return []


def _without(negation: Word, between: list[Word], thing: Word, rest: list[Word]) -> list[Word]:
    """A model that isn't wanted is left out of the request, and a node is excluded. Nothing else can be."""
    if _finds_none(negation, between, rest):
        return []
    if next(iter(thing.names), None) == "node" and not any(word.means("gpu", "any", "free") for word in between):
        return [_meaning(negation, {"filler"}), *between, _excluded(thing)]
    if "model" not in thing.names:
        return [_meaning(negation, {"unsayable"})]
    is_unneeded = any(word.means("get") and not word.means("run_on") for word in (negation, *between))
    any_other_will_do = is_unneeded and not negation.means("stop")  # who "no longer" needs it may need none
    in_its_place = {"gpu", "other_model", "else"} if any_other_will_do else {"gpu", "other_model"}
    return [_meaning(negation, set(negation.concepts - {"not"}) or {"filler"}), *between, _meaning(thing, in_its_place)]


def _excluded(node: Word) -> Word:
    return replace(node, names={"exclude": node.names["node"]})


def _with_lists_excluded(words: list[Word]) -> Iterator[Word]:
    """The "not" of "not on wrk-3 or on wrk-4" reaches both."""
    is_in_a_list = False
    for word in words:
        yield _excluded(word) if is_in_a_list and "node" in word.names else word
        goes_on = "node" in word.names or word.means("between_names", "before_a_name", "node")
        is_in_a_list = "exclude" in word.names or (is_in_a_list and goes_on)


def _finds_none(negation: Word, between: list[Word], rest: list[Word]) -> bool:
    """Both "no H100s free?" and "why can't I get 8 H100s?" still ask for H100s."""
    if any(word.means("run_on") for word in between):
        return False
    if negation.means("unable"):
        return negation.means("none") or any(word.means("get", "any", "free") for word in between)
    is_about_free_ones = any(word.means("free") for word in (*between, *rest))
    return negation.means("none") and is_about_free_ones


def _meaning(word: Word, concepts: set[str]) -> Word:
    return replace(word, concepts=frozenset(concepts), names={})
