"""Say whose jobs `me` shows. It grants no rights, and redirects nobody's messages."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from bot.errors import InputError, did_you_mean
from bot.languages import mark, tr, tr_as
from bot.model.records import Preferences
from bot.questions.changes import SetPreferences, StateChange
from bot.questions.context import Context
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.wording.document import Action, Document, Line, Note, Typed, tr_spans

_NOBODY = "nobody"
_LONGEST_NAME = 100


@dataclass(frozen=True)
class Identified(Result):
    preferences: Preferences
    is_a_change: bool

    def changes(self) -> Sequence[StateChange]:
        return [SetPreferences(self.preferences)] if self.is_a_change else []

    def document(self, context: Context) -> Document:
        user, me = self.preferences.user, Typed("me")
        if user is None:
            how = Line(tr_spans("Say {command}, with your name on the clusters.", command=Typed("iam NAME")))
            return Document(tr("You have not said who you are."), [how])
        known = {name for cluster in context.clusters for name in cluster.names.users}
        unseen = tr("I have seen no user called {name}.", name=user) + did_you_mean(user, known)
        parts = [
            Line(unseen) if context.clusters and user not in known else None,
            Note(tr("That changes only what you see. Messages about jobs still go by my config.")),
        ]
        buttons = [Action(tr_as("button", "Me"), "me"), Action(tr("Forget it"), f"iam {_NOBODY}")]
        return Document(tr_spans("{command} shows you the jobs of {user}.", command=me, user=user), parts, buttons)


def answer(query: Query, context: Context) -> Identified:
    preferences = context.preferences
    if not query.words:
        return Identified(preferences, is_a_change=False)
    typed = query.words[0]
    if len(typed) > _LONGEST_NAME:
        raise InputError(tr("A name has {number} characters at most.", number=_LONGEST_NAME))
    spellings = {name.lower(): name for cluster in context.clusters for name in cluster.names.users}
    user = None if query.has_word(_NOBODY) else spellings.get(typed.lower(), typed)
    return Identified(replace(preferences, user=user), is_a_change=True)


QUESTION = Question(
    verb="iam",
    answer=answer,
    takes="words",
    most_words=1,
    examples={"iam otter": mark("say whose jobs me shows")},
    more_examples={f"iam {_NOBODY}": mark("forget that")},
    kind="changes state",
)
