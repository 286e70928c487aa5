"""What I hold, what I wait for, my headroom, and what I could start now."""

from dataclasses import replace

from bot.analysis.cluster import ClusterView
from bot.analysis.placement import first_fit
from bot.analysis.tally import SIZES
from bot.answers import quota
from bot.answers.busy import holder_data
from bot.answers.document import Answer, Line, Table, Typed
from bot.answers.question import Question, held, use_of
from bot.answers.queue import waited, waiting_data, why_action
from bot.answers.search import as_asker, resolve_names
from bot.model import Holder, Request, Waiting
from bot.wording import count, duration, listing


def answer(question: Question) -> Answer:
    asker, user, team = question.asker, question.command.option("user"), question.command.option("ns")
    if user or team:
        named, _ = resolve_names(question, Request(user=user, team=team))
        user, team = named.user, named.team
        asker = replace(asker, users=(user,) if user else (), teams=(team,) if team else ())
        question = replace(question, asker=asker)
    if not asker.users and not asker.teams:
        return _unmapped(asker.member)

    def is_mine(workload: Holder | Waiting) -> bool:
        # Work that names no user belongs to its whole team.
        return workload.user in asker.users or (workload.team in asker.teams and not (workload.user and asker.users))

    holding = [(view, holder) for view in question.views for holder in view.snapshot.holders if is_mine(holder)]
    waiting = [(view, entry) for view in question.views for entry in view.queue if is_mine(entry)]
    limits = [row for view in question.views for row in _limits(question, view)]
    startable = [
        size
        for size in SIZES
        if any(first_fit(view.snapshot, as_asker(question, view, Request(gpus=size))) for view in question.views)
    ]

    def holder_cells(row: tuple[ClusterView, Holder]) -> list[str]:
        view, holder = row
        node = view.nodes[holder.node]
        left = duration(holder.ends - question.now) if holder.ends else "-"
        use = use_of(view.activity.of_holder(node, holder))
        return [question.node_name(view, node.name), held(node, holder), use, left, holder.label]

    def waiting_cells(row: tuple[ClusterView, Waiting]) -> list[str]:
        return [str(row[1].gpus), waited(question, row[1]), f"{row[1].label}: {row[1].explanation}"]

    gpus = sum(h.gpus for view, h in holding if view.nodes[h.node].pool(h.resource).kind == "whole")
    holds = count(gpus, "GPU") if gpus or not holding else "only slices or shares"
    jobs = count(sum(entry.count for _, entry in waiting), "job")
    can_start = f"You could start a job of {listing([*map(str, startable)], 4, 'or')} now."
    return Answer(
        f"{listing([*asker.users, *asker.teams])}: {holds} held, {jobs} waiting.",
        [
            Line(can_start if startable else "You couldn't start a GPU job now."),
            Table(holding, holder_cells, ["node", "GPUs", "use/mem", "left", "job"], "Held"),
            Table(waiting, waiting_cells, ["GPUs", "waited", "why"], "Waiting", lambda row: why_action(question, *row)),
            quota.table(limits, "Quota"),
        ],
        data=lambda: {
            "holders": [holder_data(*row) for row in holding],
            "waiting": [waiting_data(*row) for row in waiting],
            "fits_now": {str(size): size in startable for size in SIZES},
        },
    )


def _limits(question: Question, view: ClusterView) -> list[quota.Row]:
    request = as_asker(question, view, Request())
    if not (request.user or request.team):
        return []
    return [row for row in quota.rows_for(view, request) if row.quota.counts_gpus]


def _unmapped(member: str | None) -> Answer:
    return Answer(
        "I don't know who you are on the clusters.",
        [
            Line(f'Ask whoever runs me to add YOUR-NAME = "{member}" under [people] in my config.'),
            Line(["Until then, say ", Typed("me user=YOUR-NAME"), "."]),
        ],
    )
