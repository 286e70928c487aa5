"""What to paste so that a request starts where it fits."""

from dataclasses import replace

from bot.answers import free
from bot.answers.document import Answer, Code
from bot.answers.question import Question
from bot.answers.search import search
from bot.model import Request


def answer(question: Question) -> Answer:
    found = search(question, question.command.request or Request())
    if not found.fits:
        return replace(free.answer(question), plain=list)  # prose must not flow into kubectl or a shell
    best = found.fits[0]
    view, text = best.result.view, best.snippet
    return Answer(
        f"{view.snapshot.dialect.snippet_name} for {found.request}, as fits now on {best.offer.node.name}",
        [Code(text), *free.caveats(question, found._replace(fits=[best]))],
        data=lambda: {"cluster": view.name, "node": best.offer.node.name, "snippet": text},
        plain=text.splitlines,
    )
