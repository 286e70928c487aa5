"""Whether a job starts now and where; the near misses; and after a no, what would start it."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from propcache import cached_property

from bot.engine import Judgement
from bot.languages import figure, mark, tr, tr_n
from bot.model import Job, Node, Offer, Refusal, Role, Shape
from bot.model.amounts import BASICS
from bot.model.hardware import short_name
from bot.model.reasons import LacksOnly, MayGrow, NodeComing, OverQuota, Reason, TooFewFree, TooFewGpus, Verdict
from bot.model.refusals import Invalid, NoSuchObject, OutOfRange
from bot.questions.advice import Advice, Advised, advice_for
from bot.questions.caveats import of_the_other_nodes, risks, whose_quota
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.free_count import FreeCount, count_free
from bot.questions.headlines import count_headline, on_its_cluster, verdict_headline
from bot.questions.parsing.canonical import as_a_request
from bot.questions.parsing.job_command import typed_request
from bot.questions.parsing.job_words import JOB_OPTIONS, with_job
from bot.questions.published import Timestamp, Words, published
from bot.questions.query import Query
from bot.questions.question import Question
from bot.questions.search import Cause, OfferIn, PlacementRow, Search, placement_rows, search
from bot.questions.sweeps import Sweep, TasksRow, sweep_of
from bot.status.tally import sizes_by_model
from bot.wording.amounts import as_sentence, cpus, gpus, listing, resource_amount, size
from bot.wording.brevity import cut_to_length
from bot.wording.document import Action, Choice, Document, Line, Note, Part, Tone
from bot.wording.jobs import SNIPPET_NAMES
from bot.wording.reasons import in_full, on_node
from bot.wording.statuses import CONSTRAINTS, constraint_name, trouble_text, unjudged_text

_TONES: dict[str, Tone] = {"fits": "yes", "unknown": "warning", "waits": "no", "never": "no"}
_MOST_MISSES_COMPARED = 20
# A mistake in the file must be mended whatever else is, and new nodes are how the wait ends.
_WEIGHTY_CAUSES = (Invalid, NoSuchObject, OutOfRange, NodeComing, MayGrow)


class OfferRow(Struct):
    cluster: ClusterView
    node: str
    free: int
    resource: str
    model: str | None
    partition: str | None
    until: Timestamp | None
    faults: list[Words]
    doubts: list[str]


class NearMissRow(Struct):
    cluster: ClusterView
    node: str
    reasons: list[Words]


NearMiss = tuple[ClusterView, Node, Refusal]


@dataclass(frozen=True)
class Free(Advised):
    query: Query
    found: Search
    advice: list[Advice]
    sweep: Sweep | None

    @cached_property
    def refusals(self) -> list[NearMiss]:
        clusters = self.found.clusters
        return [(it.cluster, miss.node, miss) for it in clusters for miss in it.judgement.survey.near_misses()]

    @published
    def copies(self) -> int:
        """A manifest's pods, which may start one by one. A job of several nodes counts as one."""
        return 1 if self.found.job.one_per_node else self.found.job.members

    @published
    def room(self) -> int:
        if self.copies == 1:
            return min(1, len(self.found.offers))
        return max(self._room_on(judged.judgement) for judged in self.found.clusters)

    def _room_on(self, judgement: Judgement) -> int:
        survey = judgement.survey
        if not survey.offers or survey.job.stopped_by:
            return 0
        if judgement.verdict == "fits" or (judgement.placement and len(survey.job.roles) > 1):
            return survey.job.members
        within_quota = survey.offers[0].admission.max_members or self.copies
        room = min(survey.members_with_room, sum(offer.members for offer in survey.offers))
        # Each role may have room by itself, but without a placement they don't all fit together.
        most = self.copies if judgement.placement or len(survey.job.roles) == 1 else self.copies - 1
        return min(most, within_quota, room)

    def all_advice(self) -> Sequence[Advice]:
        return self.advice

    def wants_forecasts(self) -> Sequence[ClusterView]:
        has_an_end = self.sweep and self.found.job.seconds
        return list(dict.fromkeys([*super().wants_forecasts(), *([self.found.best.cluster] if has_an_end else [])]))

    @published
    def tasks(self) -> TasksRow | None:
        return self.sweep.row() if self.sweep else None

    @published
    def verdict(self) -> Verdict:
        return self.found.verdict

    @published
    def causes(self) -> list[Cause]:
        return self.found.causes

    @published
    def gpus(self) -> int:
        return self.found.job.gpus

    @published
    def fits(self) -> list[OfferRow]:
        return [_offer_row(offer) for offer in self.found.offers if self.found.fits_on(offer.cluster)]

    @published
    def near_misses(self) -> list[NearMissRow]:
        found = self.found
        rows = [_not_enough_row(found, offer) for offer in found.offers if not found.fits_on(offer.cluster)]
        misses = self.refusals if found.offers else [*self.refusals, *_with_too_few_gpus(found)]
        for cluster, node, refusal in misses:
            rows.append(NearMissRow(cluster, node.name, [Words(on_node, it) for it in refusal.reasons]))
        return rows

    @published
    def placement(self) -> list[PlacementRow]:
        return placement_rows(self.found.best.cluster, self.found.placement) if self.verdict == "fits" else []

    @published
    def snippet(self) -> str | None:
        return self.found.snippet

    @published
    def unchecked(self) -> list[Words]:
        return [Words(constraint_name, doubt) for doubt in self.found.unjudged if doubt.code in CONSTRAINTS]

    @cached_property
    def count(self) -> FreeCount | None:
        """Only where no number of GPUs was asked for. A reading of someone's own words may have put in the 1."""
        query, job = self.query, self.found.job
        names_no_number = job.gpus == job.tasks == 1 and (query.is_a_guess or not query.has_word("1"))
        is_a_count = query.verb == "free" and job.shape.is_typed and names_no_number
        return count_free(self.found) if is_a_count and self.found.is_finished else None

    def asked_again(self, query: Query) -> Query:
        """A command that names the 1 would get a yes or a no, in place of the count."""
        return query.but(words=tuple(word for word in query.words if word != "1")) if self.count else query

    def document(self, context: Context) -> Document:
        found = self.found
        headline = count_headline(found, self.count) if self.count else verdict_headline(context, found)
        is_a_no = found.verdict in ("waits", "never")
        parts, details = self._after_a_no(context, headline) if is_a_no else self._after_a_yes(context, headline)
        details.append(context.node_table(self.refusals, _near_miss_cells, title=tr("Nodes that won't take it")))
        details += _defaults_given(found)
        if quota_note := whose_quota(context, found):
            details.append(Note(quota_note))
        buttons, choices = self._buttons(context), self._choices(context)
        return Document(headline, parts, buttons, _TONES[found.verdict], choices=choices, details=details)

    def _after_a_yes(self, context: Context, headline: str) -> tuple[list[Part], list[Part]]:
        """Or a maybe. What is shown at once, and what under Details. Risks that find no room follow the table."""
        found = self.found
        warnings = list(risks(found, context.now))
        advice, more_advice = self._advice()
        first, rest = cut_to_length(headline, [*self._pace(), *warnings, *self._out_of_reach(), *advice])
        offers = _sure_first(found)
        parts: list[Part] = [*first, _offers_table(context, offers), *(line for line in rest if line in warnings)]
        details: list[Part] = [line for line in rest if line not in warnings]
        details += [*more_advice, *of_the_other_nodes(found, [it.offer for it in offers])]
        return parts, details

    def _after_a_no(self, context: Context, headline: str) -> tuple[list[Part], list[Part]]:
        """What is shown at once, and what under Details."""
        found = self.found
        causes = self._other_causes()
        weighty = [_cause_line(found, it) for it in causes if isinstance(it.reason, _WEIGHTY_CAUSES)]
        lesser = [_cause_line(found, it) for it in causes if not isinstance(it.reason, _WEIGHTY_CAUSES)]
        advice, more_advice = self._advice()
        lines = [*self._room_within_quota(), *_role_without_a_place(found), *weighty]
        lines += [*advice[:1], *self._pace(), *advice[1:]]
        stand_ins = [] if found.offers else list(_other_kinds_free(context, found))
        if found.job.shape.is_typed and not advice:
            lines, stand_ins = lines + stand_ins, []
        first, rest = cut_to_length(headline, lines)
        offers = _sure_first(found)
        details: list[Part] = [*rest, *lesser, *more_advice, *stand_ins, _offers_table(context, offers)]
        details += [*risks(found, context.now), *of_the_other_nodes(found, [it.offer for it in offers])]
        return [*first], details

    def _advice(self) -> tuple[list[Line], list[Part]]:
        """The soonest start and the best remedy on any cluster, and then all the rest."""
        soonest_first = sorted(self.advice, key=lambda advice: advice.likely_start)
        starts = [line for advice in soonest_first for line in advice.forecast_lines()]
        ranks = [judged.cluster for judged in self.found.best_first]
        best_first = sorted(self.advice, key=lambda advice: ranks.index(advice.cluster))
        remedies = [part for advice in best_first for part in advice.lines() if isinstance(part, Line)]
        rest = [*starts[1:], *remedies[1:], *(part for advice in best_first for part in advice.details())]
        return [*starts[:1], *remedies[:1]], rest

    def _pace(self) -> list[Line]:
        return list(self.sweep.lines()) if self.sweep else []

    def _out_of_reach(self) -> Iterator[Line]:
        if self.count and (number := self.count.out_of_reach):
            yield Line(tr_n("Your job can't use {n} of them now.", "Your job can't use {n} of them now.", number))

    def _room_within_quota(self) -> Iterator[Line]:
        found = self.found
        if self.room and len(found.job.roles) == 1 and isinstance(found.causes[0].reason, OverQuota):
            some, pods = figure(self.room), figure(self.copies)
            yield Line(tr("There is room for {number} of its {total} pods.", number=some, total=pods))

    def _choices(self, context: Context) -> list[Choice]:
        job = self.found.job
        if not job.shape.is_typed or job.shape.kind != "whole":
            return []

        def asking_for(label: str, **changes: Any) -> Action:
            request = typed_request(job.with_shape(replace(job.shape, **changes)))
            return context.button(label, str(request.but(verb=self.query.verb)))

        largest = {model: most for cluster in context.clusters for model, most in cluster.names.largest_nodes.items()}
        sizes = {job.shape.gpus, *(size for size in (1, 2, 4, 8, 16) if size <= max(largest.values(), default=1))}
        counts = {size: asking_for(gpus(size), gpus=size) for size in sorted(sizes)}
        names = {short_name(model).lower() for model in largest} | {job.shape.model or ""}
        models = {
            name: asking_for(name.upper() or tr("Any model"), model=name or None) for name in sorted({"", *names})
        }
        return [
            Choice(tr("GPUs"), list(counts.values()), counts[job.shape.gpus]),
            Choice(tr("Model"), list(models.values()), models[job.shape.model or ""]),
        ]

    def _buttons(self, context: Context) -> list[Action]:
        found, subject = self.found, self.query.subject
        if not found.job.shape.is_typed or found.verdict == "never":
            return []
        if found.placement is None:
            watch = context.button(tr("Tell me when it fits"), f"watch {subject or 1}")
            snippet = context.button(tr("Snippet"), f"snippet {subject}")
            return [watch, context.button(tr("When?"), f"when {subject or 1}"), snippet]
        cluster = found.best.cluster
        label = tr(SNIPPET_NAMES[cluster.snapshot.profile.file_format])
        return [context.button(label, f"snippet {subject}", cluster)]

    def _other_causes(self) -> list[Cause]:
        """The causes that neither the headline nor a near miss shows."""
        shown: list[Reason] = [self.found.causes[0].reason]
        for _, _, refusal in self.refusals[:_MOST_MISSES_COMPARED]:
            shown += [reason for reason in refusal.reasons if not isinstance(reason, (OverQuota, *_WEIGHTY_CAUSES))]
        others = []
        for cause in self.found.causes:
            # "No node that it may use has enough" only repeats why the near misses are no use.
            says_nothing_new = isinstance(cause.reason, TooFewFree) and cause.reason.better_nodes_excluded
            if cause.reason not in shown and not says_nothing_new:
                shown.append(cause.reason)
                others.append(cause)
        return others


