"""Asking for quiet: mutes, an owner's snooze, and turning direct messages off."""

from fnmatch import fnmatchcase

from bot.answers.document import Action, Answer, Facts, Line, Member, Moment, Note, Text, Typed
from bot.answers.question import Question, host_list
from bot.errors import InputError
from bot.store import Mute, Store
from bot.wording import DAY, WEEK, clip, count, duration, parse_duration

LONGEST_MUTE = 90 * DAY
MOST_MUTES = 500
_LISTED = 15


def _key(cluster: str | None, pattern: str) -> str:
    return f"{cluster or ''} {pattern.lower()}"


def _as_admin(question: Question) -> tuple[Store, str]:
    store, member = question.chat_store()
    admins = question.config.notices.admins
    if admins and member not in admins:
        raise InputError("Only the admins named in my config can mute and unmute.")
    return store, member


def _visible(question: Question, store: Store) -> dict[str, Mute]:
    return {
        key: mute
        for key, mute in store.mutes.items()
        if mute.until > question.now and (mute.cluster is None or mute.cluster in question.clusters)
    }


def mute(question: Question) -> Answer:
    if not question.command.words:
        return _list(question)
    store, member = _as_admin(question)
    name, *rest = question.command.words
    if not rest:
        raise InputError(f"For how long? Try: mute {clip(name, 80)} 4h")
    seconds = parse_duration(rest[0])
    if not 0 < seconds <= LONGEST_MUTE:
        raise InputError(f"A mute lasts at most {duration(LONGEST_MUTE)}.")
    if len(store.mutes) >= MOST_MUTES:
        raise InputError(f"There are {MOST_MUTES} mutes, which is the limit. Use a pattern, or unmute some.")
    patterns = _patterns(question, store, name)
    until, reason = question.now + seconds, clip(" ".join(rest[1:]), 200)
    with store.transaction():
        # One for each cluster in sight, so that nobody silences a cluster that they may not see.
        for cluster, pattern in patterns:
            store.mutes.put(_key(cluster, pattern), Mute(pattern, until, member, cluster, reason))
    matched = sum(fnmatchcase(it.node.name.lower(), name.lower()) for it in question.nodes)
    reach = f" That matches {count(matched, 'GPU node')} now." if set(name) & set("*?") else ""
    what = patterns[0][1] if len({pattern for _, pattern in patterns}) == 1 else count(len(patterns), "subject")
    return Answer(
        [f"🔕 Muted {what} until ", Moment(until), ".", reach], actions=[question.action("Unmute", f"unmute {name}")]
    )


def _members_of(question: Question, store: Store, name: str, over_too: bool = False) -> list[tuple[str, str]]:
    """The subjects of a notice, when its button names the notice itself."""
    incidents = (i for i in store.incidents.all() if i.message == name and i.cluster in question.clusters)
    return [(incident.cluster, incident.condition.subject) for incident in incidents if incident.is_open or over_too]


def _patterns(question: Question, store: Store, name: str) -> list[tuple[str, str]]:
    if name.startswith("notice-"):
        if not (subjects := _members_of(question, store, name)):
            raise InputError("That incident is over, so there is nothing to mute.")
        return subjects
    if hosts := set(host_list(name.lower())):
        if named_nodes := [(view.name, node.name) for view, node in question.nodes if node.name.lower() in hosts]:
            return named_nodes
        raise InputError(f"I know no GPU node in {clip(name, 80)}.")
    if set(name) & set("*?[") or not question.views:
        return [(cluster, name) for cluster in question.clusters]
    open_ones = (i for i in store.incidents.all() if i.is_open and i.cluster in question.clusters)
    if named := [(i.cluster, name) for i in open_ones if i.condition.subject.lower() == name.lower()]:
        return list(dict.fromkeys(named))
    if found := question.find_nodes(name):
        return [(view.name, node.name) for view, node in found]
    raise InputError(f"{name} has no GPUs, so it never makes news.")


def unmute(question: Question) -> Answer:
    store, _ = _as_admin(question)
    if not question.command.words:
        raise InputError("Unmute what? Try: unmute NAME, unmute all, or mute for the list.")
    name = question.command.words[0].lower()
    patterns = {name, *(subject.lower() for _, subject in _members_of(question, store, name, True))}
    patterns |= set(host_list(name))
    chosen = [
        key
        for key, mute in _visible(question, store).items()
        if name == "all" or patterns & {mute.pattern.lower(), mute.pattern.lower().partition(".")[0]}
    ]
    if not chosen:
        raise InputError(f"{clip(name, 80)} isn't muted. Say mute for the list.")
    for key in chosen:
        store.mutes.remove(key)
    return Answer(f"🔔 Unmuted {'that notice' if name.startswith('notice-') else name}.")


def _list(question: Question) -> Answer:
    store, _ = question.chat_store()
    mutes = sorted(_visible(question, store).values(), key=lambda mute: mute.until)
    if not mutes:
        return Answer("Nothing is muted.", [Line(["Try ", Typed("mute wrk-3 4h replacing a fan"), "."])])

    def fact(mute: Mute) -> tuple[str, Text]:
        name = f"{mute.pattern} ({mute.cluster})" if len(question.clusters) > 1 else mute.pattern
        return name, ["until ", Moment(mute.until), ", by ", Member(mute.by), f": {mute.reason}" if mute.reason else ""]

    more = f"And {len(mutes) - _LISTED} that last longer. Add cluster= to narrow the list."
    return Answer(
        f"🔕 {count(len(mutes), 'mute')}.",
        [Facts([fact(mute) for mute in mutes[:_LISTED]]), Note(more) if len(mutes) > _LISTED else None],
    )


def snooze(question: Question) -> Answer:
    """The "Still need them" button. Only an owner of the workload may press it."""
    store, member = question.chat_store()
    words, asker = question.command.words, question.asker
    incident = store.incidents.get(words[0]) if len(words) == 2 else None
    if not incident or not incident.is_open or incident.cluster not in question.clusters:
        raise InputError("Those GPUs are no longer reported as idle.")
    owners = incident.condition.owners
    in_their_channel = any(asker.channel in question.config.team_contacts(team) for _, team, _ in owners)
    if not in_their_channel and not any(user in asker.users or team in asker.teams for user, team, _ in owners):
        raise InputError("Only their owner can say that they are still needed.")
    subject, until = incident.condition.subject, question.now + min(parse_duration(words[1]), WEEK)
    mute = Mute(subject, until, member, incident.cluster, "still needed", snooze=True)
    store.mutes.put(_key(incident.cluster, f"snooze {subject}"), mute)
    return Answer([f"Understood. I'll say nothing about {subject} until ", Moment(until), "."], tone="yes")


def direct_messages(question: Question) -> Answer:
    store, member = question.chat_store()
    match [word.lower() for word in question.command.words]:
        case ["off"]:
            store.opt_outs.put(member, question.now)
        case ["on"]:
            store.opt_outs.remove(member)
        case [_]:
            raise InputError("Say dms on, or dms off.")
    if member in store.opt_outs:
        said = "Direct messages are off. You'll hear from me only about watches that you set."
        return Answer(said, actions=[Action("Turn them on", "dms on")])
    said = "Direct messages are on. I'll tell you when your GPUs sit idle or a node under your job fails."
    return Answer(said, actions=[Action("Turn them off", "dms off")])
