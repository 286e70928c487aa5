"""One grammar for slash text, mentions, buttons and argv."""

import html
import re
import unicodedata

from bot.errors import InputError, did_you_mean
from bot.languages import figure, tr
from bot.model.text import clip, printable
from bot.model.units import words_in_duration
from bot.questions.parsing.job_words import whole_number
from bot.questions.query import DETAILS, Query
from bot.questions.question import Question
from bot.questions.registry import questions

MAX_LENGTH = 1000

_OPTION_SYNONYMS = {"cpus": "cpu", "memory": "mem", "namespace": "ns", "account": "ns", "team": "ns"}
# With the lookalikes that our own answers use in Slack, so that they can be pasted back.
_TYPOGRAPHY = str.maketrans({"–": "-", "‐": "-", "‑": "-", "−": "-", "—": "--", "×": "x", "’": "'", "∗": "*", "ˍ": "_"})
_QUOTES = str.maketrans("", "", '`"“”„‘\u200b\u2060\ufeff')
_UNITS_AFTER = {"mem": re.compile(r"(?i)[kmgt](i?b|i)?"), "cpu": re.compile(r"(?i)m")}
_COMMON_OPTIONS = ("cluster", "page")
_REPEATABLE_OPTIONS = ("tolerate", "exclude")


def parse(text: str) -> Query:
    if len(text) > MAX_LENGTH:
        raise InputError(tr("That question is too long: the limit is {number} characters.", number=figure(MAX_LENGTH)))
    text = cleaned(text)
    tokens = []
    common: list[tuple[str, str]] = []
    for token in _tokens(text.rstrip("?!. ")):
        name, equals, value = token.partition("=")
        if equals and name.lower() in _COMMON_OPTIONS:
            common.append((name.lower(), value))
        else:
            tokens.append(token)

    in_detail = DETAILS in tokens
    question, rest = _question_and_rest([token for token in tokens if token != DETAILS])
    words, options = _words_and_options(question, rest)
    if question.takes_patterns and words and (pattern := _pattern_at_the_end(text, words[-1])):
        words = (*words[:-1], pattern)
    _refuse_contradictions([*common, *options])
    cluster = dict(common).get("cluster") or None
    page = whole_number(dict(common).get("page", "1"), "page")
    query = question.read_words(Query(question.verb, words, options, cluster, page, in_detail))
    most_words = {"nothing": 0, "a node": 1}.get(question.takes, question.most_words)
    if most_words is not None and len(query.words) > most_words:
        extra = clip(query.words[most_words], 40)
        unknown = tr("I don't know what “{word}” means after {command}.", word=extra, command=question.verb)
        raise InputError(unknown + _try_help())
    return query


def _try_help() -> str:
    return " " + tr("Try {command}.", command="help")


def question_named_in(text: str) -> str | None:
    """The verb of the question that the text's first word names, if any."""
    first = "".join(cleaned(text).lower().split()[:1]).rstrip("?!.")
    return next((it.verb for it in questions().values() if first == it.verb or first in it.synonyms), None)


def before_slack(text: str) -> str:
    """The text as it was typed, without the links and escapes that Slack adds."""
    text = re.sub(r"<(?:https?://|mailto:|tel:)[^|>]*\|([^>]*)>", r"\1", text)
    text = re.sub(r"<((?:https?://|mailto:)[^|>]*)>", r"\1", text)
    return re.sub(r"&(?:amp|lt|gt);", lambda entity: html.unescape(entity[0]), text)


def cleaned(text: str) -> str:
    text = re.sub(r"<(?:https?://|mailto:)([^|>]*?)/?>", r"\1", text)  # a host name that Slack took for an address
    text = before_slack(text)
    # Raised digits and fractions stay as they are, or 4² would become 42.
    pieces = [it if unicodedata.category(it) == "No" else unicodedata.normalize("NFKC", it) for it in printable(text)]
    text = unicodedata.normalize("NFC", "".join(pieces)).translate(_TYPOGRAPHY).translate(_QUOTES)
    return re.sub(r"\s*=\s*", "=", text).strip()


def _tokens(text: str) -> list[str]:
    unquoted = [re.sub(r"(?<==)'|^'+|[',]+$", "", token) for token in text.split()]
    return [token for token in unquoted if token]


def _pattern_at_the_end(text: str, last_word: str) -> str | None:
    """A final ? may be a wildcard. Finding the nodes settles whether it is."""
    marks = len(text) - len(text.rstrip("?"))
    pattern = last_word + "?" * marks
    return pattern if marks and text.endswith(pattern) and last_word.lower() not in ("all", "summary") else None


def _refuse_contradictions(options: list[tuple[str, str]]) -> None:
    last_values = dict(options)
    for name, value in options:
        if value != last_values[name] and name not in _REPEATABLE_OPTIONS:
            first, last = clip(value, 40), clip(last_values[name], 40)
            twice = tr("{option}= is given twice, as {first} and {last}. Which?", option=name, first=first, last=last)
            raise InputError(twice)


def _question_and_rest(tokens: list[str]) -> tuple[Question, list[str]]:
    if not tokens:
        return questions()["overview"], []
    first = tokens[0].lower()
    if first in ("-h", "--help"):
        return questions()["help"], []
    if verb := question_named_in(first):
        return questions()[verb], tokens[1:]
    if re.match(r"\d+(x|$)", first):  # as in "4 h100"
        return questions()["free"], tokens
    hint = did_you_mean(first, questions()) or _try_help()
    raise InputError(tr("I don't know “{word}”.", word=clip(tokens[0], 40)) + hint)


def _words_and_options(question: Question, tokens: list[str]) -> tuple[tuple[str, ...], tuple[tuple[str, str], ...]]:
    words = []
    options = []
    rest = list(tokens)
    while rest:
        token = rest.pop(0)
        if token.lower() == "for" and "for" in question.options and words_in_duration(rest):
            token = f"for={rest.pop(0)}"
        typed_name, equals, value = token.partition("=")
        if not equals or question.free_text:
            words.append(token)
            continue
        name = typed_name.lower().lstrip("-")
        name = _OPTION_SYNONYMS.get(name, name)
        if name not in question.options:
            hint = did_you_mean(f"{name}=", [f"{option}=" for option in (*question.options, "cluster")])
            raise InputError(tr("{command} takes no “{option}=”.", command=question.verb, option=clip(name, 40)) + hint)
        if not value:
            raise InputError(tr("{option}= needs a value.", option=name))
        unit_words = _words_of_its_unit(name, value, rest)
        options.append((name, "".join([value, *rest[:unit_words]])))
        del rest[:unit_words]
        if name == "cpu" and rest and rest[0].lower() in ("cpu", "cpus"):
            del rest[0]
    return tuple(words), tuple(options)


def _words_of_its_unit(option: str, value: str, following: list[str]) -> int:
    """How many of the following words belong to the value, as in mem=64 GB and time=1 d 23 h."""
    if option in ("time", "for"):
        return max(0, words_in_duration([value, *following]) - 1)
    has_no_unit_yet = value[-1].isdecimal()
    if option in _UNITS_AFTER and has_no_unit_yet and following and _UNITS_AFTER[option].fullmatch(following[0]):
        return 1
    return 0
