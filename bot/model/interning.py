"""One object for equal values, as `sys.intern` gives for strings. A cluster has many things, and few different ones."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Protocol, TypeVar, cast

T = TypeVar("T", bound=Hashable)


class Interner(Protocol):
    def __call__(self, value: T, /) -> T: ...


def interner(most: int = 4096) -> Interner:
    """It remembers so many values. Each kind has its own, so that one whose values all differ crowds out no other."""
    return cast(Interner, lru_cache(most)(lambda value: value))
