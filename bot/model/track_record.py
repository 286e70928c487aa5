"""What a cluster's history says of its nodes."""

from collections.abc import Mapping

from msgspec import Struct


class Shaky(Struct, frozen=True, gc=False):
    """A node that has failed so lately, or so often, that it is likely to fail again."""

    score: float  # its faults, each fading with age
    faults: int  # since `first`
    first: float
    last: float


class Back(Struct, frozen=True, gc=False):
    """When a node that is out should be back."""

    likely: float
    by: float
    is_planned: bool = False  # a maintenance window ends then


class TrackRecord(Struct, frozen=True):
    """By node. With no history, nothing is called shaky, or sound."""

    shaky: Mapping[str, Shaky] = {}  # the shakiest first
    back: Mapping[str, Back] = {}