def answer(query: Query, context: Context) -> Free:
    found = search(query, context)
    in_need = [] if found.verdict == "fits" else found.clusters
    advice = [advice_for(context, found.job, judged) for judged in in_need]
    return Free(query, found, advice, sweep_of(context, *found.best))


def _sure_first(found: Search) -> list[OfferIn]:
    in_doubt = {it.cluster for it in found.clusters if not found.fits_on(it.cluster)}
    return sorted(found.offers, key=lambda it: (it.cluster in in_doubt, bool(it.offer.unjudged)))


def _cause_line(found: Search, cause: Cause) -> Line:
    text = on_its_cluster(found, cause)
    is_no_further_obstacle = isinstance(cause.reason, LacksOnly | NodeComing | MayGrow)
    return Line(as_sentence(text) if is_no_further_obstacle else tr("Also, {reason}.", reason=text))


def _offer_row(found: OfferIn) -> OfferRow:
    cluster, offer = found
    return OfferRow(
        cluster=cluster,
        node=offer.node.name,
        free=offer.free,
        resource=offer.pool.resource,
        model=offer.pool.model,
        partition=offer.admission.partition_name,
        until=Timestamp.of(offer.until.start) if offer.until else None,
        faults=[Words(trouble_text, fault) for fault in cluster.fleet.faults.get(offer.node.name, ())],
        doubts=unjudged_text(offer.unjudged),
    )


