"""The one way of writing a query, so that two that mean the same read the same."""

from bot.model.hardware import WELL_KNOWN
from bot.questions.context import Context
from bot.questions.parsing.job_command import typed_request
from bot.questions.parsing.typed_names import find_model
from bot.questions.query import Query

_CASE_MATTERS = ("tolerate", "same", "mem")


def plainly(query: Query, context: Context) -> Query:
    """The query in lower case, with models in the singular and options in order."""
    return _in_lower_case(query.but(options=tuple(sorted(query.options))), context)


def as_a_request(query: Query, context: Context) -> Query:
    """The query with its job in the usual words, so that 4xH100 becomes 4 h100."""
    if query.job is None:
        return plainly(query, context)
    request = typed_request(query.job)
    words = (*request.words, "pack") if query.has_word("pack") else request.words
    return _in_lower_case(query.but(words=words, options=request.options), context)


def _in_lower_case(query: Query, context: Context) -> Query:
    return query.but(
        words=tuple(_singular_if_a_model(word.lower(), context) for word in query.words),
        options=tuple((name, value if name in _CASE_MATTERS else value.lower()) for name, value in query.options),
        cluster=query.cluster and query.cluster.lower(),
    )


def _singular_if_a_model(word: str, context: Context) -> str:
    singular = word.removesuffix("s").removesuffix("'")
    if singular == word or WELL_KNOWN.fullmatch(word):  # an L40S is not several L40
        return word
    return singular if find_model(context.clusters, word) == singular else word


def with_nodes_in_order(query: Query, context: Context) -> Query:
    query = plainly(query, context)
    names = set().union(*(cluster.names.typable_names["node"] for cluster in context.clusters))
    return query.but(words=tuple(sorted(set(query.words)))) if names.issuperset(query.words) else query
