"""Everything that we know of one cluster, kept up to date one object at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Set
from functools import cache, partial
from typing import Any, NamedTuple

import msgspec
from msgspec import structs

from bot.config import Kubernetes
from bot.model import Gap, Job, Member, Node, Snapshot
from bot.model.text import clip, natural
from bot.model.volumes import Storage, StorageLimit
from bot.sources.kubernetes import (
    channels,
    claims,
    controllers,
    dra,
    gpu_tolerations,
    kinds,
    kueue_queues,
    objects,
    refused_pods,
    waiting,
)
from bot.sources.kubernetes.assembly import Surroundings, Usage, assemble, file_or_remove
from bot.sources.kubernetes.endings import Endings
from bot.sources.kubernetes.kinds import ObjectKind
from bot.sources.kubernetes.nodes import Host
from bot.sources.kubernetes.pods import EndedPod, GpuPod, Unbound
from bot.sources.kubernetes.profile import profile
from bot.sources.kubernetes.quotas import with_gpus_told_apart
from bot.sources.kubernetes.rules import Rules, rules_in
from bot.sources.kubernetes.topology import topology_of

_STEP = 100  # nodes rebuilt, or ten times as many records replaced, between two chances for a question to be heard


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


def _malformed(item: msgspec.Raw, why: str) -> Keyed:
    try:
        rough = msgspec.json.decode(item, type=_Identified)
    except (ValueError, RecursionError):
        rough = _Identified()
    meta, spec = rough.metadata, rough.spec if isinstance(rough.spec, dict) else {}
    key = f"{meta.namespace}/{meta.name}" if meta.namespace else str(meta.name)
    return Keyed(key, str(meta.resource_version), Malformed(why, str(spec.get("nodeName", ""))))


class Inventory:
    def __init__(self, settings: Kubernetes) -> None:
        self.settings = settings
        self.records: dict[str, dict[str, Any]] = {kind.name: {} for kind in kinds.FOLLOWED}
        self.unread: dict[str, Gap] = {}  # the absent kinds that the cluster may well have
        self.absent: set[str] = set()  # kinds that this source doesn't have at all
        self.dra_version = "v1"
        self.endings = Endings()
        self._malformed: dict[tuple[str, str], Malformed] = {}  # by kind and key
        self._probed: Mapping[str, tuple[str, int]] = {}  # the model and MiB of a node's GPUs, by its uid

        # Indexes of the records, which `_index` keeps up to date.
        self._usage: dict[str, Usage] = defaultdict(Usage)  # by node
        self._unbound: dict[str, Unbound] = {}
        self._helpers: dict[str, Member] = {}  # pods without GPUs, of jobs that may have some
        self._with_volumes: dict[str, Member] = {}
        self._bound: Counter[tuple[str, str]] = Counter()  # the pods of each job, by team and name
        self._toleration_signs: Counter[gpu_tolerations.Sign | None] = Counter()
        self._slices: dict[str, dict[str, dra.Slice]] = defaultdict(dict)  # by node
        self._claims: dict[tuple[str, str], dict[str, claims.Claim]] = defaultdict(dict)  # by device pool
        self._pool_nodes: dict[tuple[str, str], str] = {}  # the node of each device pool
        self._channels: Counter[str] = Counter()  # by node: the IMEX channels that it offers, less those claimed
        self._newcomers: set[str] = set()  # nodes that we have never seen in working order

        # What is worked out from those, and kept until something that it rests on changes.
        self._nodes: dict[str, Node] = {}
        self._dirty: set[str] = set()  # the nodes to put together again
        self._around: Surroundings | None = None
        self._around_changed = True
        self._waiting: Callable[[], tuple[Job, ...]] | None = None
        self._rules: Rules | None = None
        self._storage: Storage | None = None
        self._unseen_storage: Set[str] = set()

    def read(self, kind: ObjectKind, item: msgspec.Raw) -> Keyed:
        try:
            decoded = objects.decode(item, kind.shape)
            if not decoded.metadata.name:
                raise ValueError("it has no name")
            return Keyed(decoded.metadata.key, decoded.metadata.resource_version, kind.read(decoded, self.settings))
        except (ValueError, RecursionError) as error:
            return _malformed(item, clip(str(error), 120))

    def put(self, kind: ObjectKind, key: str, record: Any) -> None:
        """Add, change or (with None) remove. A malformed update leaves the last good version in place."""
        if isinstance(record, Malformed):
            if kind is kinds.ENDING_EVENTS:  # no count rests on it
                return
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
        for _ in self.replacing(kind, records):
            pass

    def replacing(self, kind: ObjectKind, records: Mapping[str, Any]) -> Iterator[None]:
        """Take a fresh listing whole, in steps, so that deletions missed during an outage disappear too.

        Those go last: halfway through, a GPU may be held twice, but is never wrongly free.
        """
        known = [*self.records[kind.name], *(key for name, key in self._malformed if name == kind.name)]
        for number, (key, record) in enumerate(records.items(), 1):
            self.put(kind, key, record)
            if number % (10 * _STEP) == 0:
                yield
        for number, key in enumerate(known, 1):
            if key not in records:
                self.put(kind, key, None)
            if number % (10 * _STEP) == 0:
                yield
        if kind.name in self.absent:
            self._rules = self._waiting = None
        self.absent.discard(kind.name)
        if self.unread.pop(kind.name, None):
            self._around_changed = True

    def give_up(self, kind: ObjectKind, gap: Gap | None) -> None:
        """This kind can't be read. With no gap, the cluster simply doesn't have it."""
        self.replace(kind, {})
        self.absent.add(kind.name)
        self._rules = self._waiting = None
        if gap:
            self.unread[kind.name] = gap
            self._around_changed = True

    def gpu_pods(self) -> Iterator[GpuPod]:
        return (pod for usage in self._usage.values() for pod in usage.gpu_pods.values())

    def nodes_that_refused_pods(self) -> list[str]:
        return list(refused_pods.by_node(self.endings.pods()))

    def is_running(self, name: str) -> bool:
        """Whether a job or a pod of that name runs on GPUs."""
        name = self.settings.workload_name(name)
        its_pods = (pod for pod in self.gpu_pods() if name in (pod.name, pod.job_name))
        return any(not pod.disrupted and pod.node in self.records["Node"] for pod in its_pods)

    def remember_probes(self, by_uid: Mapping[str, tuple[str, int]]) -> None:
        self._probed = dict(by_uid)
        self._dirty.update(self.records["Node"])

    def _index(self, kind: ObjectKind, key: str, record: Any, sign: int) -> None:
        """Add a record to the indexes, or with a sign of -1 take it out, and mark what that makes stale."""
        if kind is kinds.PODS:
            self._index_pod(key, record, sign)
        elif kind is kinds.NODES:
            self._dirty.add(key)
            self._around_changed = True
        elif kind is kinds.SLICES and record.pool[0] == channels.DRIVER:
            self._channels[record.node] += sign
        elif kind is kinds.SLICES:
            _file_under(self._slices, record.node, key, record, sign)
            self._pool_nodes.pop(record.pool, None)
            self._pool_nodes.update({s.pool: s.node for s in self._slices.get(record.node, {}).values()})
            self._dirty.add(record.node)
            self._around_changed = True
        elif kind is kinds.CLAIMS:
            self._channels.subtract(dict.fromkeys(record.channels, sign))
            for pool in {device[:2] for device in record.devices}:
                _file_under(self._claims, pool, key, record, sign)
                self._dirty.add(self._pool_nodes.get(pool, ""))
            self._waiting = None
        elif kind in (kinds.CLASSES, kinds.TAINT_RULES):
            self._dirty.update(self._slices)
            self._waiting = None
        elif kind in (kinds.NAMESPACES, kinds.MAINTENANCES):
            self._around_changed, self._waiting, self._rules = True, None, None
        elif kind.needed_for == "volumes":
            self._storage = None
        elif kind is kinds.WORKLOADS:
            self._waiting = self._rules = None
            if record.evicted and sign > 0:
                self.endings.note_eviction(record.evicted)
        elif kind is kinds.JOBS and record.ended:
            if sign > 0:
                self.endings.note_job(record.ended)
        elif kind is kinds.ENDING_EVENTS:
            self.endings.note_event(key, record if sign > 0 else None)
        elif kind.topic == "queue":
            self._waiting = None
        else:
            self._rules = None

    def _index_pod(self, key: str, pod: Member | Unbound | EndedPod, sign: int) -> None:
        if isinstance(pod, EndedPod):
            if sign > 0:
                self.endings.note_pod(pod)
            return
        if isinstance(pod, GpuPod):
            self._toleration_signs[pod.toleration] += sign
            if pod.disrupted and sign > 0:
                self.endings.note_pod(pod.disrupted)
        if isinstance(pod, Unbound):
            file_or_remove(self._unbound, key, pod, sign)
            self._waiting = None
        elif pod.owner:
            self._count_member(key, pod, sign)
        if isinstance(pod, Member) and pod.volume_claims:
            file_or_remove(self._with_volumes, key, pod, sign)
            self._storage = None
        if pod.node:
            usage = self._usage[pod.node]
            usage.add(key, pod, sign)
            if not usage.members and not usage.nominated:
                del self._usage[pod.node]
            self._dirty.add(pod.node)

    def _count_member(self, key: str, pod: Member, sign: int) -> None:
        job = pod.team, pod.job_name
        self._bound[job] += sign
        if not self._bound[job]:
            del self._bound[job]
        if not isinstance(pod, GpuPod):
            file_or_remove(self._helpers, key, pod, sign)
        if any(self.records[kind.name] for kind in (*kinds.GANGS, kinds.VOLCANO_JOBS)):
            self._waiting = None

    def _track_newcomer(self, name: str, old: Host | None, host: Host | None) -> None:
        if host is None or self._works(host):
            self._newcomers.discard(name)
        elif old is None and (self._around is not None or host.starting or host.hardware.silent):
            self._newcomers.add(name)

    def _works(self, host: Host) -> bool:
        has_gpus = bool(host.hardware.pools and not host.hardware.silent) or host.name in self._slices
        return has_gpus and not (host.closure and host.closure.state == "down")

    def rebuild_some(self) -> bool:
        """Bring some of the nodes that changed up to date. Returns whether any are left."""
        hosts: dict[str, Host] = self.records["Node"]
        if self._around_changed or self._around is None:
            around = self._surroundings()
            if around != self._around:
                self._dirty.update(hosts)
            self._around, self._around_changed = around, False
        for _ in range(min(_STEP, len(self._dirty))):
            name = self._dirty.pop()
            if name in hosts:
                self._nodes[name] = self._assemble(hosts[name], self._around)
            else:
                self._nodes.pop(name, None)
        return bool(self._dirty)

    def _assemble(self, host: Host, around: Surroundings) -> Node:
        if self._works(host):
            self._newcomers.discard(host.name)
        usage = self._usage.get(host.name) or Usage()
        return assemble(self._with_probe(host), usage, self._census(host.name), around, host.name in self._newcomers)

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
            namespace_owners={name: it.owner for name, it in self.records["Namespace"].items() if it.owner},
            maintenance={spec.node_name: spec.reason for spec in self.records["NodeMaintenance"].values()},
            with_unreadable_work={record.node for record in self._malformed.values()},
            pods_known="Pod" not in self.unread,
            claims_known="ResourceClaim" not in self.unread,
        )

    def _census(self, node: str) -> dra.Census | None:
        slices = [s for _, s in sorted(self._slices.get(node, {}).items())]
        if not any(s.gpus for s in slices):
            return None
        by_key = {key: claim for s in slices for key, claim in self._claims.get(s.pool, {}).items()}
        held = [by_key[key] for key in sorted(by_key)]
        return dra.census(slices, held, self.records["DeviceClass"], list(self.records["DeviceTaintRule"].values()))

    def _with_probe(self, host: Host) -> Host:
        if host.uid not in self._probed:
            return host
        model, memory_mib = self._probed[host.uid]
        pools = tuple(
            pool if pool.model else structs.replace(pool, model=model, memory_mib=pool.memory_mib or memory_mib)
            for pool in host.hardware.pools
        )
        return structs.replace(host, hardware=host.hardware._replace(pools=pools))

    def snapshot(self, observed_at: float) -> Snapshot:
        return self.prepare_snapshot(observed_at, stale={})()

    def prepare_snapshot(self, observed_at: float, stale: Mapping[str, Gap]) -> Callable[[], Snapshot]:
        """A function that finishes the snapshot. It works on copies, so it may run in a thread while events arrive."""
        while self.rebuild_some():
            pass
        if self._waiting is None:
            records = {kind.name: dict(self.records[kind.name]) for kind in waiting.KINDS}
            pods, bound, absent = list(self._unbound.values()), dict(self._bound), set(self.absent)
            self._waiting = cache(partial(waiting.all_waiting, pods, bound, records, absent, self.settings))
        if self._rules is None:
            self._rules = rules_in(self.records, self.absent, self.unread.keys())
        waiting_jobs, rules = self._waiting, self._rules
        nodes = {name: node for name, node in self._nodes.items() if node.pools}
        plain_nodes = [node for node in self._nodes.values() if not node.pools]
        batch_jobs: list[controllers.Controlled] = list(self.records["Job"].values())
        hosts: dict[str, Host] = dict(self.records["Node"])
        toleration_signs = self._toleration_signs.copy()
        unseen = self.absent | stale.keys()
        referable = {it.name: dict(self.records[it.name]) for it in kinds.REFERABLE if it.name not in self.unread}
        self.endings.note_dead_nodes(hosts, self._stranded(), observed_at)
        self.endings.name_preemptors(self.records["Pod"], self.gpu_pods(), observed_at)
        ended_pods, ended = self.endings.pods(), self.endings.prepare()
        unfinished = Snapshot(
            profile=profile(self.dra_version),
            observed_at=observed_at,
            other_nodes=frozenset(hosts.keys() - nodes.keys()),
            helpers=tuple(self._helpers.values()),
            short_of_pods=frozenset(self._jobs_short_of_pods()),
            quotas=with_gpus_told_apart(rules.quotas, self.settings),
            queues=rules.queues,
            queue_tree=rules.queue_tree,
            priorities=rules.priorities,
            disruption_budgets=rules.disruption_budgets,
            completions={it.job: it.sweep for it in batch_jobs if it.sweep},
            evictions_left={it.job: it.evictions_left for it in batch_jobs if it.evictions_left is not None},
            unseen_by_drains=tuple(it.name for it in (kinds.JOBS, kinds.BUDGETS) if it.name in unseen),
            with_a_free_channel=frozenset(() if "ResourceClaim" in self.unread else +self._channels),
            storage=self._storage_now(unseen, rules.storage_limits),
            teams=rules.namespaces,
            team_defaults=kueue_queues.default_queues(self.records["LocalQueue"]),
            gaps=(*self._gaps(), *stale.values()),
            usage_unknown=self.unread["Pod"].details[0] if "Pod" in self.unread else None,
        )

        def finish() -> Snapshot:
            for name, pods in refused_pods.by_node(ended_pods).items():
                if name in nodes:
                    nodes[name] = refused_pods.as_its_pods_show(nodes[name], pods, hosts[name].ready_since, observed_at)
            in_order = tuple(nodes[name] for name in sorted(nodes, key=natural))
            adds_tolerations = gpu_tolerations.are_added(
                toleration_signs, (node.labels for node in (*in_order, *plain_nodes))
            )
            return structs.replace(
                unfinished,
                ended=ended(),
                nodes=controllers.with_deadlines(in_order, batch_jobs),
                plain_nodes=tuple(sorted(plain_nodes, key=lambda node: natural(node.name))),
                topology=topology_of(in_order),
                api_server=structs.replace(
                    rules.api_server, adds_gpu_tolerations=adds_tolerations, referable=referable
                ),
                node_groups=rules.node_groups(in_order, plain_nodes),
                waiting=tuple(rules.with_true_reason(job) for job in waiting_jobs() if job.gpus),
                waiting_helpers=tuple(job for job in waiting_jobs() if not job.gpus),
            )

        return finish

    def _stranded(self) -> list[GpuPod]:
        """The pods of deleted nodes, which seem to run until they are collected a minute later."""
        deleted = self._usage.keys() - self.records["Node"].keys() if self.endings.sees_every_node else ()
        on_them = (self._usage[node].gpu_pods.values() for node in deleted if ("Node", node) not in self._malformed)
        return [pod for pods in on_them for pod in pods if pod.status != "not started"]

    def _storage_now(self, unseen: Set[str], limits: tuple[StorageLimit, ...]) -> Storage:
        def copy_of(kind: ObjectKind) -> dict[str, Any] | None:
            return None if kind.name in unseen else dict(self.records[kind.name])

        if self._storage is None or unseen != self._unseen_storage or limits != self._storage.limits:
            rooms = kinds.STORAGE_ROOMS.name  # which most drivers don't publish, so their absence hides nothing
            self._unseen_storage = unseen
            self._storage = Storage(
                claims=copy_of(kinds.VOLUME_CLAIMS),
                volumes=copy_of(kinds.VOLUMES),
                classes=copy_of(kinds.STORAGE_CLASSES),
                rooms=None if rooms in self.unread else tuple(self.records[rooms].values()),
                limits=limits,
                most_attached=copy_of(kinds.CSI_NODES),
                users=tuple(self._with_volumes.values()),
                shown=self.settings.workload_name,
                is_withheld=any(it.name in self.unread or it.name in unseen - self.absent for it in kinds.STORAGE),
            )
        return self._storage

    def _jobs_short_of_pods(self) -> Iterator[str]:
        for kind in controllers.KINDS:
            for controlled in self.records[kind].values():
                if (job := controlled.missing) and job.owner:
                    yield f"{job.team}/{job.owner.name}"

    def _could_matter(self, kind: ObjectKind) -> bool:
        """Some kinds are served by every cluster, and few have any use for them."""
        if kind in (kinds.TAINT_RULES, kinds.CLAIM_TEMPLATES):
            return bool(self._slices)
        return True

    def _gaps(self) -> Iterator[Gap]:
        for kind in kinds.ALL:
            if kind is not kinds.PODS and kind.name in self.unread and self._could_matter(kind):
                yield self.unread[kind.name]
        if uncounted := [host.uncounted for host in self.records["Node"].values() if host.uncounted]:
            resources = sorted({resource for of_a_node in uncounted for resource in of_a_node})
            yield Gap("counts", "uncounted", tuple(resources), count=len(uncounted))
        if self._malformed:
            skipped = [
                f"{kind} {key if kind == 'Node' else self.settings.workload_name(key)} ({record.cause})"
                for (kind, key), record in self._malformed.items()
            ]
            yield Gap("counts", "skipped", tuple(skipped))


def _file_under(index: dict[Any, dict[str, Any]], heading: Any, key: str, record: Any, sign: int) -> None:
    file_or_remove(index[heading], key, record, sign)
    if not index[heading]:
        del index[heading]
