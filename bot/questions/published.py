"""A result's JSON and its schema. Both come from the keys that it publishes, and a released key is never removed.

A key is a field marked `Published`, or a method marked `published` where only scripts should pay for it. Its value
is made of what msgspec encodes, such as lists of structs, and of `JsonValue`s.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar, get_args, get_origin, get_type_hints

import msgspec

T = TypeVar("T")

_MARK, _INCLUDED = "published", "included"
_LAST_TIME = 2**37  # schedulers write "never" as a time far beyond this

Published = Annotated[T, _MARK]
Included = Annotated[T, _INCLUDED]  # another result, whose keys are also these, unless this one has its own


class published(Generic[T]):
    """A property that is also a key."""

    def __init__(self, work_out: Callable[[Any], T]) -> None:
        self.work_out = work_out

    def __get__(self, result: object, _: type) -> T:
        return self.work_out(result)


class JsonValue:
    """It stays a value for those who lay an answer out, and has a simpler form for scripts."""

    schema: ClassVar[dict[str, Any]] = {"type": "string"}

    def json(self) -> object:
        return str(self)


class Timestamp(float, JsonValue):
    schema = {"type": "string", "description": "RFC 3339, in UTC"}

    @classmethod
    def of(cls, moment: float | None) -> Self | None:
        return cls(moment) if moment is not None and 0 < moment < _LAST_TIME else None

    def json(self) -> str:
        return datetime.fromtimestamp(self, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Words(JsonValue):
    """Text that is worded only when it is read, and so in the reader's language."""

    def __init__(self, say: Callable[[T], str], value: T) -> None:
        self._say: Callable[[Any], str] = say
        self._value: object = value

    def __str__(self) -> str:
        return self._say(self._value)


def published_by(result: object) -> dict[str, object]:
    kind: type = type(result)
    values: dict[str, object] = {}
    for name in _fields_of(kind, _INCLUDED):
        values |= published_by(getattr(result, name))
    return values | {key: getattr(result, key) for key in _keys_of(kind)}


def as_json(values: object) -> dict[str, Any]:
    """Turns a struct or a dict into plain JSON values."""
    json: dict[str, Any] = msgspec.to_builtins(values, enc_hook=lambda value: value.json(), str_keys=True)
    return json


@cache
def shape_of(result: type) -> type[msgspec.Struct]:
    """A struct with only a result's keys, from which msgspec can make its schema."""
    keys: dict[str, Any] = {}
    for kind in (*_fields_of(result, _INCLUDED).values(), result):
        keys |= _keys_of(kind)
    return msgspec.defstruct(result.__name__, list(keys.items()))


@cache
def _keys_of(result: type) -> dict[str, Any]:
    """The keys that a result publishes, each with its type."""
    keys = dict(_fields_of(result, _MARK))
    for ancestor in reversed(result.__mro__):
        for name, member in vars(ancestor).items():
            if isinstance(member, published):
                keys[name] = get_type_hints(member.work_out)["return"]
    return keys


@cache
def _fields_of(result: type, mark: str) -> dict[str, Any]:
    hints = get_type_hints(result, include_extras=True)
    return {name: get_args(it)[0] for name, it in hints.items() if get_origin(it) is Annotated and mark in get_args(it)}
