"""Everything that we know of one cluster, kept up to date one object at a time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import structs

from bot.config import Kubernetes
from bot.model import Gap, Job, Node, Quota, Snapshot
from bot.model.text import clip, natural
from bot.sources.kubernetes import dra, kinds, objects, quotas, waiting
from bot.sources.kubernetes.assembly import Surroundings, Usage, assemble
from bot.sources.kubernetes.kinds import ObjectKind
from bot.sources.kubernetes.nodes import Host
from bot.sources.kubernetes.pods import Unbound
from bot.sources.kubernetes.snippet import DIALECT


class Malformed(NamedTuple):
    cause: str
    node: str  # where it is bound, if it is a pod


class Keyed(NamedTuple):
    key: str
    version: str
    record: Any  # None when there is nothing to keep


class _Identity(objects.Object):
    name: Any = "?"
    namespace: Any = ""
    resource_version: Any = ""


class _Identified(objects.Object):
    metadata: _Identity = msgspec.field(default_factory=_Identity)
    spec: Any = None


class Inventory:
    def __init__(self, settings: Kubernetes) -> None:
        self.settings = settings
        self.records: dict[str, dict[str, Any]] = {kind.name: {} for kind in kinds.ALL}
        self.unread: dict[str, str] = {}  # by kind, why not
        self.absent: set[str] = set()  # kinds that this source doesn't have at all
        self._malformed: dict[tuple[str, str], Malformed] = {}
        self._usage: dict[str, Usage] = defaultdict(Usage)
        self._unbound: dict[str, Unbound] = {}
        self._slices: dict[str, dict[str, dra.Slice]] = defaultdict(dict)  # by node
        self._claims: dict[tuple[str, str], dict[str, dra.Claim]] = defaultdict(dict)  # by device pool
        self._pool_nodes: dict[tuple[str, str], str] = {}
        self._probed: Mapping[str, tuple[str, int]] = {}
        self._nodes: dict[str, Node] = {}
        self._newcomers: set[str] = set()  # nodes that we have never seen in working order
        self._dirty: set[str] = set()
        self._around: Surroundings | None = None
        self._around_changed = True
        self._waiting: tuple[Job, ...] | None = None
        self._quotas: tuple[Quota, ...] | None = None

    def read(self, kind: ObjectKind, raw: bytes | msgspec.Raw) -> Keyed:
        try:
            item = objects.decode(raw, kind.shape)
            if not item.metadata.name:
                raise ValueError("it has no name")
            return Keyed(item.metadata.key, item.metadata.resource_version, kind.read(item, self.settings))
        except (ValueError, RecursionError) as error:
            try:
                rough = msgspec.json.decode(raw, type=_Identified)
            except (ValueError, RecursionError):
                rough = _Identified()
            meta, spec = rough.metadata, rough.spec if isinstance(rough.spec, dict) else {}
            key = f"{meta.namespace}/{meta.name}" if meta.namespace else str(meta.name)
            return Keyed(
                key, str(meta.resource_version), Malformed(clip(str(error), 120), str(spec.get("nodeName", "")))
            )

    def put(self, kind: ObjectKind, key: str, record: Any) -> None:
        """Add, change or (with None) remove. A malformed update leaves the last good version in place."""
        if isinstance(record, Malformed):
            self._malformed[kind.name, key] = record
            self._around_changed = True
            return
        if self._malformed and (kind.name, key) in self._malformed:
            del self._malformed[kind.name, key]
            self._around_changed = True
        records = self.records[kind.name]
        old = records.get(key)
        if old == record:
            return
        if old is not None:
            del records[key]
            self._index(kind, key, old, -1)
        if record is not None:
            records[key] = record
            self._index(kind, key, record, +1)
        if kind is kinds.NODES:
            self._track_newcomer(key, old, record)

    def replace(self, kind: ObjectKind, records: Mapping[str, Any]) -> None:
        """Take a fresh listing whole, so that deletions missed during an outage disappear too."""
        known = [*self.records[kind.name], *(key for name, key in self._malformed if name == kind.name)]
        for key in known:
            if key not in records:
                self.put(kind, key, None)
        for key, record in records.items():
            self.put(kind, key, record)
        self.absent.discard(kind.name)
        if self.unread.pop(kind.name, None):
            self._around_changed = True

    def give_up(self, kind: ObjectKind, why: str | None) -> None:
        """This kind can't be read. With no reason, the cluster simply doesn't have it."""
        self.replace(kind, {})
        self.absent.add(kind.name)
        if why:
            self.unread[kind.name] = why
            self._around_changed = True

    def remember_probes(self, by_uid: Mapping[str, tuple[str, int]]) -> None:
        self._probed = dict(by_uid)
        self._dirty.update(self.records["Node"])

    def _index(self, kind: ObjectKind, key: str, record: Any, sign: int) -> None:
        if kind is kinds.PODS:
            if isinstance(record, Unbound):
                _file(self._unbound, key, record, sign)
                self._waiting = None
            if record.node:
                usage = self._usage[record.node]
                usage.add(key, record, sign)
                if not usage.pods and not usage.nominated:
                    del self._usage[record.node]
                self._dirty.add(record.node)
        elif kind is kinds.NODES:
            self._dirty.add(key)
            self._around_changed = True
        elif kind is kinds.SLICES:
            _file_under(self._slices, record.node, key, record, sign)
            self._pool_nodes.pop(record.pool, None)
            self._pool_nodes.update({s.pool: s.node for s in self._slices.get(record.node, {}).values()})
            self._dirty.add(record.node)
            self._around_changed = True
        elif kind is kinds.CLAIMS:
            for pool in {device[:2] for device in record.devices}:
                _file_under(self._claims, pool, key, record, sign)
                self._dirty.add(self._pool_nodes.get(pool, ""))
            self._waiting = None
        elif kind is kinds.CLASSES:
            self._dirty.update(self._slices)
        elif kind in (kinds.NAMESPACES, kinds.MAINTENANCES):
            self._around_changed, self._waiting = True, None
        elif kind.topic == "queue":
            self._waiting = None
        else:
            self._quotas = None

    def _track_newcomer(self, name: str, old: Host | None, host: Host | None) -> None:
        if host is None or self._works(host):
            self._newcomers.discard(name)
        elif old is None and (self._around is not None or host.starting or host.hardware.silent):
            self._newcomers.add(name)

    def _works(self, host: Host) -> bool:
        has_gpus = bool(host.hardware.pools and not host.hardware.silent) or host.name in self._slices
        return has_gpus and not (host.closure and host.closure.state == "down")

    def rebuild(self) -> None:
        """Bring the nodes that changed up to date."""
        hosts: dict[str, Host] = self.records["Node"]
        if self._around_changed or self._around is None:
            around = self._surroundings()
            if around != self._around:
                self._dirty.update(hosts)
            self._around, self._around_changed = around, False
        for name in self._dirty:
            host = hosts.get(name)
            if host and self._works(host):
                self._newcomers.discard(name)
            usage = self._usage.get(name) or Usage()
            node = host and assemble(
                self._with_probe(host), usage, self._census(name), self._around, name in self._newcomers
            )
            if node and node.pools:
                self._nodes[name] = node
            else:
                self._nodes.pop(name, None)
        self._dirty.clear()

    def _surroundings(self) -> Surroundings:
        common: set[tuple[str, str]] | None = None
        for host in self.records["Node"].values():
            if host.hardware.pools or host.name in self._slices:
                common = host.site_taints if common is None else common & host.site_taints
                if not common:
                    break
        return Surroundings(
            settings=self.settings,
            common_taints=common or set(),
            namespace_owners={name: owner for name, owner in self.records["Namespace"].items() if owner},
            maintenance={spec.node_name: spec.reason for spec in self.records["NodeMaintenance"].values()},
            with_unreadable_work={record.node for record in self._malformed.values()},
            pods_known="Pod" not in self.unread,
            claims_known="ResourceClaim" not in self.unread,
        )

    def _census(self, node: str) -> dra.Census | None:
        slices = [s for _, s in sorted(self._slices.get(node, {}).items())]
        if not any(s.gpus for s in slices):
            return None
        claims = {key: claim for s in slices for key, claim in self._claims.get(s.pool, {}).items()}
        return dra.census(slices, [claims[key] for key in sorted(claims)], self.records["DeviceClass"])

    def _with_probe(self, host: Host) -> Host:
        if host.uid not in self._probed:
            return host
        model, memory_mib = self._probed[host.uid]
        pools = tuple(
            pool if pool.model else structs.replace(pool, model=model, memory_mib=pool.memory_mib or memory_mib)
            for pool in host.hardware.pools
        )
        return structs.replace(host, hardware=host.hardware._replace(pools=pools))

    def snapshot(self, observed_at: float, via: str | None = None) -> Snapshot:
        self.rebuild()
        if self._waiting is None:
            self._waiting = tuple(sorted(self._all_waiting(), key=lambda job: (job.since or 0, job.team, job.name)))
        if self._quotas is None:
            self._quotas = tuple(self._all_quotas())
        return Snapshot(
            dialect=DIALECT,
            observed_at=observed_at,
            nodes=tuple(self._nodes[name] for name in sorted(self._nodes, key=natural)),
            other_nodes=frozenset(self.records["Node"].keys() - self._nodes.keys()),
            waiting=self._waiting,
            quotas=self._quotas,
            teams=frozenset(self.records["Namespace"]) or None,
            gaps=tuple(self._gaps()),
            usage_unknown=self.unread.get("Pod"),
            via=via,
        )

    def _all_waiting(self) -> Iterator[Job]:
        queued = list(self.records["Workload"].values())
        jobs = None if "Job" in self.absent else self.records["Job"]
        for job in (
            *waiting.unbound_pods(self._unbound.values(), self.records["ResourceClaim"], queued, self.settings),
            *waiting.refused_jobs(self.records["Event"].values(), jobs),
            *(workload.job for workload in queued),
        ):
            owner = None if job.user else self.records["Namespace"].get(job.team or "")
            yield structs.replace(job, user=owner) if owner else job

    def _all_quotas(self) -> Iterator[Quota]:
        def of(kind: ObjectKind) -> list[Quota]:
            return [quota for _, group in sorted(self.records[kind.name].items()) for quota in group]

        yield from of(kinds.QUOTAS)
        yield from of(kinds.CLUSTER_QUOTAS)
        yield from quotas.through_local_queues(of(kinds.CLUSTER_QUEUES), self.records["LocalQueue"])

    def _gaps(self) -> Iterator[Gap]:
        for kind in kinds.ALL:
            if kind is not kinds.PODS and kind.name in self.unread:
                holds_quotas = kind.topic == "quota" and kind is not kinds.NAMESPACES
                yield Gap(kind.topic, "unreadable", (self.unread[kind.name],), hides_rules=holds_quotas)
        if self._malformed:
            skipped = [
                f"{kind} {key if kind == 'Node' else self.settings.workload_name(key)} ({record.cause})"
                for (kind, key), record in self._malformed.items()
            ]
            yield Gap("counts", "skipped", tuple(skipped))


def _file(drawer: dict[str, Any], key: str, record: Any, sign: int) -> None:
    if sign > 0:
        drawer[key] = record
    else:
        del drawer[key]


def _file_under(index: dict[Any, dict[str, Any]], heading: Any, key: str, record: Any, sign: int) -> None:
    _file(index[heading], key, record, sign)
    if not index[heading]:
        del index[heading]
