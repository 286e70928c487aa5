"""Read a text as a follow-up: the words of each language's follow_ups.toml, and the gist of the rest."""

import itertools
import re
import tomllib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from rapidfuzz.distance import OSA

from bot import languages
from bot.languages import catalog
from bot.questions.parsing.grammar import cleaned
from bot.questions.parsing.own_words.gist import SAY_LITTLE, Gist
from bot.questions.parsing.own_words.message_reader import gist_in
from bot.questions.parsing.own_words.names import Names
from bot.questions.parsing.own_words.vocabulary import (
    LONGEST_PHRASE,
    PAUSE,
    QUESTION_MARK,
    Phrase,
    tokens_in,
    vocabulary_of,
)

_SHORTEST_WITH_A_TYPO = 4
_SHORTEST_ASIDE = 3  # words: in fewer, an unknown one is more likely misspelt
_CUES_OF_AN_ASIDE = {*SAY_LITTLE, "it", "this", "mine", "me", "iam", "job", "later", "by", "will", "end", "help"}
_CUES_OF_AN_ASIDE |= {"deadline", "since"}


class Said(NamedTuple):
    moves: set[str]  # keys of follow_ups.toml
    gist: Gist


@cache
def follow_up_phrases(code: str) -> dict[Phrase, str]:
    file = tomllib.loads((catalog.FOLDER / code / "follow_ups.toml").read_text("utf-8"))
    return {tuple(tokens_in(phrase)): move for move, phrases in file.items() for phrase in phrases.split(",")}


@cache
def _in_any_language() -> dict[Phrase, str]:
    return {phrase: move for code in languages.available() for phrase, move in follow_up_phrases(code).items()}


def said_in(text: str, names: Names) -> Said:
    """A clause that only gives a reason, as in "2 more, my paper is due", is passed over."""
    tokens = tokens_in(re.sub(r"(?<!\w)\+ ?(?=\d)", "plus ", cleaned(text)))
    moves: set[str] = set()
    kept: list[str] = []
    for is_a_pause, clause in itertools.groupby(tokens, (PAUSE, QUESTION_MARK).__contains__):
        if is_a_pause:
            continue
        pieces = list(_pieces(tuple(_mended(token, names) for token in clause)))
        its_moves = {move for move, _ in pieces if move}
        rest = " ".join(word for move, phrase in pieces if not move for word in phrase)
        moves |= its_moves
        if its_moves - {"instead"} or not _is_an_aside(gist_in(rest, names)):
            kept.append(rest)
    if "another" in moves:
        moves.add("more")
    return Said(moves, gist_in(f" {PAUSE} ".join(filter(None, kept)), names))


def _pieces(clause: Phrase) -> Iterator[tuple[str | None, Sequence[str]]]:
    """Each phrase with its move, if it makes one."""
    place = 0
    while place < len(clause):
        starts = (clause[place : place + length] for length in range(LONGEST_PHRASE, 1, -1))
        phrase = next((it for it in starts if it in _in_any_language()), clause[place : place + 1])
        move = _in_any_language().get(phrase)
        if move == "opening":
            move = "instead" if place == 0 else None
        yield None if move == "other" else move, phrase
        place += len(phrase)


def is_in_a_vocabulary(word: str) -> bool:
    vocabularies = map(vocabulary_of, languages.available())
    return any(it.knows(tuple(word.split())) or it.stem_of(word) for it in vocabularies)


def _mended(token: str, names: Names) -> str:
    if len(token) < _SHORTEST_WITH_A_TYPO or (token,) in _in_any_language():
        return token
    if is_in_a_vocabulary(token) or names.exactly(token):
        return token
    words = (word for word, *more in _in_any_language() if not more and word[0] == token[0])
    return next((word for word in words if _is_a_slip(token, word)), token)


def _is_a_slip(typed: str, word: str) -> bool:
    """With another letter in it, it may well be another word: "mode" is not "more"."""
    return set(typed) <= set(word) and OSA.distance(typed, word) == 1


def _is_an_aside(gist: Gist) -> bool:
    names_something = gist.slots or gist.unknown_names
    if "not" in gist.cues and len(gist.outline) == 1:  # "no, 8"
        return True
    return not names_something and len(gist.outline) >= _SHORTEST_ASIDE and gist.cues <= _CUES_OF_AN_ASIDE
