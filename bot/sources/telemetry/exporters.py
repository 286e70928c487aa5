"""Scrape the exporters directly."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import structs
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from bot.errors import UpstreamError
from bot.model import Device
from bot.sources import http
from bot.sources.telemetry.metrics import METRICS, Gatherer
from bot.sources.telemetry.window import from_each


class Target(NamedTuple):
    url: str
    host: str = ""  # its node, where we know better than the exporter


def read_exposition(text: str) -> list[Device]:
    # The parser is slow, and most of a page is of no use to us.
    wanted = "\n".join(line for line in text.splitlines() if line.partition("{")[0] in METRICS)
    gatherer = Gatherer()
    for family in text_string_to_metric_families(wanted):
        for sample in family.samples:
            gatherer.add(sample.name, sample.labels, sample.value)
    return [device for _, device in gatherer.devices()]


async def scrape(targets: Sequence[Target]) -> list[Device]:
    return await from_each(_scrape_one, targets)


async def _scrape_one(target: Target) -> list[Device]:
    url = URL(target.url)
    status, body = await http.fetch(str(url.with_path("/metrics") if url.path == "/" else url))
    if status != 200:
        raise UpstreamError(f"the exporter at {url.host} answered {status}")
    try:
        devices = await asyncio.to_thread(read_exposition, body.decode(errors="replace"))
    except ValueError as error:
        raise UpstreamError(f"the exporter at {url.host} sent unreadable metrics: {error}") from None
    return [
        structs.replace(device, hosts=tuple(filter(None, (target.host, *device.hosts, url.host)))) for device in devices
    ]
