"""Remove one of one's watches, or all of them."""

from bot.errors import InputError
from bot.languages import mark, tr
from bot.model.node_names import short_host
from bot.model.records import Watch
from bot.questions.changes import Remove
from bot.questions.confirmation import Confirmation
from bot.questions.context import Context
from bot.questions.parsing.canonical import plainly
from bot.questions.parsing.grammar import parse
from bot.questions.query import Query
from bot.questions.question import Question
from bot.questions.verbs.watch import means_the_same, own_watches, query_of, subject_of, watches_table
from bot.wording.document import Document


def answer(query: Query, context: Context) -> Confirmation:
    typed = " ".join(query.words).lower()
    own = own_watches(context)
    if not own:
        return Confirmation(Document(tr("You have no watches.")))
    meant = [watch for watch in own if typed in ("", "all", watch.id) or _is_meant(watch, query)]
    if not meant:
        headline = tr("You have no such watch. These are yours:")
        return Confirmation(Document(headline, [watches_table(own, context.now)]))
    subjects = ", ".join(map(subject_of, meant))
    headline = tr("I've stopped watching {subjects}.", subjects=subjects)
    return Confirmation(Document(headline), [Remove(watch) for watch in meant])


def _is_meant(watch: Watch, query: Query) -> bool:
    if query.cluster and query.cluster.lower() != (watch.cluster or "").lower():
        return False
    if watch.awaits != "fit":
        typed = " ".join(query.words).lower().removeprefix("node ").removeprefix("job ")
        names = [name.lower() for name in (watch.name, watch.job_label, watch.title) if name]
        without_team = [name.partition("/")[2] for name in names if "/" in name]
        return typed.removeprefix("#") in (*names, *without_team, short_host(names[0]))
    try:
        described = parse(f"watch {query.subject}")
    except InputError:
        return False
    return means_the_same(query_of(watch), described.but(cluster=watch.cluster))


def _canonical(query: Query, context: Context) -> Query:
    names_its_kind = len(query.words) > 1 and query.words[0].lower() in ("node", "job")
    words = query.words[1:] if names_its_kind else query.words
    return plainly(query.but(words=() if query.has_word("all") else words), context)


QUESTION = Question(
    verb="unwatch",
    answer=answer,
    takes="text",
    canonical=_canonical,
    examples={"unwatch": mark("stop your watches")},
    reads=(),
    kind="changes state",
)
