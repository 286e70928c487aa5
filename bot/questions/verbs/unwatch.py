"""Remove one of one's watches, or all of them."""

from collections.abc import Sequence
from dataclasses import dataclass

from bot.errors import InputError
from bot.languages import mark, tr
from bot.model.node_names import short_host
from bot.model.records import Watch
from bot.questions.changes import RemoveWatch, StateChange
from bot.questions.context import Context
from bot.questions.parsing.canonical import plainly
from bot.questions.parsing.grammar import parse
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.questions.verbs.watch import means_the_same, own_watches, query_of, watches_table
from bot.wording.document import Document


@dataclass(frozen=True)
class Unwatched(Result):
    removed: list[Watch]
    kept: list[Watch]

    def changes(self) -> Sequence[StateChange]:
        return [RemoveWatch(watch) for watch in self.removed]

    def document(self, context: Context) -> Document:
        if self.removed:
            subjects = ", ".join(query_of(watch).subject for watch in self.removed)
            return Document(tr("I've stopped watching {subjects}.", subjects=subjects))
        if self.kept:
            return Document(
                tr("None of your watches goes by that. These are yours:"), [watches_table(self.kept, context.now)]
            )
        return Document(tr("You have no watches."))


def answer(query: Query, context: Context) -> Unwatched:
    typed = " ".join(query.words).lower()
    own = own_watches(context)
    removed = [watch for watch in own if typed in ("", "all", watch.id) or _is_meant(watch, query)]
    return Unwatched(removed, kept=[watch for watch in own if watch not in removed])


def _is_meant(watch: Watch, query: Query) -> bool:
    if query.cluster and query.cluster.lower() != (watch.cluster or "").lower():
        return False
    if watch.awaits != "fit":
        typed = " ".join(query.words).lower().removeprefix("node ").removeprefix("job ")
        name = watch.name.lower()
        return typed in (name, name.rpartition("/")[2], short_host(name))
    try:
        described = parse(f"watch {query.subject}")
    except InputError:
        return False
    return means_the_same(query_of(watch), described.but(cluster=watch.cluster))


QUESTION = Question(
    verb="unwatch",
    answer=answer,
    takes="text",
    canonical=lambda query, context: plainly(query.but(words=()) if query.has_word("all") else query, context),
    examples={"unwatch": mark("stop your watches")},
    reads=(),
    kind="changes state",
)
