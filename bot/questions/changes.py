"""The one way in which a question changes the bot's state, and the rights that each change needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bot.config import Config
from bot.errors import InputError, StateError
from bot.languages import figure, tr
from bot.model.incidents import Incident
from bot.model.mutes import Mute
from bot.model.records import Preferences, Watch
from bot.model.units import DAY
from bot.questions.asker import Asker
from bot.store import Store, Write
from bot.wording.amounts import duration

# Where the config names no admins, anyone may mute, and so nobody may mute much.
_LONGEST_WITHOUT_ADMINS = DAY
_MOST_NAMES_WITHOUT_ADMINS = 5  # for each member, over all their mutes


@dataclass(frozen=True)
class AddMute:
    mute: Mute


@dataclass(frozen=True)
class RemoveMute:
    mute: Mute
    rest: Mute | None = None  # what goes on, where only some of its names are unmuted


@dataclass(frozen=True)
class Snooze:
    """An owner's mute on their own idle GPUs."""

    mute: Mute
    incident: Incident


@dataclass(frozen=True)
class AddWatch:
    watch: Watch


@dataclass(frozen=True)
class RemoveWatch:
    watch: Watch


@dataclass(frozen=True)
class SetPreferences:
    """The asker's own."""

    preferences: Preferences


StateChange = AddMute | RemoveMute | Snooze | AddWatch | RemoveWatch | SetPreferences


async def make_changes(changes: Sequence[StateChange], asker: Asker, config: Config, store: Store, now: float) -> None:
    """All of them, or none."""
    assert asker.member, "only a question that is `slack_only` may change anything"
    for change in changes:
        if refusal := _refusal(change, asker, config):
            raise InputError(refusal)
    added = [change.mute for change in changes if isinstance(change, AddMute)]
    is_limited = bool(added) and not config.notices.admins
    if is_limited and (refusal := _over_the_limit(added, asker, store, now)):
        # Translators: admins is a key of the config.
        raise InputError(refusal + " " + tr("For more, my config must name `admins`."))
    try:
        await store.save(*_writes(changes, asker.member, store))
    except StateError as error:
        message = tr("Nothing has changed, because I can't save my state: {reason}.", reason=error)
        raise InputError(message) from None


def _refusal(change: StateChange, asker: Asker, config: Config) -> str | None:
    admins = config.notices.admins
    match change:
        case AddMute() | RemoveMute() | Snooze() if change.mute.cluster not in asker.clusters:
            return tr("No cluster is open to you here.")
        case AddMute() | RemoveMute() if admins and asker.member not in admins:
            return tr("Only the admins named in my config can mute and unmute.")
        case Snooze(_, incident) if not _owns(asker, incident, config):
            # Translators: of idle GPUs.
            return tr("Only their owner can say that they are still needed.")
        case AddWatch(watch) | RemoveWatch(watch) if watch.member != asker.member:
            return tr("That watch is someone else's.")
    return None


def _over_the_limit(added: Sequence[Mute], asker: Asker, store: Store, now: float) -> str | None:
    if any(mute.until > now + _LONGEST_WITHOUT_ADMINS for mute in added):
        return tr("A mute lasts at most {duration}.", duration=duration(_LONGEST_WITHOUT_ADMINS))
    own = [mute for mute in store.mutes.values() if mute.by == asker.member and mute.until > now and not mute.snooze]
    names = {(mute.cluster, name.lower()) for mute in (*own, *added) for name in mute.exact_names}
    if len(names) <= _MOST_NAMES_WITHOUT_ADMINS:
        return None
    return tr(
        "You may have at most {most} nodes muted at a time, and that would make {number}.",
        most=_MOST_NAMES_WITHOUT_ADMINS,
        number=figure(len(names)),
    )


def _owns(asker: Asker, incident: Incident, config: Config) -> bool:
    for workload in incident.condition.owners:
        asks_in_its_channel = asker.channel in config.team_contacts(workload.team)
        if workload.user in asker.users or workload.team in asker.teams or asks_in_its_channel:
            return True
    return False


def _writes(changes: Sequence[StateChange], member: str, store: Store) -> Iterator[Write]:
    for change in changes:
        match change:
            case AddMute(mute) | Snooze(mute):
                yield store.mutes.put(mute.key, mute)
            case RemoveMute(mute, rest):
                yield store.mutes.remove(mute.key)
                if rest:
                    yield store.mutes.put(rest.key, rest)
            case AddWatch(watch):
                yield store.watches.put(watch.id, watch)
            case RemoveWatch(watch):
                yield store.watches.remove(watch.id)
            case SetPreferences(preferences):
                yield store.preferences.put(member, preferences)
