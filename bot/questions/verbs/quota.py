"""Used, limit and headroom, for the limits that bind."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from msgspec import Struct

from bot.errors import InputError, did_you_mean
from bot.languages import figure, mark, tr, tr_as, tr_n
from bot.model import Job, Quota, Shape
from bot.model.text import clip
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.parsing.canonical import plainly
from bot.questions.parsing.typed_names import as_submitted_by
from bot.questions.published import published
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.status.headroom import Headroom, every_gpu_quota, headroom_of, models_beyond, waiting_under
from bot.wording.amounts import bar, gpus, listing
from bot.wording.document import Document, Note, Part, Table
from bot.wording.quotas import per_scope, quota_amount, quota_figure, quota_unit
from bot.wording.reasons import requirement_text

HeadroomIn = tuple[ClusterView, Headroom]


class QuotaRow(Struct):
    cluster: ClusterView
    name: str
    owner: str
    resource: str
    per: str | None
    limit: float
    used: float | None
    headroom: float | None
    binds: bool

    @classmethod
    def of(cls, cluster: ClusterView, headroom: Headroom) -> Self:
        quota = headroom.quota
        return cls(
            cluster=cluster,
            name=quota.name,
            owner=_owner(headroom),
            resource=quota.resource,
            per=quota.per or None,
            limit=quota.limit_now,
            used=headroom.used,
            headroom=headroom.left,
            binds=headroom.binds,
        )


@dataclass(frozen=True)
class Quotas(Result):
    name: str | None  # of the team, user or quota that was asked about
    rows: list[HeadroomIn]  # the tightest limit on GPUs first

    @published
    def quotas(self) -> list[QuotaRow]:
        return [QuotaRow.of(cluster, headroom) for cluster, headroom in self.rows if not headroom.quota.is_detail]

    @published
    def details(self) -> list[QuotaRow]:
        return [QuotaRow.of(cluster, headroom) for cluster, headroom in self.rows if headroom.quota.is_detail]

    def document(self, context: Context) -> Document:
        # Kueue's rows for CPUs and memory would repeat the remark.
        quotas = [row.quota for _, row in self.rows if row.quota.counts_gpus or not row.quota.is_detail]
        remarks = list(dict.fromkeys(filter(None, map(_remark, quotas))))
        parts = list(quota_parts(context, self.rows))
        if self.name:
            parts += uncovered_notes(context, self.rows)
        if remarks:
            parts.append(Note(tr("{clause}.", clause=listing(remarks))))
        return Document(self._headline(), parts)

    def _headline(self) -> str:
        on_gpus = [(cluster, it) for cluster, it in self.rows if it.quota.counts_gpus and not it.quota.is_detail]
        if not on_gpus:
            return tr("No GPU quota applies to {name}.", name=self.name) if self.name else tr("I see no GPU quotas.")
        if self.name:
            cluster, tightest = on_gpus[0]
            return " ".join([_room_for(self.name, tightest), *self._caveats(cluster, tightest)])
        quotas = tr_n("{n} GPU quota", "{n} GPU quotas", len(on_gpus))
        used_up = sum(not headroom.left for _, headroom in on_gpus)
        return tr_n("{quotas}, {n} of them used up.", "{quotas}, {n} of them used up.", used_up, quotas=quotas)

    def _caveats(self, cluster: ClusterView, tightest: Headroom) -> Iterator[str]:
        """To the headline: another limit is used up, or it may borrow."""
        limits = [headroom for its_cluster, headroom in self.rows if its_cluster is cluster]
        other = next((headroom.quota for headroom in limits if headroom.stops_every_job), None)
        if other and tightest.left:
            amount = quota_amount(other.resource, other.limit_now)
            yield tr("But {quota} also allows only {amount}, and that is used up.", quota=other.name, amount=amount)
        cohort_has_room = any(it.left for it in limits if it.quota.is_detail and it.quota.counts_gpus)
        if tightest.may_only_borrow and cohort_has_room and not other:
            yield tr("It may still borrow from {cohort}.", cohort=tightest.quota.borrows_from)


def answer(query: Query, context: Context) -> Quotas:
    names = [text for text in (" ".join(query.words), *dict(query.options).values()) if text]
    if len(names) > 1:
        one, other = clip(names[0], 40), clip(names[1], 40)
        raise InputError(tr("That names both {one} and {other}. Ask for one at a time.", one=one, other=other))
    name = names[0] if names else None
    rows = []
    for cluster in context.clusters:
        limits = _limits_called(context, cluster, name) if name else every_gpu_quota(cluster.snapshot)
        rows += [(cluster, headroom) for headroom in limits if headroom.quota.family != "hidden"]
    if name and not rows:
        _refuse_a_mistyped_name(context, name)
    return Quotas(name, sorted(rows, key=lambda row: _rank(row[1])))


def _room_for(name: str, tightest: Headroom) -> str:
    quota = tightest.quota
    if not tightest.left and not quota.gpu_kind:
        if tightest.binds:
            return tr("{name} has no GPUs left under {quota}.", name=name, quota=quota.name)
        values = {"name": name, "quota": quota.name, "conditions": _conditions(quota)}
        return tr("{name} has no GPUs left under {quota}, for jobs with {conditions}.", **values)
    if quota.gpu_kind:
        room = tr("{number} more of {model}", number=figure(tightest.left), model=quota.gpu_kind)
    else:
        room = tr_n("{n} more GPU", "{n} more GPUs", tightest.left)
    if tightest.binds:
        return tr("{name} has room for {gpus} under {quota}.", name=name, gpus=room, quota=quota.name)
    return tr(
        "{name} has room for {gpus} under {quota}, for jobs with {conditions}.",
        name=name,
        gpus=room,
        quota=quota.name,
        conditions=_conditions(quota),
    )


def _users(cluster: ClusterView) -> set[str]:
    snapshot = cluster.snapshot
    return {*snapshot.users, *(user for quota in snapshot.quotas if quota.per == "user" for user in quota.used)}


def _limits_called(context: Context, cluster: ClusterView, typed: str) -> list[Headroom]:
    """The limits of the user or the team of that name, or else the quotas that are called so."""
    name = typed.lower()
    for user in _users(cluster):
        if user.lower() == name:
            return headroom_of(cluster.snapshot, team=None, user=user)
    for team in cluster.names.teams:
        if team.lower() == name:
            return headroom_of(cluster.snapshot, team=team, user=None)
    called = [headroom for headroom in every_gpu_quota(cluster.snapshot) if _is_called(headroom.quota, name)]
    return called or _limits_of_their_team(context, cluster, name)


def _limits_of_their_team(context: Context, cluster: ClusterView, name: str) -> list[Headroom]:
    """Where quotas go by team, a user's are those of the team that `me` takes, or else of each team of theirs."""
    asker = context.asker
    if name not in map(str.lower, asker.users):
        asker = replace(asker, users=tuple(user for user in cluster.names.users if user.lower() == name), teams=())
    team = as_submitted_by(asker, cluster, Job.of(Shape())).team
    teams = {team} if team else {team for user in asker.users for team in cluster.names.teams_by_user.get(user, ())}
    return [headroom for team in sorted(teams) for headroom in headroom_of(cluster.snapshot, team=team, user=None)]


