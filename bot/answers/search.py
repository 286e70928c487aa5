"""One request, judged on every cluster that it can be meant for."""

from collections.abc import Callable, Collection, Iterator
from itertools import islice
from typing import NamedTuple

from msgspec import structs

from bot.analysis.cluster import ClusterView
from bot.analysis.placement import Placement, place
from bot.answers.question import Question
from bot.errors import InputError
from bot.hardware import WELL_KNOWN, is_model, short_name
from bot.model import Offer, Request
from bot.wording import clip, did_you_mean

Known = Callable[[ClusterView], Collection[str] | None]


class Result(NamedTuple):
    view: ClusterView
    request: Request  # as the asker would submit it there
    placement: Placement


class Fit(NamedTuple):
    result: Result
    offer: Offer

    @property
    def company(self) -> list[Offer]:
        """This node, and the others that a job of several nodes would take with it."""
        alike = (o for o in self.result.placement.offers if o is not self.offer and o.family == self.offer.family)
        return [self.offer, *islice(alike, self.result.request.nodes - 1)]

    @property
    def snippet(self) -> str:
        snapshot = self.result.view.snapshot
        return snapshot.dialect.snippet(self.result.request, self.company, snapshot.observed_at)


class Search(NamedTuple):
    request: Request
    results: list[Result]
    fits: list[Fit]  # best first


def search(question: Question, request: Request) -> Search:
    if request.model:
        request = structs.replace(request, model=known_model(question, request.model))
    results = []
    for view in _views_for(question, request):
        own = as_asker(question, view, request)
        results.append(Result(view, own, place(view.snapshot, own, view.utilization)))
    fits = [Fit(result, offer) for result in results for offer in result.placement.offers]
    if len(results) > 1:  # a stable sort keeps each cluster's own tie-breaks
        sign = 1 if request.pack else -1
        fits.sort(key=lambda fit: (sign * fit.offer.free, sign * (fit.offer.node.memory_bytes_free or 0)))
    return Search(request, results, fits)


def known_model(question: Question, asked: str) -> str:
    models = {model for view in question.views for model in view.models}
    for spelling in (asked, asked.removesuffix("s").removesuffix("'")):
        if any(is_model(model, spelling) for model in models):
            return spelling
    for spelling in (asked, asked.removesuffix("s")):
        if WELL_KNOWN.fullmatch(spelling.replace(" ", "")):
            return spelling
    names = sorted({short_name(model).lower() for model in models} - {""})
    known = f" The models here are {', '.join(names[:20])}." if names else ""
    hint = did_you_mean(asked, [*names, "pack", "shared", "summary"]) or known
    raise InputError(f"I know no model or word “{clip(asked, 40)}”.{hint}")


def _views_for(question: Question, request: Request) -> list[ClusterView]:
    """A name that a cluster certainly lacks rules that cluster out; one that all of them lack is a typo."""
    views = list(question.views)
    for noun, name, known in _names(request):
        keeps = [view for view in views if (names := known(view)) is None or name in names]
        if not keeps and views:
            choices = [choice for view in views for choice in known(view) or ()]
            noun = noun or views[0].snapshot.dialect.team
            raise InputError(f"I know no {noun} called {clip(name, 80)}.{did_you_mean(name, choices)}")
        views = keeps
    return views


def _names(request: Request) -> Iterator[tuple[str, str, Known]]:
    if request.team and request.resource is None:  # a manifest may be about to create its namespace
        yield "", request.team, lambda view: view.snapshot.teams
    if request.user:
        yield "user", request.user, lambda view: view.snapshot.users or None
    for partition in request.partition.split(",") if request.partition else ():
        yield "partition", partition, lambda view: view.partitions


def as_asker(question: Question, view: ClusterView, request: Request) -> Request:
    """Apply the asker's own quota, when we know who they are here and they named nobody else."""
    if request.team or request.user or request.resource is not None:
        return request
    asker, snapshot = question.asker, view.snapshot
    if user := next((user for user in asker.users if user in snapshot.users), None):
        return structs.replace(request, user=user)
    if snapshot.users or not snapshot.quotas:
        return request
    teams = {team for team in asker.teams if snapshot.teams is None or team in snapshot.teams}
    teams = teams or {team for user in asker.users for team in view.teams_by_user.get(user, ())}
    return structs.replace(request, team=teams.pop()) if len(teams) == 1 else request
