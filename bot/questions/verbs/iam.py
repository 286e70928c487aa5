"""Say whose jobs `me` shows. It grants no rights, and redirects nobody's messages."""

from msgspec.structs import replace

from bot.errors import InputError, did_you_mean
from bot.languages import mark, tr, tr_as
from bot.questions.changes import Save
from bot.questions.confirmation import Confirmation
from bot.questions.context import Context
from bot.questions.query import Query
from bot.questions.question import Question
from bot.wording.document import Action, Document, Line, Note, Typed, tr_spans

_NOBODY = "nobody"
_LONGEST_NAME = 100


def answer(query: Query, context: Context) -> Confirmation:
    if not query.words:
        return Confirmation(_document(context.preferences.user, context))
    typed = query.words[0]
    if len(typed) > _LONGEST_NAME:
        raise InputError(tr("A name has {number} characters at most.", number=_LONGEST_NAME))
    spellings = {name.lower(): name for cluster in context.clusters for name in cluster.names.users}
    user = None if query.has_word(_NOBODY) else spellings.get(typed.lower(), typed)
    return Confirmation(_document(user, context), [Save(replace(context.preferences, user=user))])


def _document(user: str | None, context: Context) -> Document:
    if user is None:
        how = Line(tr_spans("Say {command}, with your name on the clusters.", command=Typed("iam NAME")))
        return Document(tr("You have not said who you are."), [how])
    known = {name for cluster in context.clusters for name in cluster.names.users}
    unseen = tr("I have seen no user called {name}.", name=user) + did_you_mean(user, known)
    parts = [
        Line(unseen) if context.clusters and user not in known else None,
        Note(tr("This doesn't change who gets messages about jobs. An admin sets that.")),
    ]
    buttons = [Action(tr_as("button", "Me"), "me"), Action(tr("Forget it"), f"iam {_NOBODY}")]
    headline = tr_spans("{command} shows you the jobs of {user}.", command=Typed("me"), user=user)
    return Document(headline, parts, buttons)


QUESTION = Question(
    verb="iam",
    answer=answer,
    takes="words",
    most_words=1,
    examples={"iam otter": mark("tell me your user name on the cluster")},
    more_examples={f"iam {_NOBODY}": mark("forget that")},
    kind="changes state",
)
