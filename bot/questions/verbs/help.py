"""The questions, by example; or one of them in depth."""

from collections.abc import Iterator, Mapping

from bot.errors import InputError
from bot.languages import mark, tr, tr_as
from bot.model.hardware import short_name
from bot.model.text import clip
from bot.questions.context import Context
from bot.questions.parsing.grammar import question_named_in
from bot.questions.query import Query
from bot.questions.question import Prose, Question
from bot.questions.registry import SECTIONS, questions
from bot.wording.document import Action, Document, Facts, Heading, Line, Note, Part, Typed, command_button

_OPTIONS = {
    "nodes": mark("so many nodes, each with that many GPUs"),
    "same": mark("all of those in one zone, block, rack, nvlink domain or other node label"),
    "cpu": mark("CPUs on each node; by default one for each GPU"),
    "mem": mark("memory on each node, as in 64G; by default 1G for each GPU"),
    "time": mark("its time limit, as in 4h"),
    "ns": mark("a namespace or an account"),
    "user": mark("a user on the cluster"),
    "partition": mark("a Slurm partition"),
    "qos": mark("a Slurm QOS"),
    "priority": mark("a Kubernetes priority class"),
    "tolerate": mark("a taint, as KEY or KEY=VALUE"),
    "for": mark("how long the watch lasts; by default 1d"),
    "cluster": mark("only this cluster"),
}


def answer(query: Query, context: Context) -> Prose:
    text = " ".join(query.words)
    if len(query.words) > 2:
        raise InputError(tr("I have no help on “{words}”.", words=clip(text, 40)))
    verb = question_named_in(text)
    if verb and (questions()[verb].examples or questions()[verb].more_examples):
        return Prose(_help_on(questions()[verb]))
    return Prose(_general_help(context))


def _general_help(context: Context) -> Document:
    first_steps = _first_steps(context)
    parts: list[Part] = [*_example_lines(first_steps)]
    parts.append(Line(tr("Or ask in your own words. Add a question's name to help for more on it.")))
    for title, verbs in SECTIONS.items():
        usable = [questions()[verb] for verb in verbs if context.asker.member or not questions()[verb].slack_only]
        examples = [line for question in usable for line in _example_lines(question.examples)]
        parts += [Heading(tr(title)), *examples] if examples else []
    parts.append(Note(tr("Every question takes cluster=NAME. I only read: I never drain, cancel or book.")))
    buttons = [*map(command_button, first_steps), Action(tr("Overview"), "overview")]
    buttons += [Action(tr_as("button", "Free"), "free"), Action(tr_as("button", "Me"), "me")]
    return Document(tr("I tell you which GPUs are free, who holds the rest, and why a job waits."), parts, buttons)


def _help_on(question: Question) -> Document:
    taken = (*question.options, "cluster") if question.is_about_clusters else question.options
    options = [(f"{name}=", tr(meaning)) for name, meaning in _OPTIONS.items() if name in taken]
    parts = [*_example_lines({**question.examples, **question.more_examples}), Facts(options) if options else None]
    return Document(tr("How to use {question}", question=question.verb), parts, [Action(tr("Help"), "help")])


def _example_lines(examples: Mapping[str, str]) -> Iterator[Line]:
    return (Line([Typed(words), "  " + tr(meaning)]) for words, meaning in examples.items())


def _first_steps(context: Context) -> dict[str, str]:
    """Commands with the clusters' own names in them, and what each gives."""
    nodes = [node for _, node in context.nodes]
    if not nodes:
        return {}
    node = next((node for node in nodes if node.holders), nodes[0])
    model = short_name(node.pools[0].model).lower()
    steps = {
        f"free {min(4, max(1, node.cards))} {model}".strip(): mark("where that many of them fit now"),
        f"node {node.name}": mark("how that node is, and who is on it"),
    }
    waiting = next((job for cluster in context.clusters for job in cluster.snapshot.waiting), None)
    if waiting:
        return steps | {f"why {waiting.id or waiting.name}": mark("why that job waits")}
    return steps | {f"busy {model}".strip(): mark("who holds them")}


QUESTION = Question(verb="help", answer=answer, takes="text", reads=())
