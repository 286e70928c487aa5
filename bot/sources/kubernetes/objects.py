"""Kubernetes objects, trimmed to the fields that we read. Decoding skips the rest."""

import math
from datetime import datetime
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from kubernetes.utils.quantity import parse_quantity
from msgspec import Struct, field

from bot.languages import tr
from bot.model import Requirement
from bot.model.text import clip

T = TypeVar("T")
Json = dict[str, Any]
Quantity = str | int | float
Quantities = dict[str, Quantity]


class Object(Struct, rename="camel", gc=False):
    pass


class Reference(Object):
    kind: str = ""
    name: str = ""
    namespace: str = ""
    api_version: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Object):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[Reference] = []

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Named(Object):
    metadata: Metadata = field(default_factory=Metadata)


class Condition(Object):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class Status(Object):
    conditions: list[Condition] = []

    def condition(self, name: str) -> Condition:
        for condition in self.conditions:
            if condition.type == name:
                return condition
        return Condition()


class Taint(Object):
    key: str = ""
    value: str = ""
    effect: str = ""
    time_added: str | None = None


class Expression(Object):
    key: str = ""
    scope_name: str = ""
    operator: str = ""
    values: list[str] = []


class Selector(Object):
    match_expressions: list[Expression] = []
    match_fields: list[Expression] = []
    match_labels: dict[str, str] = {}

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        equal = [Requirement(key, "In", (value,)) for key, value in self.match_labels.items()]
        expressions = (*self.match_expressions, *self.match_fields)
        return (*equal, *(Requirement(it.key, it.operator, tuple(it.values)) for it in expressions))


class NodeSelector(Object):
    node_selector_terms: list[Selector] = []


def decode(raw: bytes | msgspec.Raw, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(raw, type=shape)
    except msgspec.ValidationError:
        tidied = msgspec.json.encode(_tidied(msgspec.json.decode(raw)))
        return msgspec.json.decode(tidied, type=shape, strict=False)


def convert(tree: Any, shape: type[T]) -> T:
    return decode(msgspec.json.encode(tree), shape)


def at(tree: Json, *keys: str) -> Json:
    """The mapping at the end of these keys, or an empty one where any is missing."""
    for key in keys:
        tree = tree.get(key) or {}
        if not isinstance(tree, dict):
            raise ValueError(tr("{key} must be a mapping", key=key))
    return tree


def each(tree: Json, key: str) -> list[Json]:
    """The list of mappings under this key, or an empty one."""
    items = tree.get(key) or []
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise ValueError(tr("{key} must be a list of mappings", key=key))
    return items


def count(tree: Json, key: str, default: int = 1) -> int:
    """The whole number under this key. Raises ValueError for anything else."""
    value = tree.get(key)
    if value is None:
        return default
    if not str(value).isdecimal() or len(str(value)) > 10:
        raise ValueError(tr("{key} must be a whole number, not {value}", key=key, value=clip(str(value), 20)))
    return int(value)


def containers_in(pod_spec: Json) -> list[Json]:
    return [*each(pod_spec, "initContainers"), *each(pod_spec, "containers")]


def _tidied(value: Any, key: str = "") -> Any:
    """Drop nulls, which Go writes for empty collections, and quote what YAML left unquoted."""
    if isinstance(value, dict):
        as_text = key in ("labels", "annotations", "nodeSelector", "matchLabels", "nodeLabels")
        return {k: _tidied(v, "value" if as_text else k) for k, v in value.items() if v is not None}
    if isinstance(value, list):
        return [_tidied(item, "value" if key == "values" else "") for item in value]
    if key == "status" and isinstance(value, bool):
        return str(value)
    if key in ("value", "name", "namespace", "resourceVersion") and isinstance(value, int | float):
        return str(value).lower()
    return value


@lru_cache(maxsize=4096)
def amount(quantity: Quantity, scale: int = 1) -> int:
    """A quantity such as 500m or 2Gi, times `scale`, rounded up as the scheduler does."""
    try:
        number = parse_quantity(str(quantity))
        if 0 <= number < 2**63:
            return int(math.ceil(number * scale))  # noqa: RUF046
    except (ValueError, ArithmeticError):
        pass
    # The cache keeps no errors, so each is in its own reader's language.
    raise ValueError(tr("{text} is not a quantity", text=repr(str(quantity)[:40])))


def amount_of(resource: str, quantity: Quantity) -> int:
    """CPU in thousandths; everything else in its own unit."""
    return amount(quantity, 1000 if resource == "cpu" else 1)


def amounts(quantities: Quantities) -> dict[str, int]:
    """As `amount_of` each, without the cost of that call: every container of every pod comes through here."""
    return {name: amount(value, 1000 if name == "cpu" else 1) for name, value in quantities.items()}


@lru_cache(maxsize=256)  # a job's pods are listed together, and share their times
def epoch(timestamp: str | None) -> float | None:
    """A time that can't be read is unknown: it never changes a count."""
    try:
        seconds = datetime.fromisoformat(timestamp or "").timestamp()
    except (ValueError, OverflowError):
        return None
    return seconds if seconds > 0 else None
