"""Of the places that a job has, the one least likely to fail it. This is advice: it comes after the verdict."""

import dataclasses
from collections.abc import Mapping, Sequence

from bot.engine.placement.placing import Placement, place
from bot.engine.survey import Survey, room_in
from bot.engine.verdicts import Judgement
from bot.model import Job, Offer, Snapshot

Risks = Mapping[str, float]
"""By node, and only of those to keep off. The higher, the worse."""


def can_be_steered(job: Job) -> bool:
    """Whether any nodes of a group will do for it, whichever the others are."""
    return len(job.roles) == 1 and not job.has_rules


def risk_of(offers: Sequence[Offer], risks: Risks) -> list[float]:
    """A sort key: the worst node counts first, and then the next."""
    return sorted((risks[offer.node.name] for offer in offers if offer.node.name in risks), reverse=True)


def on_the_safest_nodes(snapshot: Snapshot, judgement: Judgement, risks: Risks) -> Judgement:
    """The same verdict, placed on no risky node if that can be, and else on the least risky."""
    survey, placement = judgement.survey, judgement.placement
    if placement is None or not risk_of(placement.offers, risks) or not can_be_steered(survey.job):
        return judgement
    return dataclasses.replace(judgement, placement=_safest_placement(snapshot, survey, placement, risks))


def _safest_placement(snapshot: Snapshot, survey: Survey, placement: Placement, risks: Risks) -> Placement:
    """It takes on no new doubt for the sake of a safer node."""
    doubts = set(placement.unjudged)
    refused = {refusal.node.name for refusal in survey.refusals}
    choices = []
    for group in survey.groups:
        firm = [offer for offer in group if offer.node.name not in refused and not offer.admission.over_quota]
        as_sure = [offer for offer in firm if doubts.issuperset(offer.unjudged)]
        choices.append(_without_needless_risks(as_sure, survey.role.members, risks))
    choices.sort(key=lambda offers: risk_of(offers, risks))
    safest = place(snapshot, [dataclasses.replace(survey, groups=choices)])
    if safest is None or not doubts.issuperset(safest.unjudged):
        return placement
    return placement._replace(assignments=safest.assignments)


def _without_needless_risks(offers: Sequence[Offer], members: int, risks: Risks) -> list[Offer]:
    kept = [offer for offer in offers if offer.node.name not in risks]
    risky = [offer for offer in offers if offer.node.name in risks]
    room = room_in(kept)
    for offer in sorted(risky, key=lambda offer: risks[offer.node.name]):
        if room >= members:
            break
        kept.append(offer)
        room += offer.members
    return kept
