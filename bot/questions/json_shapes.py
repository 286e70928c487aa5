"""The types of each result's JSON, from which its schema is made. A test holds every pinned answer against them."""

from functools import cache
from typing import Any, Literal, Required, TypedDict

import msgspec

Object = dict[str, Any]
Objects = list[Object]
Time = str | None  # RFC 3339


class Source(TypedDict):
    cluster: str
    observed_at: Time
    error: str | None
    via: str | None
    warnings: list[str]


class Answer(TypedDict, total=False):
    """Where no cluster could be read, it has no other keys."""

    version: Required[Literal[1]]
    sources: Required[list[Source]]


class Pool(TypedDict):
    resource: str
    kind: Literal["whole", "mig", "shared"]
    model: str | None
    memory_mib: int | None
    profile: str | None
    total: int
    held: int
    free: int
    unavailable: int
    unhealthy: int


class Node(TypedDict):
    cluster: str
    name: str
    state: str
    reason: str | None
    cards: int
    faults: list[str]
    usage_known: bool
    pools: list[Pool]


class Work(TypedDict):
    cluster: str
    team: str | None
    name: str
    id: str | None
    user: str | None
    gpus: int


class Holder(Work):
    node: str
    resource: str
    status: str | None
    devices: list[str]
    sharers: list[str]
    since: Time
    ends: Time


class Waiting(Work):
    reason: str
    explanation: str
    cause: str
    count: int
    since: Time
    starts: Time


class Job(Work):
    kind: str
    state: Literal["running", "half-started", "waiting"]
    members: int
    running: int
    nodes: list[str]


class Displaced(Work):
    outcome: Literal["moves", "waits", "lost", "blocks", "finishes"]
    gpus_elsewhere: int
    moves_to: dict[str, str]


class Reason(TypedDict):
    """With its figures."""

    code: str
    text: str
    cluster: str | None


class Remedy(TypedDict):
    command: str | None
    text: str


class Placement(TypedDict):
    cluster: str
    node: str
    role: str
    members: int


class Forecast(TypedDict):
    cluster: str
    id: str | None
    name: str | None
    likely: Time
    by: Time
    basis: str


class Offer(TypedDict):
    cluster: str
    node: str
    free: int
    resource: str
    model: str | None
    partition: str | None
    until: Time
    faults: list[str]


class Judged(Answer, total=False):
    verdict: Literal["fits", "waits", "never", "unknown"] | None
    causes: list[Reason]
    remedies: list[Remedy]
    gpus: int
    placement: list[Placement]
    preempts: Objects
    forecasts: list[Forecast]


class Free(Judged, total=False):
    fits: list[Offer]
    near_misses: Objects
    copies: int
    room: int
    unchecked: list[str]
    snippet: str | None


class Snippet(Free, total=False):
    cluster: str | None
    node: str | None


class Why(Judged, total=False):
    waiting: list[Waiting]
    jobs: list[Job]


class OneJob(Why, total=False):
    members: Objects
    could_be_preempted_by: list[str]


class When(Answer, total=False):
    forecasts: list[Forecast]
    sooner: Objects


class Overview(Answer, total=False):
    models: Objects
    fits_now: dict[str, bool]


class Nodes(Answer, total=False):
    nodes: list[Node]
    shapes: Objects
    partitions: Objects


class OneNode(Answer, total=False):
    nodes: list[Node]
    holders: list[Holder]


class Busy(Answer, total=False):
    holders: list[Holder]
    jobs: list[Job]


class Queue(Answer, total=False):
    waiting: list[Waiting]
    jobs: list[Job]
    forecasts: list[Forecast]


class Me(Answer, total=False):
    holders: list[Holder]
    waiting: list[Waiting]
    forecasts: list[Forecast]
    fits_now: dict[str, bool]
    user_seen: bool


class Top(Answer, total=False):
    by: str
    groups: Objects
    left_out: list[str]


class Idle(Answer, total=False):
    idle: Objects
    underused: Objects
    unknown: Objects
    reserved: Objects


class Quota(Answer, total=False):
    quotas: Objects
    details: Objects


class Health(Answer, total=False):
    out: Objects
    stranded: Objects
    maintenance: Objects
    odd_drivers: Objects


class Period(Answer, total=False):
    start: Time
    end: Time


class Report(Period, total=False):
    observed: float
    models: Objects
    teams: Objects
    forecasts: Object | None
    before: Object | None


class Impact(Answer, total=False):
    nodes: Objects
    jobs: list[Displaced]
    safe: bool
    race: bool
    other_blockers: Objects
    never_start: list[Job]
    empty_at: Time
    likely_empty_at: Time


class Map(Answer, total=False):
    map: Objects


class Incidents(Period, total=False):
    incidents: Objects
    repeat_offenders: Objects
    incomplete: list[str]


class Demand(Period, total=False):
    models: Objects


SHAPES: dict[str, Any] = {
    "overview": Overview,
    "free": Free,
    "snippet": Snippet,
    "nodes": Nodes,
    "busy": Busy,
    "node": OneNode,
    "job": OneJob,
    "top": Top,
    "idle": Idle,
    "me": Me,
    "queue": Queue,
    "why": Why,
    "when": When,
    "quota": Quota,
    "health": Health,
    "report": Report,
    "impact": Impact,
    "map": Map,
    "incidents": Incidents,
    "demand": Demand,
}


@cache
def schema_of(verb: str) -> Object:
    (reference,), definitions = msgspec.json.schema_components([SHAPES[verb]])
    own: Object = definitions.pop(reference["$ref"].rpartition("/")[2])
    return own | {"$defs": definitions}


@cache
def schema() -> Object:
    """Of any answer. `questions` has the one for each."""
    references, definitions = msgspec.json.schema_components(list(SHAPES.values()))
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "anyOf": list(references),
        "questions": dict(zip(SHAPES, references, strict=True)),
        "$defs": definitions,
    }
