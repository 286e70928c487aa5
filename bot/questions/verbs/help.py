"""The questions, by example."""

from dataclasses import dataclass
from typing import get_args

from bot.questions.context import Context
from bot.questions.query import Query
from bot.questions.question import Question, Result, Section
from bot.questions.registry import questions
from bot.wording.document import Action, Document, Heading, Line, Note, Part, Typed


@dataclass(frozen=True)
class Help(Result):
    questions: list[Question]

    def document(self, context: Context) -> Document:
        parts: list[Part] = []
        for section in get_args(Section):
            examples = [example for it in self.questions if it.section == section for example in it.examples.items()]
            if examples:
                parts.append(Heading(section))
                parts += [Line([Typed(words), f"  {meaning}"]) for words, meaning in examples]
        parts.append(Note("Every question takes cluster=NAME. I only read: I never drain, cancel or book."))
        return Document(
            "I tell you which GPUs are free, who holds the rest, and why a job waits.",
            parts,
            [Action("Overview", "overview"), Action("Free", "free"), Action("Me", "me")],
        )


def answer(query: Query, context: Context) -> Help:
    in_slack = context.asker.member is not None
    return Help([question for question in questions().values() if in_slack or not question.slack_only])


QUESTION = Question(verb="help", answer=answer, most_words=None, free_text=True, topics=())
