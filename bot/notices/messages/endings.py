"""The messages about jobs that have ended: around the account that `job` gives."""

from collections import Counter
from dataclasses import replace

from bot.languages import figure, mark, tr, tr_n
from bot.model.alerts import Alert, ToldCode
from bot.model.arrays import array_of
from bot.model.job_runs import JobRun
from bot.model.records import Watch
from bot.notices import job_alerts, watches
from bot.notices.messages.owners import opt_out_button
from bot.notices.messages.shared import sentences
from bot.questions.query import DETAILS
from bot.wording.amounts import as_sentence, listing
from bot.wording.brevity import cut_to_length
from bot.wording.document import Action, Document, Line, Note, tr_spans

_TALLIES: dict[ToldCode, str] = {
    # Translators: this and the next ten count the jobs of an array by how they ended.
    "out_of_memory": mark("out of memory: {number}"),
    "time_limit": mark("out of time: {number}"),
    "preempted": mark("preempted: {number}"),
    "evicted": mark("evicted: {number}"),
    "requeued": mark("put back in the queue: {number}"),
    "node_failed": mark("node failed: {number}"),
    "gpu_fault": mark("GPU fault: {number}"),
    "refused_by_node": mark("refused by a node: {number}"),
    "exit": mark("exited with an error: {number}"),
    "wasted": mark("GPUs mostly unused: {number}"),
    "unknown": mark("cause unknown: {number}"),
}


def to_owner(alert: Alert, account: Document | None) -> Document:
    """Without an account, it says only what the scheduler did."""
    if account and alert.ended:
        first = _as_a_message(account, alert.cluster, alert.ended, opt_out_button(alert.kind))
    else:
        first = job_alerts.message(alert)
    return first if len(alert.jobs) == 1 else _of_several(alert, first)


def to_follower(watch: Watch, account: Document | None) -> Document:
    if not (account and watch.cluster and watch.run):
        return watches.post_for(watch).document
    closing = tr("That ends your watch.")
    if watch.run.id.startswith(f"{watch.name}_"):
        closing = sentences(tr("All of {job} has ended, and this is one of its tasks.", job=f"#{watch.name}"), closing)
    account = replace(account, parts=[*account.parts, Note(closing)])
    return _as_a_message(account, watch.cluster, watch.run)


def _as_a_message(account: Document, cluster: str, run: JobRun, *buttons: Action) -> Document:
    details = Action(tr("Details"), f"job {run.id} cluster={cluster} {DETAILS}")
    actions = [*account.actions, details, *buttons]
    return Document(account.headline, [*account.parts, Note(cluster)], actions, account.tone)


def _of_several(alert: Alert, first: Document) -> Document:
    labels = list(dict.fromkeys(told.label for told in alert.jobs.values()))
    names = listing(labels, 2)
    array = array_of(alert.job_id)
    if array and len(labels) == 1 and all(array_of(job) == array for job in alert.jobs):
        names += f" #{array}"
    codes = Counter(told.code if told.code in _TALLIES else "unknown" for told in alert.jobs.values())
    number = codes.total()
    if codes["wasted"] == number:
        headline = tr_n(
            "{n} job left its GPUs mostly unused: {names}.",
            "{n} jobs left their GPUs mostly unused: {names}.",
            number,
            names=names,
        )
        tally = []
    else:
        headline = tr_n("{n} job ended badly: {names}.", "{n} jobs ended badly: {names}.", number, names=names)
        counts = [tr(_TALLIES[code], number=figure(jobs)) for code, jobs in codes.most_common()]
        tally = [Line(as_sentence("; ".join(counts)))]
    example = Line(tr_spans("The first: {account}", account=first.headline))
    advice, _ = cut_to_length(headline, [it for it in first.body if isinstance(it, Line)], [*tally, example])
    *about_the_first, opt_out = first.actions
    actions = [*about_the_first, Action(tr("All my jobs"), f"me cluster={alert.cluster}"), opt_out]
    return Document(headline, [*tally, example, *advice, Note(alert.cluster)], actions, "warning")
