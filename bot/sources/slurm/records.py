"""Slurm's JSON records, trimmed to the fields that we read, in shapes that fit every release."""

import logging
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from bot.errors import UpstreamError
from bot.model import Gap
from bot.model.interning import interner
from bot.model.text import clip
from bot.sources.files import Document

log = logging.getLogger(__name__)

T = TypeVar("T")
_NO_VALUE = 2**32 - 2
_interned = interner()


class AccountingError(UpstreamError):
    pass


class Record(Struct, gc=False):
    def share_values(self, names: Sequence[str]) -> None:
        """Keep one copy of equal values in these fields. That saves a third of the records' memory."""
        for name in names:
            value = getattr(self, name)
            if value:
                setattr(self, name, sys.intern(value) if isinstance(value, str) else _interned(value))


class Wrapped(Struct, frozen=True, gc=False):
    set: bool = False
    infinite: bool = False
    number: float = 0


Number = int | float | Wrapped | None
Words = str | tuple[str, ...] | None  # no list, which the garbage collector would have to walk


def number(value: Number) -> int | None:
    """None when unset or unlimited, however this release spells those."""
    if isinstance(value, Wrapped):
        value = value.number if value.set and not value.infinite else None
    if value is None:
        return None
    return int(value) if 0 <= value < _NO_VALUE or 2**32 <= value < 2**62 else None


def moment(value: Number) -> float | None:
    seconds = number(value)
    return float(seconds) if seconds else None


def words(value: str | Sequence[str] | None) -> list[str]:
    return [word for word in (value.split(",") if isinstance(value, str) else value or []) if word]


_ALIKE_IN_MANY_NODES = ("state", "state_flags", "gres", "gres_used", "partitions", "features", "active_features")


class NodeRecord(Record):
    name: str
    state: Words
    state_flags: Words = None
    gres: str | None = None
    gres_used: str | None = None
    partitions: Words = None
    cpus: int = 0
    sockets: int = 0
    cores: int = 0  # in each socket
    threads: int = 0  # in each core
    temporary_disk: int = 0
    effective_cpus: int | None = None
    alloc_cpus: int = 0
    real_memory: int = 0
    specialized_memory: int = 0
    alloc_memory: int = 0
    owner: str | None = None
    mcs_label: str | None = None
    features: Words = None
    active_features: Words = None
    reason: str | None = None
    reason_set_by_user: str | None = None
    reason_changed_at: Number = None
    boot_time: Number = None

    def __post_init__(self) -> None:
        self.share_values(_ALIKE_IN_MANY_NODES)

    @property
    def flags(self) -> set[str]:
        return {word.upper() for word in (*words(self.state), *words(self.state_flags))}

    @property
    def cpu_milli(self) -> int:
        return 1000 * (self.effective_cpus or self.cpus)


_ALIKE_IN_MANY_JOBS = (
    *("job_state", "cluster", "user_name", "group_name", "account", "qos", "partition", "nodes", "shared"),
    *("state_reason", "tres_req_str", "tres_alloc_str", "tres_per_node", "required_nodes", "excluded_nodes"),
    "gres_detail",
)


