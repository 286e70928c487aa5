"""One request, judged on every cluster that it can be meant for."""

from collections.abc import Callable, Collection
from itertools import islice
from typing import NamedTuple

from msgspec import structs

from bot.analysis.cluster import ClusterView
from bot.analysis.placement import Placement, place, rank
from bot.answers.question import Asker, Question
from bot.errors import InputError
from bot.hardware import WELL_KNOWN, is_model, short_name
from bot.model import Offer, Request
from bot.wording import clip, did_you_mean

Names = Callable[[ClusterView], Collection[str]]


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
    request, views = resolve_names(question, request)
    for view in views:
        own = as_asker(question, view, request)
        results.append(Result(view, own, place(view.snapshot, own, view.utilization)))
    fits = [Fit(result, offer) for result in results for offer in result.placement.offers]
    if len(results) > 1:  # a stable sort keeps each cluster's own tie-breaks
        fits.sort(key=lambda fit: rank(fit.offer, request))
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


def resolve_names(question: Question, request: Request) -> tuple[Request, list[ClusterView]]:
    """The request with its names as the clusters spell them, and the clusters that it can be meant for."""
    views = list(question.views)

    def resolve(noun: str, name: str, seen: Names, complete: Callable[[ClusterView], object]) -> str:
        nonlocal views
        spellings = {known.lower(): known for view in views for known in seen(view)}
        name = name if any(name in seen(view) for view in views) else spellings.get(name.lower(), name)
        knowing = [view for view in views if name in seen(view)]
        possible = [view for view in views if view in knowing or not complete(view)]
        if views and not possible:
            raise InputError(f"I know no {noun} called {clip(name, 80)}.{did_you_mean(name, spellings.values())}")
        # Anyone may start using another cluster; the other names belong to the cluster that has them.
        views = possible if noun == "user" else knowing or possible
        return name

    changes: dict[str, str] = {}
    if request.team and request.resource is None and views:  # a manifest may be about to create its namespace
        noun = views[0].snapshot.dialect.team
        changes["team"] = resolve(noun, request.team, lambda view: view.teams, lambda view: view.snapshot.teams)
    if request.user:
        changes["user"] = resolve("user", request.user, lambda view: view.users, lambda view: view.snapshot.users)
    if request.partition:
        names = request.partition.split(",")
        changes["partition"] = ",".join(resolve("partition", n, lambda view: view.partitions, bool) for n in names)
    traits = dict(request.traits)
    if "qos" in traits:
        traits["qos"] = resolve("QOS", traits["qos"], _qos_names, lambda v: v.snapshot.users or not v.partitions)
    return structs.replace(request, traits=tuple(traits.items()), **changes), views


def _qos_names(view: ClusterView) -> set[str]:
    return {traits["qos"] for options in view.snapshot.users.values() for traits in options}


def as_asker(question: Question, view: ClusterView, request: Request) -> Request:
    """Apply the quota of the user who was named, or else the asker's own, where we know it."""
    if request.team or request.resource is not None:
        return request
    asker, snapshot = Asker(users=(request.user,)) if request.user else question.asker, view.snapshot
    if user := next((user for user in asker.users if user in snapshot.users), None):
        return structs.replace(request, user=user)
    if snapshot.users or not snapshot.quotas:
        return request
    teams = {team for team in asker.teams if snapshot.teams is None or team in snapshot.teams}
    teams = teams or {team for user in asker.users for team in view.teams_by_user.get(user, ())}
    return structs.replace(request, team=teams.pop()) if len(teams) == 1 else request
