"""For a command with a name that nothing has: the same with each of the nearest names."""

from bot.languages import ENGLISH
from bot.questions.context import Context
from bot.questions.parsing.own_words.names import Names
from bot.questions.parsing.own_words.vocabulary import vocabulary_of
from bot.questions.query import Query

_MOST_WORDS_TRIED = 3


def near_misses(query: Query, context: Context) -> list[Query]:
    names = Names(context.clusters, context.asked_clusters)
    for typed in (*query.words[:_MOST_WORDS_TRIED], *dict(query.options).values(), query.cluster or ""):
        word = typed.lower()
        is_a_name = len(word) > 2 and not word[0].isdecimal() and not vocabulary_of(ENGLISH).knows((word,))
        if is_a_name and not names.exactly(word) and (near := names.near(word)):
            return [_with_name(query, typed, name) for name in near]
    return []


def _with_name(query: Query, old: str, new: str) -> Query:
    return query.but(
        words=tuple(new if word == old else word for word in query.words),
        options=tuple((name, new if value == old else value) for name, value in query.options),
        cluster=new if query.cluster == old else query.cluster,
    )
