"""The first line of an answer about a job that has been judged."""

import itertools

from bot.languages import tr, tr_n
from bot.model import Job, Unjudged
from bot.model.reasons import NoSuchGpus, OverQuota, TooFewFree
from bot.model.refusals import NoSuchObject
from bot.questions.context import Context
from bot.questions.free_count import FreeCount
from bot.questions.misspellings import what_was_meant
from bot.questions.search import Cause, Search
from bot.wording.amounts import as_sentence, listing, node_count
from bot.wording.jobs import closeness_text, job_number, job_text, some_start_text
from bot.wording.reasons import in_full, over_quota
from bot.wording.statuses import unjudged_text

_WORDS_FOR_DOUBTS = 28  # of an answer's 60


def verdict_headline(context: Context, found: Search) -> str:
    if found.verdict == "fits":
        return _yes(context, found)
    if not found.job.gpus:  # what should say how many is wrong, or out of our sight
        return _main_cause(found)
    if found.verdict == "unknown":
        return _maybe(context, found)
    return _wrong_name(found) or _no(found)


def count_headline(found: Search, count: FreeCount) -> str:
    sentences = [count.text()]
    if count.free > 1 and found.verdict in ("fits", "unknown"):
        sentences.append(tr("The most on one node is {number}.", number=count.most_on_one_node))
    if found.verdict == "unknown":
        doubts, _ = doubts_behind(found)
        sentences += [tr("I can't be sure that your job would start."), *map(as_sentence, doubts)]
    elif found.verdict == "never":
        sentences += [tr("Your job can never start there."), _main_cause(found)]
    elif found.verdict == "waits" and count.free:
        sentences += [tr("But your job would have to wait."), _why_not_the_free_ones(found)]
    return " ".join(sentences)


def doubts_behind(found: Search) -> tuple[list[str], list[str]]:
    """Why the verdict is unknown: the doubts that a headline has room for, and the rest."""
    if found.verdict != "unknown":
        return [], []
    doubts = unjudged_text([cause.reason for cause in found.causes if isinstance(cause.reason, Unjudged)])
    words_so_far = itertools.accumulate(len(doubt.split()) for doubt in doubts)
    shown = max(1, sum(words <= _WORDS_FOR_DOUBTS for words in words_so_far))
    return doubts[:shown], doubts[shown:]


def _why_not_the_free_ones(found: Search) -> str:
    """That too few are free would contradict the count, so then the reason is that of a node that has some."""
    if isinstance(found.causes[0].reason, TooFewFree):
        for miss in found.best.judgement.survey.near_misses():
            if miss.pool.free:
                return as_sentence(in_full(miss.reasons[0]))
    return _main_cause(found)


def _main_cause(found: Search) -> str:
    return as_sentence(on_its_cluster(found, found.causes[0]))


def _wrong_name(found: Search) -> str:
    """Where the job names something that isn't there, that is the whole answer."""
    if found.verdict != "never":  # an autoscaler may yet bring it
        return ""
    reason, shape, meant = found.causes[0].reason, found.job.shape, what_was_meant(found)
    if meant and shape.is_typed and shape.model and isinstance(reason, NoSuchGpus):
        return tr("There is no {model} here.", model=shape.model.upper()) + meant
    return _main_cause(found) + meant if meant or isinstance(reason, NoSuchObject) else ""


def _best_nodes(context: Context, found: Search) -> str:
    placement = found.best.judgement.placement
    return context.with_cluster(found.best.cluster, listing(placement.nodes if placement else [], 4))


def _yes(context: Context, found: Search) -> str:
    job, number = job_text(found.job), job_number(found.job)
    best = _best_nodes(context, found)
    if (starting := found.best.judgement.survey.job.members) < found.job.members:
        return as_sentence(some_start_text(found.job, starting, best))
    if starting > 1:
        if found.closeness:
            best += f", {closeness_text(found.closeness)}"
        return tr_n("{job} fits now. Best: {best}", "{job} fit now. Best: {best}", number, job=job, best=best)
    nodes = sum(not it.offer.unjudged for it in found.offers)
    if nodes > 1:
        return tr_n(
            "{job} fits now on any of {nodes}. Best: {best}",
            "{job} fit now on any of {nodes}. Best: {best}",
            number,
            job=job,
            nodes=node_count(nodes),
            best=best,
        )
    return tr_n("{job} fits now on {node}", "{job} fit now on {node}", number, job=job, node=best)


def _maybe(context: Context, found: Search) -> str:
    doubts, _ = doubts_behind(found)
    job, number = job_text(found.job), job_number(found.job)
    if found.best.judgement.placement is None:
        return tr_n(
            "I can't tell whether {job} would fit: {doubts}.",
            "I can't tell whether {job} would fit: {doubts}.",
            number,
            job=job,
            doubts="; ".join(doubts),
        )
    may_fit = tr_n(
        "{job} may fit now on {nodes}, but I can't be sure.",
        "{job} may fit now on {nodes}, but I can't be sure.",
        number,
        job=job,
        nodes=_best_nodes(context, found),
    )
    return " ".join([may_fit, *map(as_sentence, doubts)])


def _no(found: Search) -> str:
    hardest = found.causes[0]
    best_causes = found.best.judgement.causes
    if isinstance(hardest.reason, OverQuota) and all(isinstance(reason, OverQuota) for reason in best_causes):
        over = tr("The GPUs are free, but you would be {over_quota}.", over_quota=over_quota(hardest.reason))
        return " ".join([over, tr("Waiting won't help.")]) if found.verdict == "never" else over
    no = _does_not_fit(found.job, never=found.verdict == "never")
    if (least := found.best.judgement.survey.job.members) < found.job.members:
        no += " " + tr_n("It needs only {n} pod to start.", "It needs only {n} pods to start.", least)
    return f"{no} {_main_cause(found)}"


def _does_not_fit(job: Job, never: bool) -> str:
    asked, number = job_text(job), job_number(job)
    needs_one_node = job.members == 1 and job.shape.gpus > 1 and not job.may_use_more_nodes
    if never and needs_one_node:
        return tr_n("{job} can never fit on one node.", "{job} can never fit on one node.", number, job=asked)
    if never:
        return tr_n("{job} can never fit.", "{job} can never fit.", number, job=asked)
    if needs_one_node:
        return tr_n("{job} doesn't fit on one node now.", "{job} don't fit on one node now.", number, job=asked)
    return tr_n("{job} doesn't fit now.", "{job} don't fit now.", number, job=asked)


def on_its_cluster(found: Search, cause: Cause) -> str:
    """A cause in words, with its cluster's name unless it holds on every cluster that has any causes."""
    clusters = {other.cluster for other in found.causes}
    clusters_with_it = {other.cluster for other in found.causes if other.reason == cause.reason}
    if cause.cluster is None or clusters_with_it == clusters:
        return in_full(cause.reason)
    return tr("on {cluster}, {reason}", cluster=cause.cluster.name, reason=in_full(cause.reason))
