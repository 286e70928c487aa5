"""One page for one person: the overview, their own part, open incidents and their watches."""

from bot.languages import tr, tr_as
from bot.model.incidents import Incident
from bot.questions.context import Context
from bot.questions.query import Query
from bot.questions.question import Prose, Question
from bot.questions.verbs import me, overview
from bot.questions.verbs.watch import own_watches, watches_table
from bot.wording.amounts import age
from bot.wording.document import Action, Buttons, Document, Heading, Line, Part, Table
from bot.wording.incidents import evidence_text, state_text


def answer(query: Query, context: Context) -> Prose:
    lead = Document(tr("I can't read any cluster just now."), tone="warning")
    parts: list[Part] = []
    if context.clusters:
        lead = overview.answer(query, context).document(context)
        own = me.answer(query, context).document(context)
        parts += [*lead.body, Buttons(lead.actions), Heading(tr("Yours")), Line(own.headline), *own.body]

    incidents = [incident for incident in context.incidents if incident.confirmed and not incident.ended]
    parts.append(Heading(tr("Open incidents")))
    columns = ["", tr("state"), tr_as("column", "for"), tr("why")]
    parts.append(Table(incidents, lambda it: _cells(context, it), columns) if incidents else Line(tr("None.")))
    watches = own_watches(context)
    parts.append(Heading(tr("Your watches")))
    parts.append(watches_table(watches, context.now) if watches else Line(tr("None.")))

    if context.preferences.wants_messages and context.preferences.unwanted:
        switch = Action(tr("Choose direct messages"), "dms")
    elif context.preferences.wants_messages:
        switch = Action(tr("Turn direct messages off"), "dms off")
    else:
        switch = Action(tr("Turn direct messages on"), "dms on")
    return Prose(Document(lead.headline, parts, [switch, Action(tr("Help"), "help")], lead.tone))


def _cells(context: Context, incident: Incident) -> list[str]:
    condition = incident.condition
    subject = f"{condition.subject} ({incident.cluster})" if len(context.asked_clusters) > 1 else condition.subject
    return [subject, state_text(condition), age(incident.began, context.now), evidence_text(condition)]


QUESTION = Question(verb="home", answer=answer, reads=("counts", "telemetry"), kind="slack only")
