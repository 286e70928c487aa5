"""Choose the language of one's private answers and direct messages."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from bot import languages
from bot.errors import InputError
from bot.languages import mark, tr
from bot.languages.catalog import catalog_of
from bot.model.records import Preferences
from bot.model.text import clip
from bot.questions.changes import SetPreferences, StateChange
from bot.questions.context import Context
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.wording.document import Action, Document, Note

_AS_IN_SLACK = "auto"


@dataclass(frozen=True)
class Language(Result):
    preferences: Preferences
    is_a_change: bool

    def changes(self) -> Sequence[StateChange]:
        return [SetPreferences(self.preferences)] if self.is_a_change else []

    def document(self, context: Context) -> Document:
        chosen = self.preferences.language
        buttons = [
            Action(catalog_of(code).name, f"language {code}") for code in languages.available() if code != chosen
        ]
        if chosen not in languages.available():
            return Document(tr("I answer you in the language of your Slack, where I can."), actions=buttons)
        with languages.speaking(chosen):
            note = None if chosen == languages.ENGLISH else Note(tr("These sentences are model-translated."))
            buttons.append(Action(tr("As in Slack"), f"language {_AS_IN_SLACK}"))
            headline = tr("I answer you in {language}.", language=catalog_of(chosen).name)
            return Document(headline, [note], buttons)


def answer(query: Query, context: Context) -> Language:
    if not query.words:
        return Language(context.preferences, is_a_change=False)
    code = languages.nearest(query.words[0])
    if code is None and not query.has_word(_AS_IN_SLACK):
        raise unknown_language(query.words[0])
    return Language(replace(context.preferences, language=code), is_a_change=True)


def unknown_language(typed: str) -> InputError:
    codes = languages.available()
    message = tr("I don't speak “{name}”. Try {choices}.", name=clip(typed, 40), choices=", ".join(codes))
    return InputError(message, commands=[f"language {code}" for code in codes])


def _canonical(query: Query, context: Context) -> Query:
    return query.but(words=tuple(languages.nearest(word) or word.lower() for word in query.words))


QUESTION = Question(
    verb="language",
    answer=answer,
    takes="words",
    most_words=1,
    canonical=_canonical,
    examples={"language es": mark("the language of your own answers")},
    more_examples={f"language {_AS_IN_SLACK}": mark("follow Slack's own setting again")},
    reads=(),
    kind="changes state",
)
