"""One page for one person: the overview, their own part, open incidents and their watches."""

from bot.answers import me, overview, watch
from bot.answers.document import Action, Answer, Buttons, Heading, Line, Part, Table
from bot.answers.question import Question
from bot.store import Incident
from bot.wording import duration


def answer(question: Question) -> Answer:
    store, member = question.chat_store()
    incidents = [i for i in store.incidents.all() if i.is_open and i.cluster in question.clusters]
    watches = watch.active(store, member)

    def cells(incident: Incident) -> list[str]:
        condition = incident.condition
        age = duration(question.now - incident.first_seen)
        return [condition.subject, condition.state, age, condition.reason]

    parts: list[Part] = []
    headline = Answer("I can't read any cluster just now.", tone="warning")
    if question.views:
        headline, mine = overview.answer(question), me.answer(question)
        parts += [*headline.body, Buttons(headline.actions), Heading("Yours"), Line(mine.headline), *mine.body]
    parts += [Heading("Open incidents"), Table(incidents, cells) if incidents else Line("None.")]
    parts += [Heading("Your watches"), watch.table(question, watches) if watches else Line("None.")]
    switch = "on" if member in store.opt_outs else "off"
    actions = [Action(f"Turn direct messages {switch}", f"dms {switch}"), Action("Help", "help")]
    return Answer(headline.headline, parts, actions, headline.tone)
