"""One grammar for slash text, mentions, buttons and argv."""

import html
import re
import unicodedata

from bot.errors import InputError, did_you_mean
from bot.model.text import clip, printable
from bot.questions.job_words import whole_number
from bot.questions.query import Query
from bot.questions.question import Question
from bot.questions.registry import questions

MAX_LENGTH = 1000

_OPTION_SYNONYMS = {"cpus": "cpu", "memory": "mem", "namespace": "ns", "account": "ns", "team": "ns"}
_TYPOGRAPHY = str.maketrans({"–": "-", "‐": "-", "‑": "-", "−": "-", "—": "--", "×": "x", "’": "'"})
_QUOTES = str.maketrans("", "", '`"“”„‘\u200b\ufeff')


def parse(text: str) -> Query:
    if len(text) > MAX_LENGTH:
        raise InputError(f"That question is too long: the limit is {MAX_LENGTH:,} characters.")
    tokens = []
    common = {}  # the options that every question takes
    for token in _tokens(text):
        name, equals, value = token.partition("=")
        if equals and name.lower() in ("cluster", "page"):
            common[name.lower()] = value
        else:
            tokens.append(token)

    question, rest = _question_and_rest(tokens)
    words, options = _words_and_options(question, rest)
    page = whole_number(common.get("page", "1"), "page")
    query = question.read_words(Query(question.verb, words, options, common.get("cluster") or None, page))
    if question.most_words is not None and len(query.words) > question.most_words:
        extra = clip(query.words[question.most_words], 40)
        raise InputError(f"I don't know what “{extra}” means after {question.verb}. Try help.")
    return query


def _tokens(text: str) -> list[str]:
    text = re.sub(r"<(?:https?://|mailto:|tel:)([^|>]*)\|([^>]*)>", r"\2", text)  # Slack's automatic links
    text = re.sub(r"<(?:https?://|mailto:)([^|>]*?)/?>", r"\1", text)
    text = re.sub(r"&(?:amp|lt|gt);", lambda entity: html.unescape(entity[0]), text)
    text = unicodedata.normalize("NFKC", printable(text)).translate(_TYPOGRAPHY).translate(_QUOTES)
    text = re.sub(r"\s*=\s*", "=", text)
    text = text.strip().rstrip("?!. ")
    unquoted = [re.sub(r"(?<==)'|^'+|[',]+$", "", token) for token in text.split()]
    return [token for token in unquoted if token]


def _question_and_rest(tokens: list[str]) -> tuple[Question, list[str]]:
    if not tokens:
        return questions()["overview"], []
    first = tokens[0].lower()
    if first in ("-h", "--help"):
        return questions()["help"], []
    for question in questions().values():
        if first == question.verb or first in question.synonyms:
            return question, tokens[1:]
    if re.match(r"\d+(x|$)", first):  # as in "4 h100"
        return questions()["free"], tokens
    raise InputError(f"I don't know “{clip(tokens[0], 40)}”.{did_you_mean(first, questions()) or ' Try help.'}")


def _words_and_options(question: Question, tokens: list[str]) -> tuple[tuple[str, ...], tuple[tuple[str, str], ...]]:
    words = []
    options = []
    for token in tokens:
        typed_name, equals, value = token.partition("=")
        if not equals or question.free_text:
            words.append(token)
            continue
        name = typed_name.lower().lstrip("-")
        name = _OPTION_SYNONYMS.get(name, name)
        if name not in question.options:
            hint = did_you_mean(f"{name}=", [f"{option}=" for option in (*question.options, "cluster")])
            raise InputError(f"{question.verb} takes no “{clip(name, 40)}=”.{hint}")
        if not value:
            raise InputError(f"{name}= needs a value.")
        options.append((name, value))
    return tuple(words), tuple(options)