class JobRecord(Record):
    job_id: int
    job_state: Words
    name: str | None = None
    cluster: str | None = None
    user_name: str | None = None
    user_id: int | None = None
    group_name: str | None = None
    account: str | None = None
    qos: str | None = None
    partition: str | None = None
    nodes: str | None = None
    required_nodes: str | None = None
    excluded_nodes: str | None = None
    scheduled_nodes: str | None = None
    het_job_id: Number = None
    het_job_offset: Number = None
    features: str | None = None
    resv_name: str | None = None
    licenses: str | None = None
    shared: Words = None
    exclusive: Words | bool = None  # in place of `shared`, from 26.05
    gres_detail: tuple[str, ...] | None = None
    state_reason: str | None = None
    state_description: str | None = None
    dependency: str | None = None
    array_job_id: Number = None
    array_task_id: Number = None
    array_task_string: str | None = None
    array_max_tasks: Number = None
    deadline: Number = None
    exit_code: Any = None  # becomes a wait status
    derived_exit_code: Any = None  # that of its worst step
    failed_node: str | None = None  # from 23.02
    restart_cnt: int | None = None
    submit_time: Number = None
    start_time: Number = None
    end_time: Number = None
    time_limit: Number = None
    priority: Number = None
    node_count: Number = None
    max_nodes: Number = None
    tasks: Number = None
    tasks_per_core: Number = None
    sockets_per_node: Number = None
    tres_req_str: str | None = None
    tres_alloc_str: str | None = None
    tres_per_job: str | None = None
    tres_per_node: str | None = None
    tres_per_socket: str | None = None
    tres_per_task: str | None = None

    def __post_init__(self) -> None:
        self.share_values(_ALIKE_IN_MANY_JOBS)
        self.exit_code = wait_status(self.exit_code) if self.exit_code else 0
        self.derived_exit_code = wait_status(self.derived_exit_code) if self.derived_exit_code else 0


class ReservationRecord(Record):
    name: str
    node_list: str | None = None
    flags: Words = None
    users: str | None = None
    accounts: str | None = None
    groups: str | None = None
    licenses: str | None = None
    partition: str | None = None
    start_time: Number = None
    end_time: Number = None
    tres: str | None = None


Tree = dict[str, Any]
"""A record whose layout differs too much between releases for a struct: read it with `dig`."""


def dig(tree: Tree, *paths: str) -> Any:
    """The value at the first of these dotted paths that has one."""
    for path in paths:
        value: Any = tree
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None


def dig_number(tree: Tree, *paths: str) -> int | None:
    return number(msgspec.convert(dig(tree, *paths), Number))


def wait_status(value: Any) -> int:
    """An exit code times 256, plus a signal. Accounting, and from 23.11 the controller, give a record of the two."""
    if isinstance(value, dict) and value.keys() & {"status", "return_code"}:
        return 256 * _plain(value.get("return_code")) + _plain(dig(value, "signal.id", "signal.signal_id"))
    return _plain(value)


def _plain(value: Any) -> int:
    """Quicker than `dig_number`, since it is needed for every job."""
    if isinstance(value, dict):
        value = value.get("number") if value.get("set") else 0
    return value if isinstance(value, int) and 0 <= value < 2**16 else 0


