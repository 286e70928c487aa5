"""cuda= in terms that a scheduler understands, for a snippet."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from bot.engine import Judgement
from bot.model import Node, Requirement, Shape
from bot.model.cuda import DRIVER_LABELS, RUNTIME_LABELS, Cuda, first_branch_with, parse_cuda, supports
from bot.model.narrowing import cuda_for, with_cuda
from bot.model.selectors import satisfies

_Choices = tuple[tuple[Requirement, ...], ...]


def with_cuda_spelled_out(shape: Shape, nodes: Sequence[Node], judgement: Judgement) -> Shape:
    """By labels where those pick just the right nodes, and else by leaving the others out by name.

    A node whose driver is unknown stays in only if the job is placed there, or if no node is known to do.
    """
    version = cuda_for(shape)
    wanted = parse_cuda(version)
    if wanted is None:
        return shape
    shape = with_cuda(shape, "")
    pools_on = judgement.survey.node_filter.pools_on
    placed = judgement.placement.nodes if judgement.placement else ()
    nodes = [node for node in nodes if shape.selects(node) and pools_on(node)]
    support = {node.name: supports(node.labels, version) for node in nodes}
    unknown = {name for name, answer in support.items() if answer is None}
    good = {name for name, answer in support.items() if answer}
    allowed = good | unknown.intersection(placed) if good else unknown

    for choices in _by_labels(wanted):
        picked = {node.name for node in nodes if any(satisfies(node.labels, choice) for choice in choices)}
        if picked and picked == allowed:
            both = tuple((*own, *choice) for own in shape.node_choices for choice in choices)
            return replace(shape, node_choices=both)
    return shape.leaving_out(*shape.left_out, *(name for name in support if name not in allowed))


def _by_labels(wanted: Cuda) -> Iterator[_Choices]:
    """Each still holds once the drivers are upgraded."""
    for name in RUNTIME_LABELS:
        major, minor = f"{name}.major", f"{name}.minor"
        if wanted.minor:
            same_major = Requirement(major, "In", (str(wanted.major),)), _at_least(minor, wanted.minor)
            yield same_major, (_at_least(major, wanted.major + 1),)
        else:
            yield ((_at_least(major, wanted.major),),)
    if branch := first_branch_with(wanted):
        for name in DRIVER_LABELS:
            yield ((_at_least(f"{name}.major", branch),),)


def _at_least(label: str, number: int) -> Requirement:
    return Requirement(label, "Gt", (str(number - 1),))
