"""Slurm's strings for GPUs (GRES and TRES) and for host lists."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct

from bot.model.arrays import spans_in
from bot.model.hostlist import HostList
from bot.model.rules import LICENCES, MINUTES, OTHER_GRES, SLURM_UNITS

_ITEM = re.compile(r"(?:[^,(]|\([^)]*\))+")
_COUNT = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,6})?)([KMGTP]?)", re.IGNORECASE)
_NO_GRES = ("", "none", "n/a")
MOST_DEVICES = 1024  # on one node


class Gres(Struct, frozen=True, gc=False):
    name: str  # gpu or shard
    type: str | None
    count: int
    indices: tuple[int, ...] = ()
    per_device: tuple[int, ...] = ()  # shards in use on each device, from 23.11

    @property
    def resource(self) -> str:
        return f"{self.name}:{self.type}" if self.type else self.name


@lru_cache(maxsize=4096)
def parse_gres(text: str, names: tuple[str, ...] | None = ("gpu", "shard")) -> tuple[Gres, ...]:
    """The items of a node's GRES, a job's allocation or a job's request, with these names or with any."""
    items = []
    for item in _ITEM.findall(text.replace(":(null)", "").replace(";", ",")):
        spec, _, detail = item.strip().partition("(")
        name, *rest = re.split("[:=]", re.sub(r"^gres[:/]", "", spec))
        if name not in (names or [name]) or name.lower() in _NO_GRES:
            continue
        rest = [word for word in rest if word != "no_consume"]
        count = amount_in(rest.pop()) if rest and _COUNT.fullmatch(rest[-1]) else 1
        per_device = tuple(int(used) if used != "-" else 0 for used in re.findall(r"(\b\d{1,6}|-)/\d", detail))
        items.append(Gres(name, ":".join(rest) or None, count, _indices(detail), per_device))
    return tuple(items)


@lru_cache(maxsize=1024)
def other_gres(text: str) -> Mapping[str, int]:
    """Amounts of all but GPUs. One of a type counts under its plain name too."""
    amounts: Counter[str] = Counter()
    for gres in parse_gres(text, None):
        if gres.name not in ("gpu", "shard"):
            for name in dict.fromkeys((gres.name, gres.resource)):
                amounts[OTHER_GRES + name] += gres.count
    return +amounts


def amount_in(text: str, base_unit: str = "") -> int:
    """As in "4" or "1.5G"; 0 for anything else."""
    found = _COUNT.fullmatch(text)
    if not found:
        return 0
    return int(float(found[1]) * 1024 ** " KMGTP".index(found[2].upper() or base_unit or " "))


def _indices(detail: str) -> tuple[int, ...]:
    if not detail.startswith("IDX:"):
        return ()
    return tuple(index for span in spans_in(detail) for index in span[:MOST_DEVICES])[:MOST_DEVICES]


@lru_cache(maxsize=4096)
def parse_tres(text: str) -> Mapping[str, int]:
    """Amounts by the resource names of pools and quotas. "gpu" already includes every "gpu:TYPE"."""
    amounts = {}
    for item in text.split(","):
        name, _, value = item.partition("=")
        if name == "cpu":
            amounts["cpu"] = 1000 * amount_in(value)
        elif name == "node":
            amounts["nodes"] = amount_in(value)
        elif name == "mem":
            amounts["memory"] = amount_in(value, base_unit="M")
        elif name == "billing":
            amounts["billing"] = amount_in(value)
        elif name.startswith("license/"):
            amounts[name.removeprefix("license/") + LICENCES] = amount_in(value)
        elif re.fullmatch(r"gres/(gpu|shard)(:.+)?", name):
            amounts[name.removeprefix("gres/")] = amount_in(value)
        elif name.startswith(OTHER_GRES):
            amounts[name] = amount_in(value)
    return amounts


def gpus_in(tres: str) -> int:
    """The untyped count includes the typed ones."""
    items = parse_gres(tres, ("gpu",))
    return max(sum(it.count for it in items if it.type), sum(it.count for it in items if not it.type))


def tres_string(tres: Any) -> str:
    """slurmdbd's JSON gives TRES as a list, where a count that is unset is -1 or null."""
    if not isinstance(tres, list):
        return tres or ""
    return ",".join(
        f"{item['type']}{'/' if item.get('name') else ''}{item.get('name') or ''}={item['count']}"
        for item in tres
        if item["count"] is not None and item["count"] >= 0
    )


def minutes_in(tres: str) -> dict[str, int]:
    """The amounts of a limit that counts them times minutes."""
    return {name + MINUTES: amount // SLURM_UNITS.get(name, 1) for name, amount in parse_tres(tres).items()}


def expand_hosts(hosts: str) -> tuple[str, ...]:
    if "[" not in hosts:
        return tuple(filter(None, hosts.split(",")))
    try:
        return HostList(hosts).expand()
    except ValueError as error:
        raise ValueError(f"bad host list: {error}") from None


def hosts_in(hosts: str) -> tuple[str, ...]:
    """None of a list that is bad, or that sacct has cut off."""
    try:
        return () if hosts.endswith("+") else expand_hosts(hosts)
    except ValueError:
        return ()


def spread_evenly(gpus: int, hosts: Sequence[str]) -> list[tuple[str, int]]:
    """For where Slurm gives only a job's total."""
    return [(host, (gpus + len(hosts) - 1 - place) // len(hosts)) for place, host in enumerate(hosts)]
