"""One message for one event: for an array or a sweep, and for a job that ended with its node."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec.structs import replace

from bot.model.alerts import Alert, AlertKind, Told
from bot.model.arrays import array_of
from bot.model.incidents import Incident, Workload
from bot.model.job_runs import JobRun
from bot.model.units import DAY, HOUR, MINUTE
from bot.notices.endings.alerts import deserves_a_message
from bot.notices.posts import occasion_of

SAME_EVENT = 5 * MINUTE
_SWEEP_PAUSE = HOUR  # after a longer one, the next job's ending is news again
_MOST_AT_ONCE = 5  # messages to one owner. The last takes in all else that ends then
# Numbers and hashes, and the suffix that Kubernetes generates.
_WHAT_VARIES = re.compile(r"\b[0-9a-f]{6,}\b|-[bcdfghjklmnpqrstvwxz2456789]{5}$|\d[\d.]*(e-?\d+)?")


class EndingGroups:
    """For one cluster and one round: it takes alerts about single jobs, and gives those to store."""

    def __init__(
        self, stored: Iterable[Alert], incidents: Sequence[Incident], wants: Callable[[str, AlertKind], bool]
    ) -> None:
        self._incidents = [it for it in incidents if it.message and it.condition.kind in ("down", "drain")]
        self._wants = wants
        self._alerts: dict[str, Alert] = {}
        self._jobs: dict[str, dict[str, Told]] = {}  # by alert, for those that have changed
        self._by_recipients: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._latest: dict[str, tuple[str, Told]] = {}  # by job: the key of the alert that last told of it
        for alert in sorted(stored, key=lambda it: it.at):
            self._remember(alert)

    def changed_by(self, alerts: Sequence[Alert]) -> list[Alert]:
        for alert in sorted(alerts, key=lambda it: not deserves_a_message(it)):
            self._add(alert)
        return [replace(self._alerts[key], jobs=jobs) for key, jobs in self._jobs.items()]

    def _remember(self, alert: Alert) -> None:
        self._alerts[alert.key] = alert
        self._by_recipients[alert.to].append(alert.key)
        for job, told in alert.jobs.items():
            if job not in self._latest or self._latest[job][1].at < told.at:
                self._latest[job] = alert.key, told

    def _add(self, alert: Alert) -> None:
        ((job, told),) = alert.jobs.items()
        key, earlier = self._latest.get(job, ("", None))
        if earlier and told.at <= earlier.at + SAME_EVENT:
            self._complete(self._alerts[key], alert)
        elif alert.key in self._alerts:
            return
        elif group := self._group_for(alert):
            self._change(replace(group, at=alert.at))[job] = told
            self._latest[job] = group.key, told
        elif deserves_a_message(alert):
            occasion = self._node_message_about(alert)
            if occasion and not self._is_taken(occasion, alert.to):
                alert = replace(alert, occasion=occasion)
            self._remember(alert)
            self._change(alert)

    def _is_taken(self, occasion: str, members: Sequence[str]) -> bool:
        """Only one alert can take the place of a member's message about a node."""
        return any(it.occasion == occasion and set(it.to) & set(members) for it in self._alerts.values())

    def _complete(self, first: Alert, later: Alert) -> None:
        """More is known of an ending that we told of: its cause, what it used, or that its whole job is over."""
        ((job, told),) = later.jobs.items()
        if later.ended is None:
            return
        is_the_example = job == next(iter(first.jobs))
        if is_the_example and _says_more(later.ended, first.ended):
            self._change(replace(first, ended=later.ended))[job] = told
        elif first.jobs.get(job, told).code != told.code:
            self._change(first)[job] = told

    def _change(self, alert: Alert) -> dict[str, Told]:
        self._alerts[alert.key] = alert
        if alert.key not in self._jobs:
            self._jobs[alert.key] = dict(alert.jobs)
        return self._jobs[alert.key]

    def _group_for(self, alert: Alert) -> Alert | None:
        theirs = [self._alerts[key] for key in self._by_recipients[alert.to]]
        theirs = [it for it in theirs if it.jobs and all(self._wants(member, it.kind) for member in it.to)]
        occasion = self._node_message_about(alert)
        for group in reversed(theirs):
            if (occasion and occasion == group.occasion) or _belongs_with(group, alert):
                return group
        just_sent = [it for it in theirs if alert.at - it.at <= SAME_EVENT]
        return just_sent[-1] if len(just_sent) >= _MOST_AT_ONCE and deserves_a_message(alert) else None

    def _node_message_about(self, alert: Alert) -> str | None:
        """The occasion of the message that has told its owner of this already, from the node's side."""
        (told,) = alert.jobs.values()
        for incident in self._incidents if alert.kind != "wasted" else ():
            # A drain can last for days, and what it stops by then is news.
            last = incident.confirmed if incident.condition.kind == "drain" else incident.ended
            is_in_time = incident.began - SAME_EVENT <= told.at <= (last or told.at) + SAME_EVENT
            if is_in_time and any(owner.label == told.label for owner in incident.condition.owners):
                return occasion_of(incident)
        return None


def _says_more(run: JobRun, known: JobRun | None) -> bool:
    return known is None or run.ending != known.ending or bool(run.efficiency and not known.efficiency)


def _belongs_with(group: Alert, alert: Alert) -> bool:
    since_the_last = alert.at - group.at
    if array_of(alert.job_id) and array_of(alert.job_id) == array_of(group.job_id):
        return since_the_last <= DAY
    if group.workload.user != alert.workload.user or since_the_last > _SWEEP_PAUSE:
        return False
    first, (told,) = next(iter(group.jobs.values())), alert.jobs.values()
    if first.code == told.code == "node_failed" and abs(told.at - first.at) <= SAME_EVENT:
        return True
    began = alert.ended.started if alert.ended else None
    is_another_try = told.label == first.label and (began is None or began >= first.at)
    return not is_another_try and _stem(told.label) == _stem(first.label)


def _stem(label: str) -> str:
    team, _, name = label.partition("/")
    return team + "/" + _WHAT_VARIES.sub("", name.lower()).strip("-_.")


def endings_told(alerts: Iterable[Alert]) -> dict[tuple[str, str], list[float]]:
    """When the jobs ended that each member has heard of: by the member, and the job's label."""
    times = defaultdict(list)
    for alert in alerts:
        for told in alert.jobs.values():
            for member in alert.to if told.code != "wasted" else ():
                times[member, told.label].append(told.at)
    return times


def has_heard_first(
    told: Mapping[tuple[str, str], Sequence[float]], member: str, workload: Workload, incident: Incident
) -> bool:
    """Whether the job's ending has told them of this trouble with its node."""
    if incident.condition.kind == "idle" or incident.confirmed is None:
        return False
    times = told.get((member, workload.label), ())
    began, confirmed = incident.reopened_at or incident.began, incident.reopened_at or incident.confirmed
    return any(began - SAME_EVENT <= at <= confirmed for at in times)
