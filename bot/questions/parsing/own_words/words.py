"""Look up each word of a text: as a concept, a number, a name, or several of those run together."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from bot.model.hardware import MIG_PROFILE
from bot.questions.parsing.job_words import JOB_OPTIONS
from bot.questions.parsing.own_words.names import Named, Names
from bot.questions.parsing.own_words.said_periods import in_year, is_a_month
from bot.questions.parsing.own_words.vocabulary import LONGEST_PHRASE, PAUSE, Phrase, Vocabulary
from bot.questions.parsing.recent_days import DATE

LENGTHS = ("minute", "hour", "day", "week", "month")
UNITS = ("gpu", "node", "cpu", "gb", "tb", *LENGTHS)

_CLOCK = re.compile(r"(\d+-)?\d+:\d\d:\d\d|\d+-\d\d(:\d\d)?")  # a time limit, as sbatch takes it
_NUMBER = re.compile(r"\d{1,9}(\.\d{1,3})?")
_SLOTS_OF_OPTIONS = {"for": "time", "cpus": "cpu", "gpu": "gpus", "gpus": "gpus"}  # where the slot has another name
_OPTION = re.compile(rf"(cluster|for|cpus|gpus?(?==\d+$)|{'|'.join(JOB_OPTIONS)})=(.+)")
_COMPOUNDS = (
    re.compile(r"(.+?)[=:/'+](.+)"),  # gpu:a100:2, --user=otter, otter's
    re.compile(r"(cuda)-?(\d.*)"),
    re.compile(r"(-[a-z])(\d+)"),  # -N2
    re.compile(r"(\d+(?:\.\d+)?)-?(\D.*)"),  # 80gb, 8xh100, 2-node
    re.compile(r"([x*])(\d.*|[a-z]+\d.*)"),
    re.compile(r"(.+)([x*])(\d+)"),  # h100x4
    re.compile(r"([hd])(\d+[hm].*)"),  # the rest of 1h30m
    re.compile(r"(.+?)-(.+)"),  # a100-80gb
)
_ALL_ONE_WORD = re.compile(r"[a-z].*-\d+")  # a name such as train-99
_ENDS_OF_A_RANGE = re.compile(r"(\S*\D)(\d{1,9}) \1(\d{1,9})")
_TIME_OF_DAY = re.compile(r"[\d:.]+[ap]m|\d+:\d\d")
_ABOUT_THE_WORK = re.compile(r"(\dx)?[\d.]+[bk]|(b?f|fp|int|q)\d+|\d+(st|nd|rd|th)")  # 70b, 32k, bf16, q3, 2nd
_CUDA_VERSION = re.compile(r"(9|1\d)(\.\d\d?)?")
_YEAR = re.compile(r"20\d\d")
_OPTIONS_IN_WORDS = {"qos": "qos", "priority": "priority", "priority class": "priority", "priorityclass": "priority"}
_RANKS = ("low", "normal", "high")
_MOST_TYPOS_MENDED = 5  # each is held against every name


@dataclass(frozen=True)
class Word:
    text: str
    concepts: frozenset[str] = frozenset()
    number: float | None = None
    period: str | None = None  # as "7d" for weekly, or "yesterday"
    names: Named = field(default_factory=dict)

    @property
    def is_known(self) -> bool:
        return bool(self.concepts or self.names or self.period) or self.number is not None

    def means(self, *concepts: str) -> bool:
        return not self.concepts.isdisjoint(concepts)


NOTHING = Word("")
PAUSE_WORD = Word(PAUSE, frozenset(["pause"]))


def words_in(tokens: Sequence[str], vocabulary: Vocabulary, names: Names) -> list[Word]:
    words: list[Word] = []
    rest = tuple(vocabulary.variants.get(token, token) for token in tokens)
    while rest:
        length, found = _next_words(rest, vocabulary, names)
        words += found
        rest = rest[length:]
    return _with_ranges_joined(_with_pairs_joined(_with_jobs_named(words)))


def with_typos_mended(words: Sequence[Word], vocabulary: Vocabulary, names: Names) -> list[Word]:
    mended = list(words)
    unknown = [place for place, word in enumerate(words) if not word.is_known]
    for place in unknown[:_MOST_TYPOS_MENDED]:
        text = words[place].text
        if named := names.with_a_typo(text) or names.with_a_typo(re.sub(r"('|(?<=\d))s$", "", text)):
            mended[place] = Word(text, names=named)
        elif text.isalpha() and (corrected := vocabulary.corrected(text)):
            mended[place] = _from_vocabulary((corrected,), vocabulary, {})
    return mended


def _next_words(tokens: Phrase, vocabulary: Vocabulary, names: Names) -> tuple[int, list[Word]]:
    """How many tokens the longest known phrase at the start takes, and its words."""
    for length in range(min(LONGEST_PHRASE, len(tokens)), 1, -1):
        phrase = tokens[:length]
        if vocabulary.knows(phrase):
            return length, [_from_vocabulary(phrase, vocabulary, {})]
        if length <= 3 and (named := _name_with_spaces(phrase, tokens[length:], vocabulary, names)):
            return length, [Word(" ".join(phrase), names=named)]
    return 1, _known_words(tokens[0], vocabulary, names) or [Word(tokens[0])]


def _name_with_spaces(phrase: Phrase, following: Phrase, vocabulary: Vocabulary, names: Names) -> Named:
    """As "wrk 3". But in "gpu 4 hours", the number belongs to its unit."""
    next_words = _known_words(following[0], vocabulary, names) if following and phrase[-1].isdecimal() else []
    has_a_unit = bool(next_words) and next_words[0].means(*UNITS)
    if has_a_unit or phrase[0].isdecimal() or len(phrase[0]) == 1 or not "".join(phrase).isascii():
        return {}
    if any(re.search(r"[\[*/]", token) for token in phrase):  # a pattern or a team would swallow the words beside it
        return {}
    return names.respelled(" ".join(phrase))


def _known_words(token: str, vocabulary: Vocabulary, names: Names) -> list[Word]:
    """The words in a token, or none unless every part of it is known."""
    if option := _OPTION.fullmatch(token):
        return [Word(token, names={_SLOTS_OF_OPTIONS.get(option[1], option[1]): option[2]})]
    if DATE.fullmatch(token):
        return [Word("2000-01", period=token)]
    if _CLOCK.fullmatch(token):
        return [Word(token, names={"time": token})]
    if MIG_PROFILE.fullmatch(token):
        return [Word(token, names={"kind": token})]
    named = names.exactly(token.removeprefix("#"))
    if _NUMBER.fullmatch(token.removeprefix("#")):
        return [Word(token, number=float(token.removeprefix("#")), names=named)]
    if vocabulary.knows((token,)):
        return [_from_vocabulary((token,), vocabulary, named)]
    if named := named or names.respelled(token):
        return [Word(token, names=named)]
    if _TIME_OF_DAY.fullmatch(token):
        return [Word("9am", frozenset(["later"]))]
    if _ABOUT_THE_WORK.fullmatch(token):
        return [Word("70b", frozenset(["filler"]))]
    if stem := vocabulary.stem_of(token):
        return [_from_vocabulary((stem,), vocabulary, {})]
    return _compound(token, vocabulary, names)


def _compound(token: str, vocabulary: Vocabulary, names: Names) -> list[Word]:
    if len(token) > 60 or _ALL_ONE_WORD.fullmatch(token):
        return []
    split = next(filter(None, (pattern.fullmatch(token) for pattern in _COMPOUNDS)), None)
    parts = [_known_words(part, vocabulary, names) for part in split.groups()] if split else []
    return [word for part in parts for word in part] if all(parts) else []


def _from_vocabulary(phrase: Phrase, vocabulary: Vocabulary, named: Named) -> Word:
    concepts = vocabulary.concepts.get(phrase, frozenset())
    return Word(" ".join(phrase), concepts, vocabulary.numbers.get(phrase), vocabulary.periods.get(phrase), named)


def _with_jobs_named(words: Sequence[Word]) -> list[Word]:
    """A job may be called by a word that we know, as in "why did oom fail"."""
    named = list(words)
    for place, (word, following) in enumerate(pairwise(words)):
        if (
            "job" in word.names
            and word.concepts
            and word.concepts <= {"filler", "failed"}
            and following.means("failed")
        ):
            named[place] = Word(word.text, names=word.names)
    return named


def _with_pairs_joined(words: Sequence[Word]) -> list[Word]:
    joined: list[Word] = []
    for word, after in pairwise([*words, NOTHING]):
        if joined and (both := _as_one(joined[-1], word, after)):
            joined[-1] = both
        else:
            joined.append(word)
    return joined


def _as_one(first: Word, second: Word, after: Word) -> Word | None:
    """As "thirty two", 三十二, "CUDA 12.4", "QOS high" and "November 2026"."""
    are_spelled_out = _is_spelled_out(first) and _is_spelled_out(second)
    if are_spelled_out and (number := _joined(first.number or 0, second.number or 0)):
        return Word(f"{first.text} {second.text}", number=number)
    is_a_count = second.text.isdecimal() and (after.means(*LENGTHS, "gb", "times") or "model" in after.names)
    if first.means("cuda") and _CUDA_VERSION.fullmatch(second.text) and not is_a_count:
        return Word(first.text, names={"cuda": second.text})
    if first.text in _OPTIONS_IN_WORDS and second.text in _RANKS:
        return Word(first.text, names={_OPTIONS_IN_WORDS[first.text]: second.text})
    if second.means("year", "skipped") and _month_in_a_year(first, after):  # 2026年11月, "noviembre de 2026"
        return first
    return _month_in_a_year(first, second)


def _month_in_a_year(one: Word, other: Word) -> Word | None:
    for month, year in ((one, other), (other, one)):
        if month.period and is_a_month(month.period) and _YEAR.fullmatch(year.text):
            return replace(month, period=in_year(month.period, int(year.text)))
    return None


def _with_ranges_joined(words: Sequence[Word]) -> list[Word]:
    """Make gpu[01-04] of "gpu01 through gpu04". But "move it from gpu01 to gpu04" is no range."""
    if any(word.means("kill") for word in words) and any(word.text == "from" for word in words):
        return list(words)
    joined: list[Word] = []
    for word in words:
        joined.append(word)
        if len(joined) < 3 or not joined[-2].means("through"):
            continue
        if ends := _ENDS_OF_A_RANGE.fullmatch(f"{joined[-3].names.get('node')} {word.names.get('node')}"):
            stem, first, last = ends.groups()
            if int(first) < int(last):
                nodes = f"{stem}[{first}-{last}]"
                joined[-3:] = [Word(nodes, names={"node": nodes})]
    return joined


def _is_spelled_out(word: Word) -> bool:
    return word.number is not None and not word.text[-1].isdecimal()


def _joined(first: float, second: float) -> float | None:
    if second == 0.5:
        return first + second
    if second in (10, 100) and 1 <= first < 10:
        return first * second
    return first + second if first % 10 == 0 and 1 <= second < first else None