def _is_called(quota: Quota, name: str) -> bool:
    """It may be named in full, as in "QOS normal" or "nlp/gpus", or by its last word."""
    return name in (quota.name.lower(), re.split("[ /]", quota.name.lower())[-1])


def _refuse_a_mistyped_name(context: Context, name: str) -> None:
    known: set[str] = set()
    for cluster in context.clusters:
        known |= cluster.names.teams | cluster.names.users | _users(cluster)
    if name.lower() in map(str.lower, known):
        return
    knows_every_team = all(cluster.snapshot.teams is not None for cluster in context.clusters)
    hint = did_you_mean(name, known)
    if hint or knows_every_team or " " in name:
        raise InputError(tr("I know no team, user or quota called {name}.", name=clip(name, 80)) + hint)


def _rank(headroom: Headroom) -> tuple[bool, bool, bool, int]:
    quota = headroom.quota
    return not quota.counts_gpus, not headroom.binds, bool(quota.gpu_kind), headroom.left


def quota_parts(context: Context, rows: list[HeadroomIn], title: str = "") -> Iterator[Part]:
    """The table of these limits, and why more of one is used than `top` shows held."""
    # Translators: whom a quota is for.
    owner, left = tr_as("quota column", "for"), tr_as("column", "left")
    shown = _each_once(rows)
    brief = Table(shown, lambda row: _brief_cells(context, *row), [tr("limit"), left], title)
    columns = [owner, "", tr_as("column", "used"), left, tr("limit")]
    yield Table(shown, lambda row: _cells(context, *row), columns, title, brief=brief)

    amounts = []
    for cluster, headroom in rows:
        quota = headroom.quota
        # A quota's own count lags behind its pods.
        if waiting := min(headroom.used, waiting_under(cluster.snapshot, quota)):
            name = context.with_cluster(cluster, quota.name)
            # Translators: {number} is of GPUs.
            amounts.append(tr("{number} under {quota}", number=figure(waiting), quota=name))
    if amounts:
        yield Note(
            tr("Pods that wait count as used, though they hold no GPU yet: {amounts}.", amounts=listing(amounts, 5))
        )


