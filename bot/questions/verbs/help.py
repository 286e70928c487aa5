"""The questions, by example."""

from dataclasses import dataclass

from bot.languages import mark, tr, tr_as
from bot.questions.context import Context
from bot.questions.query import Query
from bot.questions.question import Question, Result, Section
from bot.questions.registry import questions
from bot.wording.document import Action, Document, Heading, Line, Note, Part, Typed

_TITLES: dict[Section, str] = {
    "find": mark("Find GPUs"),
    "holders": mark("See who has them"),
    "waits": mark("Understand a wait"),
    "notices": mark("Be told, or not"),
}


@dataclass(frozen=True)
class Help(Result):
    questions: list[Question]

    def document(self, context: Context) -> Document:
        parts: list[Part] = []
        for section, title in _TITLES.items():
            examples = [example for it in self.questions if it.section == section for example in it.examples.items()]
            if examples:
                parts.append(Heading(tr(title)))
                parts += [Line([Typed(words), "  " + tr(meaning)]) for words, meaning in examples]
        parts.append(Note(tr("Every question takes cluster=NAME. I only read: I never drain, cancel or book.")))
        buttons = [
            Action(tr("Overview"), "overview"),
            Action(tr_as("button", "Free"), "free"),
            Action(tr_as("button", "Me"), "me"),
        ]
        return Document(tr("I tell you which GPUs are free, who holds the rest, and why a job waits."), parts, buttons)


def answer(query: Query, context: Context) -> Help:
    in_slack = context.asker.member is not None
    return Help([question for question in questions().values() if in_slack or not question.slack_only])


QUESTION = Question(verb="help", answer=answer, most_words=None, free_text=True, topics=())
