"""Write PromQL, and ask it of Prometheus or of anything with its query API."""

import json
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct

from bot import config
from bot.errors import UpstreamError
from bot.model.text import clip
from bot.sources import http
from bot.sources.streams import LongList

_SHORTEST_STEP = 15  # seconds
_STEPS, _FINE_STEPS = 1000, 20_000  # at most, in one period


class Result(Struct, gc=False):
    metric: dict[str, str]
    value: tuple[float, str] = (0, "")
    values: tuple[tuple[float, str], ...] = ()  # in its place, for a range


class Data(Struct):
    result: list[Raw]


class Reply(Struct):
    data: Data | None = None
    error: str = ""


_RESULT = msgspec.json.Decoder(Result)


class Tagged(NamedTuple):
    """A result of a part of a query that was `tagged`."""

    tag: tuple[str, str]
    labels: dict[str, str]
    value: float


class Server:
    def __init__(self, settings: config.Prometheus) -> None:
        self._settings = settings

    def selector(self, name: str, *matchers: str) -> str:
        inside = ",".join(filter(None, [*matchers, self._settings.selector.strip("{} ")]))
        return f"{name}{{{inside}}}" if inside else name

    async def results(self, parts: Iterable[str], at: float) -> list[Tagged]:
        """Of several parts, each `tagged` with two words, in one query."""
        found = []

        def take(result: Result) -> None:
            first, second = result.metric.pop("statistic").split()
            found.append(Tagged((first, second), result.metric, float(result.value[1])))

        if query := " or ".join(parts):
            await self.query(query, take, at)
        return found

    async def query(self, query: str, take: Callable[[Result], None], at: float | None = None) -> None:
        def take_items(items: list[Raw]) -> None:
            for item in items:
                take(_RESULT.decode(item))

        settings = self._settings
        headers = dict(settings.headers)
        if settings.token_file:
            headers["Authorization"] = f"Bearer {http.read_token(settings.token_file)}"
        url = f"{settings.url.rstrip('/')}/api/v1/query"
        results = LongList("result", take_items)
        form = {"query": query} if at is None else {"query": query, "time": f"{at:.3f}"}
        status = 200
        try:
            status, body = await http.fetch(
                url, headers=headers, form=form, ca_file=settings.ca_file, take=results.take
            )
            reply = msgspec.json.decode(results.rest if status == 200 else body, type=Reply)
            take_items(reply.data.result if reply.data else [])
        except (ValueError, KeyError, RecursionError):
            reply = Reply(error="not a reply of the query API")
        if status != 200 or reply.data is None:
            raise UpstreamError(f"Prometheus answered {status}: {clip(reply.error, 200)}")


class Period(NamedTuple):
    """A query about it is asked at its end."""

    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def span(self) -> str:
        return span(self.seconds)

    @property
    def step(self) -> float:
        return max(_SHORTEST_STEP, self.seconds / _STEPS)

    @property
    def fine_step(self) -> str:
        return span(max(_SHORTEST_STEP, self.seconds / _FINE_STEPS))

    def after(self, seconds: float) -> "Period":
        return Period(self.start + seconds, self.end)

    def coverage(self, query: str) -> str:
        """The share of it in which the query has a value."""
        return f"count_over_time(({query})[{self.span}:{span(self.step)}]) * {self.step / self.seconds:f}"


def span(seconds: float) -> str:
    return f"{max(1, round(seconds * 1000))}ms"


def tagged(query: str, tag: str) -> str:
    """So that several queries can be joined with `or`, and their results told apart."""
    return f'label_replace({query}, "statistic", "{tag}", "", "")'


def equals(label: str, text: str) -> str:
    return f"{label}={json.dumps(text, ensure_ascii=False)}"


def matches(label: str, pattern: str) -> str:
    return f"{label}=~{json.dumps(pattern, ensure_ascii=False)}"


def any_of(texts: Iterable[str]) -> str:
    """A pattern for exactly these. `re.escape` also escapes spaces, which Prometheus would refuse."""
    return "|".join(re.sub(r"[][\\.+*?(){}|^$]", r"\\\g<0>", text) for text in sorted(set(texts)))
