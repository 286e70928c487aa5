"""The "Still need them" button on a message about idle GPUs."""

from msgspec.structs import replace

from bot.errors import InputError
from bot.languages import tr
from bot.model.mutes import Mute, in_force
from bot.model.units import DAY, parse_duration
from bot.questions.changes import Snooze
from bot.questions.confirmation import Confirmation
from bot.questions.context import Context
from bot.questions.query import Query
from bot.questions.question import Question
from bot.questions.verbs.mute import STILL_NEEDED
from bot.wording.amounts import duration
from bot.wording.document import Document, Moment, tr_spans


def answer(query: Query, context: Context) -> Confirmation:
    incident = context.records.incidents.get(query.words[0]) if len(query.words) == 2 else None
    if not incident or incident.cluster not in context.asked_clusters:
        raise InputError(tr("There is nothing to snooze. To silence a node, try {command}.", command="mute NODE 4h"))
    if not incident.is_open or incident.condition.kind != "idle":
        raise InputError(tr("Those GPUs are no longer reported as idle."))
    seconds = parse_duration(query.words[1])
    if not 0 < seconds <= DAY:
        raise InputError(tr("A snooze lasts at most {duration}.", duration=duration(DAY)))
    earlier = in_force(context.records.mutes.values(), context.now).on(incident)
    until = context.now + seconds
    if earlier and earlier.snooze and earlier.until >= until:  # a button never shortens one
        already = tr_spans(
            "Nothing has changed: I'm already quiet about {name} until {time}.",
            name=earlier.pattern,
            time=Moment(earlier.until),
        )
        return Confirmation(Document(already))
    mute = Mute(incident.condition.subject, until, context.member, incident.cluster, STILL_NEEDED, snooze=True)
    private_until = (incident.confirmed or context.now) + context.config.idle.grace + DAY
    if until > private_until and not incident.message:  # or renewing it would keep the channel in the dark for ever
        mute = replace(mute, kinds=("idle",)).to_be_told()
    said = tr_spans("Understood. I'll say nothing about {name} until {time}.", name=mute.pattern, time=Moment(until))
    return Confirmation(Document(said, tone="yes"), [Snooze(mute, incident)])


QUESTION = Question(
    verb="snooze",
    answer=answer,
    takes="words",
    most_words=2,
    reads=(),
    kind="changes state",
)