@dataclass
class Replies:
    """What Slurm said, by whichever route."""

    nodes: list[NodeRecord] = field(default_factory=list)
    jobs: list[JobRecord] = field(default_factory=list)
    reservations: list[ReservationRecord] = field(default_factory=list)
    partitions: list[Tree] = field(default_factory=list)
    qos: list[Tree] = field(default_factory=list)
    associations: list[Tree] = field(default_factory=list)
    licences: dict[str, int] = field(default_factory=dict)  # how many there are of each
    topology: list[Tree] = field(default_factory=list)  # switches and blocks
    fair_shares: dict[tuple[str, str], float] = field(default_factory=dict)  # by account and user
    config: dict[str, str] | None = None  # slurm.conf's settings, where we can read them
    # By QOS, or by account, user and partition.
    minutes_spent: dict[tuple[str, ...], dict[str, int]] = field(default_factory=dict)
    cluster: str | None = None
    gaps: list[Gap] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # the first few unreadable records, each with its error

    def enforces(self, *rules: str) -> bool:
        """Whether AccountingStorageEnforce is known to have one of these."""
        return not {"all", *rules}.isdisjoint(words((self.config or {}).get("AccountingStorageEnforce", "").lower()))

    @property
    def ignores_accounts(self) -> bool:
        return self.config is not None and not self.enforces("associations", "limits", "safe", "qos", "wckeys")

    def add_items(self, what: str, items: list[Raw]) -> None:
        """Of a list of nodes or of jobs, while the rest of it is still arriving."""
        if what == "nodes":
            self.nodes += self._decoded(items, NodeRecord, "node")
        else:
            self.jobs += self._decoded(items, JobRecord, "job")

    def add_json(self, content: bytes) -> None:
        try:
            self.add(msgspec.json.decode(content, type=Document))
        except (ValueError, RecursionError) as error:
            raise UpstreamError(f"the reply is not Slurm's JSON ({error})") from None

    def add(self, document: Document) -> None:
        errors = msgspec.json.decode(document.get("errors", b"[]"))
        if errors and not ("nodes" in document and blames_accounting(str(errors))):  # nodes owe nothing to it
            kind = AccountingError if blames_accounting(str(errors)) else UpstreamError
            raise kind(f"Slurm reported an error: {_first_message(errors)}")
        if warnings := msgspec.json.decode(document.get("warnings", b"[]")):
            log.info("Slurm warns: %s", _first_message(warnings))
        meta = msgspec.json.decode(document.get("meta", b"{}"))
        self.cluster = dig(meta, "slurm.cluster") or self.cluster
        if "slurm_conf" in document:
            self.config = _as_scontrol_shows(msgspec.json.decode(document["slurm_conf"], type=Tree))
        self.nodes += self._each(document.get("nodes"), NodeRecord, "node")
        self.jobs += self._each(document.get("jobs"), JobRecord, "job")
        self.reservations += self._each(document.get("reservations"), ReservationRecord, "reservation")
        self.partitions += self._each(document.get("partitions"), Tree, "partition")
        self.qos += self._each(document.get("qos") or document.get("QOS"), Tree, "QOS")
        for licence in self._each(document.get("licenses"), Tree, "licence"):
            self.licences[str(dig(licence, "LicenseName", "name"))] = dig_number(licence, "Total", "total") or 0
        self.associations += self._each(document.get("associations"), Tree, "association")

    def skip(self, noun: str, error: Exception) -> None:
        record = f"{noun} ({clip(str(error), 120)})"
        if len(self.skipped) < 5 and record not in self.skipped:
            self.skipped.append(record)

    def _each(self, raw: Raw | None, shape: type[T], noun: str) -> list[T]:
        items = msgspec.json.decode(raw, type=list[Raw] | None) if raw else None
        return self._decoded(items or [], shape, noun)

    def _decoded(self, items: list[Raw], shape: type[T], noun: str) -> list[T]:
        decoder, records = msgspec.json.Decoder(shape, strict=False), []
        for item in items:
            try:
                records.append(decoder.decode(item))
            except msgspec.ValidationError as error:
                self.skip(noun, error)
        return records


def _as_scontrol_shows(config: Tree) -> dict[str, str]:
    shown = {}
    for name, value in config.items():
        if name == "JobDefaults":
            value = [f"{default.get('type')}={dig_number(default, 'value')}" for default in value or ()]
        if isinstance(value, dict):
            value = "UNLIMITED" if value.get("infinite") else value.get("number")
        shown[name] = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    shown.pop("MaxMemPerCPU", None)  # v0.0.45 gives MaxMemPerNode under this name
    return shown


def dig_factor(tree: Tree, path: str) -> float | None:
    value = dig(tree, path)
    if isinstance(value, dict):
        value = value.get("number") if value.get("set") else None
    return value if isinstance(value, int | float) and 0 <= value < _NO_VALUE else None


def blames_accounting(error: str) -> bool:
    """Up to 23.11, replies about jobs and nodes carry errors when slurmdbd is down."""
    return bool(re.search(r"(?i)slurmdb|NULL list|\b7000\b|persistent connection|connect to database", error))


def _first_message(entries: Any) -> str:
    first = entries[0] if isinstance(entries, list) else entries
    parts = [first.get("description"), first.get("error")] if isinstance(first, dict) else [first]
    return clip(": ".join(str(part) for part in parts if part) or str(first), 200)
