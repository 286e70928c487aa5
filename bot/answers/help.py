"""The questions, by example."""

from bot.answers.document import Action, Answer, Heading, Line, Note, Part, Typed
from bot.answers.question import Question

_EXAMPLES = {
    "Find GPUs": {
        "": "what is free, at a glance",
        "free 4": "where 4 GPUs fit now",
        "free 8 h100 nodes=2": "by model, or by 80gb or 1g.10gb",
        "free 2 cpu=16 mem=64G": "also ns=, tolerate=, partition=, user=, qos=, time= and pack",
        "snippet 4 h100": "the pod or sbatch line to paste",
        "nodes": "the inventory; add a model, a pattern or summary",
    },
    "See who has them": {
        "busy": "holders per node; add node names or all",
        "node wrk-3": "one node in depth",
        "top user": "by team, user, group, model or partition",
        "idle": "held but unused",
        "me": "what you hold and wait for",
    },
    "Understand a wait": {
        "queue": "who waits, and why",
        "why train-42": "one job's cause, and what would start it",
        "quota": "limits and headroom; add a name",
        "health": "what is out",
        "report 7d": "where the GPU-hours went",
    },
}
_IN_SLACK = {
    "watch 8 h100": "one message when it fits; also watch node NAME and watch job NAME",
    "unwatch": "stop your watches",
    "mute wrk-3 4h": "silence its notices; unmute ends that",
    "dms off": "no direct messages unless you ask",
}


def answer(question: Question) -> Answer:
    sections = _EXAMPLES | ({"Be told, or not": _IN_SLACK} if question.asker.member else {})
    parts: list[Part] = []
    for title, examples in sections.items():
        parts += [Heading(title), *(Line([Typed(words), f"  {meaning}"]) for words, meaning in examples.items())]
    return Answer(
        "I tell you which GPUs are free, who holds the rest, and why a job waits.",
        [*parts, Note("Every question takes cluster=NAME. I only read: I never drain, cancel or book.")],
        [Action("Overview", "overview"), Action("Free", "free"), Action("Me", "me")],
    )
