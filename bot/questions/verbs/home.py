"""One page for one person: the overview, their own part, open incidents and their watches."""

from dataclasses import dataclass

from bot.languages import tr
from bot.model.incidents import Incident
from bot.model.records import Watch
from bot.questions.context import Context
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.questions.verbs import me, overview
from bot.questions.verbs.watch import own_watches, watches_table
from bot.wording.amounts import age
from bot.wording.document import Action, Buttons, Document, Heading, Line, Part, Table
from bot.wording.incidents import evidence_text, state_text


@dataclass(frozen=True)
class Home(Result):
    overview: Result | None  # like `own`, None when no cluster can be read
    own: Result | None
    incidents: list[Incident]
    watches: list[Watch]
    direct_messages_on: bool

    def document(self, context: Context) -> Document:
        def cells(incident: Incident) -> list[str]:
            condition = incident.condition
            lasted = age(incident.began, context.now)
            subject = (
                f"{condition.subject} ({incident.cluster})" if len(context.asked_clusters) > 1 else condition.subject
            )
            return [subject, state_text(condition), lasted, evidence_text(condition)]

        lead = Document(tr("I can't read any cluster just now."), tone="warning")
        parts: list[Part] = []
        if self.overview and self.own:
            lead = self.overview.document(context)
            own = self.own.document(context)
            parts += [*lead.body, Buttons(lead.actions), Heading(tr("Yours")), Line(own.headline), *own.body]
        parts.append(Heading(tr("Open incidents")))
        parts.append(Table(self.incidents, cells) if self.incidents else Line(tr("None.")))
        parts.append(Heading(tr("Your watches")))
        parts.append(watches_table(self.watches, context.now) if self.watches else Line(tr("None.")))
        return Document(lead.headline, parts, [self._switch(), Action(tr("Help"), "help")], lead.tone)

    def _switch(self) -> Action:
        if self.direct_messages_on:
            return Action(tr("Turn direct messages off"), "dms off")
        return Action(tr("Turn direct messages on"), "dms on")


def answer(query: Query, context: Context) -> Home:
    return Home(
        overview=overview.answer(query, context) if context.clusters else None,
        own=me.answer(query, context) if context.clusters else None,
        incidents=[incident for incident in context.incidents if incident.confirmed and not incident.ended],
        watches=own_watches(context),
        direct_messages_on=context.preferences.wants_messages,
    )


QUESTION = Question(verb="home", answer=answer, reads=("counts", "telemetry"), kind="slack only")
