"""The "Still need them" button on a message about idle GPUs."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from bot.errors import InputError
from bot.languages import tr
from bot.model.incidents import Incident
from bot.model.mutes import Mute, in_force
from bot.model.units import DAY, parse_duration
from bot.questions.changes import Snooze, StateChange
from bot.questions.context import Context
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.questions.verbs.mute import STILL_NEEDED
from bot.wording.amounts import duration
from bot.wording.document import Document, Moment, tr_spans


@dataclass(frozen=True)
class Snoozed(Result):
    incident: Incident
    mute: Mute

    def changes(self) -> Sequence[StateChange]:
        return [Snooze(self.mute, self.incident)]

    def document(self, context: Context) -> Document:
        name, until = self.mute.pattern, Moment(self.mute.until)
        said = tr_spans("Understood. I'll say nothing about {name} until {time}.", name=name, time=until)
        return Document(said, tone="yes")


def answer(query: Query, context: Context) -> Snoozed:
    incident = context.records.incidents.get(query.words[0]) if len(query.words) == 2 else None
    is_idle_now = incident is not None and incident.is_open and incident.condition.kind == "idle"
    if not incident or not is_idle_now or incident.cluster not in context.asked_clusters:
        raise InputError(tr("Those GPUs are no longer reported as idle."))
    seconds = parse_duration(query.words[1])
    if seconds > DAY:
        raise InputError(tr("A snooze lasts at most {duration}.", duration=duration(DAY)))
    earlier = in_force(context.records.mutes.values(), context.now).on(incident)
    snoozed_until = earlier.until if earlier and earlier.snooze else 0
    until = max(context.now + seconds, snoozed_until)  # a button never shortens one
    mute = Mute(incident.condition.subject, until, context.member, incident.cluster, STILL_NEEDED, snooze=True)
    private_until = (incident.confirmed or context.now) + context.config.idle.grace + DAY
    if until > private_until and not incident.message:  # or renewing it would keep the channel in the dark for ever
        mute = replace(mute, kinds=("idle",)).to_be_told()
    return Snoozed(incident, mute)


QUESTION = Question(
    verb="snooze",
    answer=answer,
    takes="words",
    most_words=2,
    reads=(),
    kind="changes state",
)