def _not_enough_row(found: Search, offer_in: OfferIn) -> NearMissRow:
    """A node that would take one member is only a near miss, if the whole job isn't sure to start."""
    cluster, offer = offer_in
    causes = found.judgement_on(cluster).causes
    reasons = [Words(in_full, reason) for reason in offer.unjudged or causes[:1]]
    return NearMissRow(cluster, offer.node.name, reasons)


def _with_too_few_gpus(found: Search) -> Iterator[NearMiss]:
    for cluster, _, judgement in found.clusters:
        for node, pool in sorted(judgement.survey.too_few_gpus, key=lambda short: -short[1].free):
            if pool.free:
                too_few = TooFewGpus(pool.kind, pool.vacant, judgement.survey.role.shape.gpus)
                yield cluster, node, Refusal(node, pool, (too_few,))


def _role_without_a_place(found: Search) -> Iterator[Line]:
    """Or else its reader would look for the cause among the workers."""
    survey = found.best.judgement.survey
    if not survey.role.shape.gpus and len(survey.job.roles) > 1 and survey.best_group is None:
        yield Line(tr("The pod that finds no node is {role}, which has no GPU.", role=survey.role.name))


def _defaults_given(found: Search) -> Iterator[Note]:
    """Says what the namespace adds, or else a cause would speak of amounts that the file doesn't have."""
    given, written = found.best.job.shape, found.job.shape
    if given.amounts != written.amounts:
        others = [resource_amount(it, given.needs[it]) for it in given.needs if it not in (*BASICS, *written.amounts)]
        amounts = listing([cpus(given.needs["cpu"]), size(given.needs["memory"]), *others], 5)
        if found.best.cluster.snapshot.api_server.limit_ranges_of(found.best.job.team):
            note = tr("With its namespace's defaults (a LimitRange), each pod asks for {amounts}.", amounts=amounts)
        else:
            note = tr("With its runtime class's overhead, a pod asks for {amounts}.", amounts=amounts)
        yield Note(note)


