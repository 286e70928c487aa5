"""cuda= and exclude= are rules among a shape's node choices, so that whatever heeds a selector heeds them."""

from msgspec.structs import replace

from bot.model.jobs import Shape
from bot.model.selectors import HAS_CUDA, Requirement


def cuda_for(shape: Shape) -> str:
    """The version that cuda= names, if any."""
    return next((rule.values[0] for choice in shape.node_choices for rule in choice if rule.operator == HAS_CUDA), "")


def with_cuda(shape: Shape, version: str) -> Shape:
    """This version, or none, in place of any that it needed before."""
    others = tuple(tuple(rule for rule in choice if rule.operator != HAS_CUDA) for choice in shape.node_choices)
    shape = replace(shape, node_choices=others)
    return shape.narrowed(Requirement("cuda", HAS_CUDA, (version,))) if version else shape


def narrowed_like(shape: Shape, other: Shape) -> Shape:
    """With the other's exclude= and cuda=. A launcher needs no driver."""
    return with_cuda(shape.leaving_out(*other.left_out), cuda_for(other) if shape.gpus else "")
