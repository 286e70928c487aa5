"""A language's words.toml: which words stand for which concept."""

import re
import tomllib
import unicodedata
from collections import defaultdict
from functools import cache
from typing import Any

from rapidfuzz import process
from rapidfuzz.distance import OSA

from bot.languages import catalog
from bot.model.interning import interner

Phrase = tuple[str, ...]

LONGEST_PHRASE = 6
PAUSE = ","  # stands for any punctuation between clauses
QUESTION_MARK = "?"  # a pause too
_SHORTEST_WITH_A_TYPO = 5  # in shorter words, only swapped letters count
_SHORTEST_WITH_A_WRONG_LETTER = 7
# Scripts without spaces are read one character at a time. Any other token runs on through what names may hold.
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(
    rf"[{_UNSPACED}]|(?:--?|[$#*])?[^\W{_UNSPACED}](?:[^\W{_UNSPACED}]|\[[\d,-]+\]|[-./:@*='+])*|[*,;.?!。]"
)
_interned = interner()  # 12,000 phrases stand for a few hundred concepts


def tokens_in(text: str) -> list[str]:
    """In lower case, and without accents, which people often leave out."""
    letters = unicodedata.normalize("NFD", text.lower())
    plain = "".join(letter for letter in letters if not "\u0300" <= letter <= "\u036f")
    plain = re.sub(r"(?<=\d),(?=\d{3}\b)(?![^\[]*\])", "", unicodedata.normalize("NFC", plain))  # 1,024
    plain = re.sub(r"(?<=\d) (?=[ap]m\b)", "", plain)
    plain = re.sub(r"\.(\s|$)| --? |[\U0001f300-\U0001faff]", " , ", plain)  # a dash or an emoji ends a clause too
    return [PAUSE if token in ",;.!。" else token.rstrip(".:-/'+") for token in _TOKEN.findall(plain)]


class Vocabulary:
    """Every language takes English words too, where it has no meaning of its own for them."""

    def __init__(self, code: str) -> None:
        self.concepts: dict[Phrase, frozenset[str]] = dict.fromkeys([(PAUSE,), (QUESTION_MARK,)], frozenset(["pause"]))
        self.numbers: dict[Phrase, float] = {}
        self.periods: dict[Phrase, str] = {}
        self.variants: dict[str, str] = {}  # of characters
        self._endings: list[str] = []
        for language in dict.fromkeys([catalog.ENGLISH, code]):
            self._add(tomllib.loads((catalog.FOLDER / language / "words.toml").read_text("utf-8")))
        self._single_words = [word for word, *more in (*self.concepts, *self.numbers) if not more and word.isalpha()]

    def _add(self, file: dict[str, Any]) -> None:
        concepts = defaultdict(set)
        for concept, phrases in file["concepts"].items():
            for phrase in phrases.split(","):
                concepts[tuple(tokens_in(phrase))].add(concept)
        self.numbers = {phrase: number for phrase, number in self.numbers.items() if phrase not in concepts}
        self.concepts |= {phrase: _interned(frozenset(found)) for phrase, found in concepts.items() if phrase}
        self.numbers |= {tuple(tokens_in(phrase)): number for phrase, number in file["numbers"].items()}
        self.periods |= {tuple(tokens_in(phrase)): period for phrase, period in file["periods"].items()}
        self.variants |= dict(file.get("variants", "").split())
        self._endings = [*file["endings"], *self._endings]

    def knows(self, phrase: Phrase) -> bool:
        return phrase in self.concepts or phrase in self.numbers or phrase in self.periods

    def stem_of(self, token: str) -> str | None:
        for ending in self._endings:
            stem = token.removesuffix(ending)
            for word in (stem, f"{stem}e") if token.endswith("ing") else (stem,):  # "nudging"
                if len(stem) > 2 and stem != token and (word,) in self.concepts:
                    return word
        return None

    def corrected(self, token: str) -> str | None:
        """The word that is one slip away. People seldom mistype a first letter."""
        for typed in dict.fromkeys([token, token.removesuffix("s")]):
            for word, _, _ in process.extract(typed, self._single_words, scorer=OSA.distance, score_cutoff=1):
                is_a_swap = sorted(word) == sorted(typed)
                if len(typed) < _SHORTEST_WITH_A_WRONG_LETTER and not set(typed) <= set(word):
                    continue  # it is more likely another word: "scared" is not "shared"
                if word[:1] == typed[:1] and (is_a_swap or max(len(word), len(typed)) >= _SHORTEST_WITH_A_TYPO):
                    return word
        return None


@cache
def vocabulary_of(code: str) -> Vocabulary:
    return Vocabulary(code)
