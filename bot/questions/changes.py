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
class Save:
    record: Mute | Watch | Preferences  # preferences are always the asker's own


@dataclass(frozen=True)
class Remove:
    record: Mute | Watch
    rest: Mute | None = None  # what goes on, where only some of a mute's names are unmuted


@dataclass(frozen=True)
class Snooze:
    """An owner's mute on their own idle GPUs, which needs no admin."""

    record: Mute
    incident: Incident


StateChange = Save | Remove | Snooze


async def make_changes(changes: Sequence[StateChange], asker: Asker, config: Config, store: Store, now: float) -> None:
    """Make all of them, or none and raise an InputError."""
    assert asker.member, "only a question that is `slack_only` may change anything"
    for change in changes:
        if refusal := _refusal(change, asker, config):
            raise InputError(refusal)
    added = [it.record for it in changes if isinstance(it, Save) and isinstance(it.record, Mute)]
    is_limited = bool(added) and not config.notices.admins
    if is_limited and (refusal := _over_the_limit(added, asker, store, now)):
        # Translators: admins is a key of the config.
        raise InputError(refusal + " " + tr("To allow more, whoever runs me must set `admins`."))
    try:
        await store.save(*_writes(changes, asker.member, store))
    except StateError as error:
        message = tr("Nothing has changed, because I can't save my state: {reason}.", reason=error)
        raise InputError(message) from None


def _refusal(change: StateChange, asker: Asker, config: Config) -> str | None:
    admins = config.notices.admins
    match change:
        case Save(Mute() as mute) | Remove(Mute() as mute) | Snooze(mute) if mute.cluster not in asker.clusters:
            return tr("No cluster is open to you here.")
        case Save(Mute()) | Remove(Mute()) if admins and asker.member not in admins:
            return tr("Only the admins named in my config can mute and unmute.")
        case Snooze(_, incident) if not _owns(asker, incident, config):
            # Translators: of idle GPUs.
            return tr("Only their owner can say that they are still needed.")
        case Save(Watch() as watch) | Remove(Watch() as watch) if watch.member != asker.member:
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
            case Save(Mute() as mute) | Snooze(mute):
                yield store.mutes.put(mute.key, mute)
            case Remove(Mute() as mute, rest):
                yield store.mutes.remove(mute.key)
                if rest:
                    yield store.mutes.put(rest.key, rest)
            case Save(Watch() as watch):
                yield store.watches.put(watch.id, watch)
            case Remove(Watch() as watch):
                yield store.watches.remove(watch.id)
            case Save(Preferences() as preferences):
                yield store.preferences.put(member, preferences)
