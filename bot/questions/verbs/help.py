"""The questions, by example; or one of them in depth."""

from collections.abc import Iterator, Mapping

from bot.errors import InputError
from bot.languages import mark, tr
from bot.model.hardware import short_name
from bot.model.text import clip
from bot.questions.context import Context
from bot.questions.parsing.grammar import question_named_in
from bot.questions.query import Query
from bot.questions.question import Prose, Question
from bot.questions.registry import SECTIONS, questions
from bot.wording.document import Action, Document, Facts, Heading, Line, Note, Part, Typed, command_button, tr_spans

_TERMS = {
    mark("QOS"): mark("a Slurm job's class, which sets its limits and priority"),
    mark("slice"): mark("a fixed part of one GPU, with its own memory (MIG)"),
    mark("share"): mark("a turn on a GPU that other jobs use too"),
}
OPTION_MEANINGS = {
    "nodes": mark("how many nodes; the number of GPUs is for each"),
    "tasks": mark("how many such jobs, as in a sweep or an array"),
    "same": mark("keep the nodes in one zone, block, rack, nvlink or other label"),
    "cpu": mark("CPUs on each node; by default one for each GPU"),
    "mem": mark("memory on each node, as in 64G; by default 1G for each GPU"),
    "time": mark("its time limit, as in 4h"),
    "ns": mark("a namespace or an account"),
    "user": mark("a user on the cluster"),
    "partition": mark("a Slurm partition"),
    "qos": _TERMS["QOS"],
    "priority": mark("a Kubernetes priority class"),
    "exclude": mark("leave out these nodes, as wrk-3,wrk-5 or gpu[01-04]"),
    "cuda": mark("only nodes whose driver supports this version of CUDA, as in 12.4"),
    "tolerate": mark("also use nodes with this taint, as KEY or KEY=VALUE"),
    "for": mark("how long the watch lasts; by default 1d"),
    "cluster": mark("only this cluster"),
}


def answer(query: Query, context: Context) -> Prose:
    text = " ".join(query.words)
    if len(query.words) > 2:
        raise InputError(tr("I have no help on “{words}”.", words=clip(text, 40)))
    verb = question_named_in(text)
    if verb and _has_help(questions()[verb]):
        return Prose(_help_on(questions()[verb]))
    for term, meaning in _TERMS.items():
        if text.lower() in (term.lower(), tr(term).lower()):
            return Prose(Document(f"{tr(term)}: {tr(meaning)}"))
    return Prose(_general_help(context))


def _general_help(context: Context) -> Document:
    """One phone screen: what people ask most, then the commands by name. Their examples are in the details."""
    commands = []
    examples: list[Part] = []
    for title, verbs in SECTIONS.items():
        section = [questions()[verb] for verb in verbs]
        usable = [it for it in section if _has_help(it) and (context.asker.member or not it.slack_only)]
        if not usable:
            continue
        commands.append((tr(title), ", ".join(question.verb for question in usable)))
        examples.append(Heading(tr(title)))
        examples += [line for question in usable for line in _example_lines(question.examples)]
    examples.append(Note(tr("Every question takes cluster=NAME. I only read: I never drain, cancel or book.")))

    first_steps = _first_steps(context)
    more = tr_spans("Or ask in your own words. To learn a command, try {command}.", command=Typed("help free"))
    terms = [Note(f"{tr(term)}: {tr(meaning)}") for term, meaning in _TERMS.items()]
    return Document(
        tr("Ask me what is free, when a job starts, or who has the GPUs."),
        [*_example_lines(first_steps), Line(more), Facts(commands)],
        [command_button(command) for command in first_steps],
        details=[*examples, *terms],
    )


def _has_help(question: Question) -> bool:
    return bool(question.examples or question.more_examples)


def _help_on(question: Question) -> Document:
    taken = (*question.options, "cluster") if question.is_about_clusters else question.options
    options = [(f"{name}=", tr(meaning)) for name, meaning in OPTION_MEANINGS.items() if name in taken]
    parts = [*_example_lines({**question.examples, **question.more_examples}), Facts(options) if options else None]
    return Document(tr("How to use {question}", question=question.verb), parts, [Action(tr("Help"), "help")])


def _example_lines(examples: Mapping[str, str]) -> Iterator[Line]:
    return (Line([Typed(words), "  " + tr(meaning)]) for words, meaning in examples.items())


def _first_steps(context: Context) -> dict[str, str]:
    """The three things that people ask most, with the clusters' own names in them where those are known."""
    free = "free"
    if node := next((node for _, node in context.nodes if node.pools), None):
        free = f"free {min(4, max(1, node.cards))} {short_name(node.pools[0].model).lower()}".strip()
    steps = {free: mark("is there room now?")}
    if waiting := next((job for cluster in context.clusters for job in cluster.snapshot.waiting), None):
        steps[f"when {waiting.id or waiting.name}"] = mark("when will it start?")
    else:
        steps["queue"] = mark("who waits, and why?")
    return steps | {"busy": mark("who has the GPUs?")}


QUESTION = Question(verb="help", answer=answer, takes="text", reads=())
