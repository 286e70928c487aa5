"""Which language someone wrote in."""

from bot import languages
from bot.questions.context import Context
from bot.questions.parsing.grammar import MAX_LENGTH, cleaned, question_named_in
from bot.questions.parsing.own_words.follow_up_words import follow_up_phrases
from bot.questions.parsing.own_words.names import Names
from bot.questions.parsing.own_words.vocabulary import tokens_in, vocabulary_of
from bot.questions.parsing.own_words.words import UNITS, Word, words_in

_MOST_READ = 80  # words
# People say these in English, whatever they speak.
_JARGON = (*UNITS, "job", "ns", "partition", "cluster", "user", "ram", "vram", "mig", "snippet", "rack", "nvlink")


def language_of(text: str, context: Context) -> str | None:
    """None where nothing shows it, as in "4 h100?" or a mistyped command."""
    names = Names(context.clusters, context.asked_clusters)
    tokens = tokens_in(cleaned(text[:MAX_LENGTH]))[:_MOST_READ]
    if question_named_in(text):
        tokens = tokens[1:]
    words = {code: words_in(tokens, vocabulary_of(code), names) for code in languages.available()}
    unknown = {code: sum(not _is_known(word, code) for word in its_words) for code, its_words in words.items()}
    # Every language knows the English words too.
    votes = {code: unknown[languages.ENGLISH] - count for code, count in unknown.items()}
    votes[languages.ENGLISH] = sum(map(_is_plain_english, words[languages.ENGLISH]))
    leaders = [code for code, count in votes.items() if count == max(votes.values()) > 0]
    return leaders[0] if len(leaders) == 1 else None


def _is_known(word: Word, code: str) -> bool:
    return word.is_known or any(word.text in phrase for phrase in follow_up_phrases(code))


def _is_plain_english(word: Word) -> bool:
    return len(word.text) > 2 and bool(word.concepts) and not word.names and not word.means(*_JARGON)


def negates(text: str) -> bool:
    """Whether it ends in a word such as "don't" or "stop", which turns round whatever follows."""
    tokens, no_names = tokens_in(cleaned(text))[-_MOST_READ:], Names([], [])
    readings = (words_in(tokens, vocabulary_of(code), no_names) for code in languages.available())
    return any(word.means("not", "stop") for words in readings for word in words[-3:])
