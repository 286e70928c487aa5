"""The result of a question that may change the bot's state."""

from collections.abc import Sequence
from dataclasses import dataclass

from bot.questions.changes import StateChange
from bot.questions.context import Context
from bot.questions.question import Result
from bot.wording.document import Document


@dataclass(frozen=True)
class Confirmation(Result):
    """Such a question works only in Slack and is never shared or cached, so its result can be in words at once."""

    said: Document  # shown only once the changes are made
    to_make: Sequence[StateChange] = ()

    def document(self, context: Context) -> Document:
        return self.said

    def changes(self) -> Sequence[StateChange]:
        return self.to_make
