"""What to know before taking an offer. `free` and `snippet` share this."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from bot.languages import tr, tr_n
from bot.model import Job, Offer, Unjudged
from bot.model.narrowing import cuda_for
from bot.model.reasons import OverQuota
from bot.model.track_record import Shaky
from bot.questions.context import Context
from bot.questions.headlines import doubts_behind
from bot.questions.node_rows import faults_among
from bot.questions.search import Search
from bot.wording.amounts import as_sentence, listing
from bot.wording.document import Line, Moment, Note, tr_spans
from bot.wording.nodes import shaky_text
from bot.wording.statuses import reservation_name, unjudged_text

_BEST = 5  # offers, which is as many as Slack shows at first


def risks(found: Search, now: float) -> Iterator[Line]:
    """What may go wrong with a yes or a maybe, the gravest first. These are never put under Details."""
    placed = found.placement.offers if found.placement else []
    _, further_doubts = doubts_behind(found)
    for doubt in further_doubts:
        yield Line(as_sentence(doubt))
    if found.offers and not found.job.shape.is_typed and (traps := found.nodes_that_would_kill_it):
        warning = tr("The scheduler may still choose {nodes}, where it would be killed.", nodes=listing(traps, 3, "or"))
        yield Line(" ".join(["⚠️", warning, tr("Keep it off there with a node affinity.")]))
    yield from faults_among((cluster, offer.node) for cluster, offer in found.offers if cluster.fleet.faults)
    yield from why_shaky(found.shaky_nodes, now)
    yield from until_reservations(placed)
    yield from _doubts_of_nodes(found, placed)
    in_headline = [cause.reason for cause in found.causes]
    for clause in unjudged_text([it for it in found.unjudged if not it.harmless and it not in in_headline]):
        yield Line(as_sentence(clause))
    yield from (Line(note.text) for note in unknown_options(found.job))
    yield from narrowed_beside_a_file(found.job)
    yield from _partitions_in_doubt(placed)
    if asleep := [offer.node.name for offer in placed if offer.node.state == "sleeping"]:
        must_wake = tr_n(
            "{nodes} must wake from power saving first.",
            "{nodes} must wake from power saving first.",
            len(asleep),
            nodes=listing(asleep),
        )
        yield Line(must_wake)
    if placed and placed[0].pool.kind == "shared" and found.job.shape.gpus > 1 and not placed[0].pool.cards:
        yield Line(tr("The shares may all be on one GPU, which is no faster than one share."))


def why_shaky(needed: Mapping[str, Shaky], now: float) -> Iterator[Line]:
    """One line, however many shaky nodes a job needs. The shakiest comes first."""
    if not needed:
        return
    worst, *others = needed
    why = shaky_text(worst, needed[worst], now)
    if others:
        # Translators: {why} is like "wrk-6 failed twice this week".
        text = tr_n(
            "{why}, and {nodes} is shaky too.",
            "{why}, and {nodes} are shaky too.",
            len(others),
            why=why,
            nodes=listing(others, 3),
        )
    else:
        text = tr("{clause}.", clause=why)  # not as_sentence: a node's name takes no capital
    yield Line(f"⚠️ {text}")


def of_the_other_nodes(found: Search, offers: Sequence[Offer]) -> Iterator[Line]:
    """The caveats of the nodes that are on offer, but are not the ones that the headline names."""
    placed = set(found.placement.nodes if found.placement else ())
    yield from until_reservations([offer for offer in offers if offer.until and offer.node.name not in placed])
    others = (offer for offer in offers if offer.node.name not in placed)
    yield from _doubts_of_nodes(found, list(islice(others, _BEST)))


def until_reservations(offers: Sequence[Offer]) -> Iterator[Line]:
    nodes_by_window = defaultdict(list)
    for offer in offers:
        if window := offer.until:
            nodes_by_window[reservation_name(window.name, window.maintenance), window.start].append(offer.node.name)
    for (name, start), nodes in list(nodes_by_window.items())[:3]:
        # Translators: {reservation} is "maintenance", or like "reservation course", and it begins at {time}.
        until = tr_spans(
            "{nodes}: only until {reservation}, {time}.", nodes=listing(nodes), reservation=name, time=Moment(start)
        )
        yield Line(["🔧 ", until])


def _doubts_of_nodes(found: Search, offers: Sequence[Offer]) -> Iterator[Line]:
    """The doubts that the headline doesn't name, because the verdict doesn't rest on them."""
    in_headline = [cause.reason for cause in found.causes]
    nodes_by_doubt: dict[Unjudged, list[str]] = defaultdict(list)
    for offer in offers:
        for doubt in offer.unjudged:
            if doubt not in in_headline:
                nodes_by_doubt[doubt].append(offer.node.name)
    for doubt, nodes in nodes_by_doubt.items():
        not_sure = tr("Not sure of {nodes}.", nodes=listing(nodes))
        yield Line(f"⚠️ {not_sure} {as_sentence(unjudged_text([doubt])[0])}")


def _partitions_in_doubt(offers: Sequence[Offer]) -> Iterator[Line]:
    partitions = [offer.admission.partition for offer in offers]
    if unsure := list(dict.fromkeys(it.name for it in partitions if it and not it.restrictions_known)):
        names = listing(unsure)
        yield Line(
            tr("Slurm doesn't tell me whether partition {names} is only for root or for reservations.", names=names)
        )


def unknown_options(job: Job) -> Iterator[Note]:
    if unknown := [doubt.name for doubt in job.unjudged if doubt.harmless and doubt.code == "quoted"]:
        yield Note(tr("I don't know {options}, and judged the job without that.", options=listing(unknown)))


def narrowed_beside_a_file(job: Job) -> Iterator[Line]:
    """Its scheduler never sees exclude= or cuda=."""
    if job.written_for and (job.shape.left_out or cuda_for(job.shape)):
        yield Line(tr("The file itself must keep the job off the other nodes."))


def whose_quota(context: Context, found: Search) -> str:
    checked, conditional, without_quota = [], [], []
    for cluster, job, judgement in found.clusters:
        owner = job.user if job.user and cluster.snapshot.users else job.team
        if not owner:
            continue
        offers = judgement.survey.offers
        is_over_quota = any(isinstance(cause, OverQuota) for cause in judgement.causes)
        if is_over_quota or any(offer.admission.counted for offer in offers):
            checked.append(context.with_cluster(cluster, owner))
        elif offers and any(quota.counts_gpus and owner in quota.scope_of("team") for quota in cluster.snapshot.quotas):
            conditional.append(context.with_cluster(cluster, owner))
        elif offers and cluster.snapshot.quotas:
            without_quota.append(context.with_cluster(cluster, owner))
    sentences = []
    if checked:
        sentences.append(tr("Checked against the quota of {owners}.", owners=listing(checked)))
    if conditional:
        owners = listing(conditional)
        sentences.append(
            tr("The quotas of {owners} apply only to other jobs, such as those sent to a queue.", owners=owners)
        )
    if without_quota:
        sentences.append(tr("I see no quota for {owners}.", owners=listing(without_quota)))
    return " ".join(sentences)