def _each_once(rows: list[HeadroomIn]) -> list[HeadroomIn]:
    """What Kueue's queues share comes once from each of them."""
    merged: dict[object, HeadroomIn] = {}
    for number, (cluster, headroom) in enumerate(rows):
        quota = headroom.quota
        key = (cluster, quota.name, quota.resource, quota.limit_now, headroom.used) if quota.is_detail else number
        if key in merged:
            _, first = merged[key]
            owners = (*first.owners, *headroom.owners) if first.owners and headroom.owners else ()
            headroom = first._replace(owners=tuple(dict.fromkeys(owners)))
        merged[key] = cluster, headroom
    return list(merged.values())


def uncovered_notes(context: Context, rows: list[HeadroomIn]) -> Iterator[Note]:
    """Says what one owner's limits leave out, since a full quota needn't mean that they can start nothing."""
    for cluster in context.clusters:
        limits = [headroom for its_cluster, headroom in rows if its_cluster is cluster]
        if models := models_beyond(cluster.snapshot, limits):
            yield Note(
                tr("These limits don't apply to {models}.", models=context.with_cluster(cluster, listing(models, 5)))
            )
        elif rows and not limits and cluster.snapshot.nodes:
            yield Note(tr("None of these limits applies on {cluster}.", cluster=cluster.name))


def _cells(context: Context, cluster: ClusterView, headroom: Headroom) -> list[str]:
    quota = headroom.quota
    used = quota_figure(quota.resource, headroom.used)
    limit = quota_figure(quota.resource, quota.limit_now)
    unit = quota_unit(quota.resource, quota.is_no_gpu)
    if quota.per in ("job", "node"):
        usage = per_scope(f"{limit} {unit}".rstrip(), quota.per)
    else:
        usage = f"{used}/{limit} {unit}"

    left = quota_figure(quota.resource, headroom.left)
    return [_owner(headroom), bar(headroom.used, quota.limit_now, 5), usage, left, _title(context, cluster, quota)]


def _brief_cells(context: Context, cluster: ClusterView, headroom: Headroom) -> list[str]:
    quota = headroom.quota
    owner, _, usage, left, title = _cells(context, cluster, headroom)
    is_named_for_its_owner = owner in re.split("[ /]", quota.name)
    name = title if is_named_for_its_owner or not headroom.owners else f"{owner}: {title}"
    if quota.per in ("job", "node"):
        return [name, usage]
    # Only what is left: with the limit beside it, as in "18 of 40", it reads as what is used.
    if quota.counts_gpus and not quota.gpu_kind:
        return [name, gpus(headroom.left)]
    return [name, f"{left} {quota_unit(quota.resource, quota.is_no_gpu)}".rstrip()]


def _title(context: Context, cluster: ClusterView, quota: Quota) -> str:
    # A QOS's name says its scope already.
    scope_is_news = any(rule.key not in ("team", "user", "qos") for rule in quota.scope) and not quota.is_detail
    return context.with_cluster(cluster, f"{quota.name} ({_conditions(quota)})" if scope_is_news else quota.name)


def _owner(headroom: Headroom) -> str:
    return listing(headroom.owners, 1) or tr("anyone")


def _conditions(quota: Quota) -> str:
    return clip(", ".join(requirement_text(rule) for rule in quota.scope if rule.key not in ("team", "user")), 60)


def _remark(quota: Quota) -> str | None:
    if quota.stopped:
        return tr("{quota}: the queue is stopped", quota=quota.name)
    if quota.doubt and quota.doubt.about == "enforcement":
        return tr("I can't see whether Slurm enforces these limits")
    if not quota.borrows_from:
        return None
    if quota.ceiling is None:
        return tr(
            "{quota} may also use what other queues in {cohort} leave free", quota=quota.name, cohort=quota.borrows_from
        )
    return tr(
        "{quota} may also use what other queues in {cohort} leave free, up to {number} in all",
        quota=quota.name,
        cohort=quota.borrows_from,
        number=figure(quota.ceiling),
    )


def _canonical(query: Query, context: Context) -> Query:
    return plainly(query.but(words=(*query.words, *dict(query.options).values()), options=()), context)


QUESTION = Question(
    verb="quota",
    answer=answer,
    synonyms=("quotas",),
    options=("ns", "user"),
    takes="words",
    canonical=_canonical,
    lists_its_names="quota",
    examples={"quota": mark("limits, and what is left of them; add a name")},
    reads=("counts", "quota", "asker"),
)