def _offers_table(context: Context, offers: list[OfferIn]) -> Part:
    rows = [(cluster, offer.node, offer) for cluster, offer in offers]
    return dataclasses.replace(context.node_table(rows, _offer_cells), button_per_row=True)


def _offer_cells(cluster: ClusterView, node: Node, offer: Offer) -> list[str]:
    total = max(offer.pool.total, offer.free)
    if offer.unjudged:
        free = tr("{free} of {total} free, not sure", free=offer.free, total=total)
    elif node.name in cluster.shaky:
        free = tr("{free} of {total} free, shaky", free=offer.free, total=total)
    else:
        free = tr("{free} of {total} free", free=offer.free, total=total)
    memory = f" · {size(node.free_of('memory'))}" if "memory" in node.allocatable else ""
    return [offer.pool.label, free, cpus(node.free_of("cpu")) + memory]


def _near_miss_cells(cluster: ClusterView, node: Node, refusal: Refusal) -> list[str]:
    return [gpus(refusal.pool.vacant, refusal.pool.kind), "; ".join(map(on_node, refusal.reasons))]


def _other_kinds_free(context: Context, found: Search) -> Iterator[Line]:
    """Slices and shares are a stand-in for one GPU, and whole GPUs for a kind that isn't here."""
    shape = found.job.shape
    for cluster, job, judgement in found.clusters:
        has_that_kind = judgement.survey.too_few_gpus or judgement.survey.refusals or judgement.survey.offers
        if found.job.gpus > 1 and (has_that_kind or shape.kind == "whole"):
            continue
        rows = [row for row in cluster.fleet.tally if row.kind != shape.kind and row.free]
        one_gpu = Job(
            (Role(Shape()),),
            team=job.team,
            user=job.user,
            traits=job.traits,
            seconds=job.seconds,
            partitions=job.partitions,
        )
        sizes = sizes_by_model(cluster.snapshot, one_gpu, numbers=(1,)) if rows else {}
        if others := [f"{row.free} × {row.label}" for row in rows if sizes.get(row.label)]:
            yield Line(tr("Free instead: {gpus}.", gpus=context.with_cluster(cluster, listing(others))))


QUESTION = Question(
    verb="free",
    answer=answer,
    options=JOB_OPTIONS,
    takes="words",
    read_words=with_job,
    canonical=as_a_request,
    examples={
        "free 4": mark("where 4 GPUs fit now"),
        "free 8 h100 nodes=2": mark("by model, or by 80gb or 1g.10gb; add same=block"),
        "free 2 cpu=16 mem=64G": mark(
            "also ns= or account=, tolerate=, partition=, user=, qos=, time=, priority= and pack"
        ),
        "free -f job.yaml": mark("a manifest or an sbatch script; in Slack, paste or attach it"),
    },
    more_examples={
        "free 80gb": mark("any GPU with that much memory or more"),
        "free 1g.10gb": mark("a MIG slice; also mig and shared"),
        "free 8 exclude=wrk-13": mark("on any node but that one; also a host list or a pattern"),
        "free 2 pack": mark("the fullest nodes first, to leave empty ones for large jobs"),
    },
    flags=("-f",),
    reads=("counts", "queue", "quota", "telemetry", "forecasts", "history", "asker"),
)
