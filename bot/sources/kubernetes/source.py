"""A live Kubernetes cluster: listed for one question, or followed under `serve`."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from typing import Any

from msgspec.structs import replace

from bot.config import Kubernetes
from bot.errors import UpstreamError
from bot.languages import tr_n
from bot.model import Gap, Scope, Snapshot, clock
from bot.sources.base import Check, Source
from bot.sources.kubernetes import ending_events, kinds, kubeconfig, permissions, probe
from bot.sources.kubernetes.api import Api, Refused
from bot.sources.kubernetes.inventory import Inventory
from bot.sources.kubernetes.kinds import ObjectKind
from bot.sources.kubernetes.listing import discover, go_without, list_records
from bot.sources.kubernetes.nodes import Host
from bot.sources.kubernetes.paging import HURRIED
from bot.sources.kubernetes.watch import RECHECK, Follower

_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")
_MOST_NODES_ASKED_SINGLY = 10


class KubernetesSource(Source):
    def __init__(self, settings: Kubernetes, poll_every: float) -> None:
        self.api = Api(settings)
        self.inventory = Inventory(settings)
        self._poll_every = poll_every
        self._followers: list[Follower] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._discovery: asyncio.Task[dict[str, str]] | None = None
        self._discovered_at = 0.0

    def follow(self) -> None:
        self.inventory.endings.trusts_events_alone = False
        self._followers = [
            Follower(self.api, self.inventory, kind, self._paths, self._poll_every, self._changed)
            for kind in kinds.FOLLOWED
        ]
        self._tasks = [asyncio.create_task(follower.run()) for follower in self._followers]

    async def fetch(self, scope: Scope) -> Snapshot:
        observed_at = await (self._followed() if self._followers else self._listed(scope))
        while self.inventory.rebuild_some():
            await asyncio.sleep(0)
        snapshot = await asyncio.to_thread(self.inventory.prepare_snapshot(observed_at, self._lost_watches()))
        return replace(snapshot, via=self.api.via)

    def default_team(self) -> str | None:
        return kubeconfig.find_context(self.api.settings.kubeconfig, self.api.settings.context).namespace

    async def enrich(self, memory_file: str) -> None:
        await probe.enrich(self.api, self.inventory, await self.fetch(Scope()), memory_file)

    def checks(self) -> AsyncIterator[Check]:
        return permissions.checks(self.api)

    async def close(self) -> None:
        tasks = [*self._tasks, *filter(None, [self._discovery])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.api.close()

    async def _paths(self) -> dict[str, str]:
        known = self._discovery
        if known is None or (known.done() and (known.exception() or time.monotonic() - self._discovered_at > RECHECK)):
            self._discovery = known = asyncio.create_task(discover(self.api))
            self._discovered_at = time.monotonic()
        return await asyncio.shield(known)

    def _changed(self) -> None:
        # Rebuilding as events arrive keeps that work away from the next question.
        if all(follower.tried.is_set() for follower in self._followers):
            self.inventory.rebuild_some()

    def _lost_watches(self) -> dict[str, Gap]:
        """By kind. The copy that we have of each is getting old."""
        lost = {}
        for follower in self._followers:
            if follower.error and follower.kind in kinds.ALL and follower.kind.name not in self.inventory.absent:
                lost[follower.kind.name] = follower.kind.gap("stale", follower.error)
        return lost

    async def _followed(self) -> float:
        vital = [follower for follower in self._followers if follower.kind.vital]
        for follower in self._followers:
            await follower.tried.wait()
            if error := next((f.error for f in vital if f.error), None):
                raise UpstreamError(error)
        return min(follower.heard_at for follower in vital if follower.heard_at is not None)

    async def _listed(self, scope: Scope) -> float:
        paths = await self._paths()
        wanted = [kind for kind in kinds.ALL if kind.topic in scope.topics or kind is kinds.NAMESPACES]
        for kind in (kind for kind in kinds.STORAGE if kind not in wanted):
            if "queue" in scope.topics:  # they say why a pod waits
                wanted.append(kind)
            else:
                self.inventory.give_up(kind, None)
        nodes = await self._list_named_nodes(scope.nodes, paths) if scope.nodes else None
        if nodes is not None:
            wanted.remove(kinds.NODES)

        async def read(kind: ObjectKind) -> None:
            selectors = _pod_selectors(scope, nodes) if kind is kinds.PODS else [kind.selector]
            try:
                self.inventory.replace(kind, await self._list(kind, paths, selectors))
            except UpstreamError as error:
                go_without(self.inventory, kind, error)

        try:
            async with asyncio.TaskGroup() as group:
                for kind in wanted:
                    group.create_task(read(kind))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        await self._list_successes_after_refusals(paths)
        if scope.job:
            await self._list_events_of(scope.job, paths)
        return clock.now()

    async def _list_events_of(self, typed: str, paths: dict[str, str]) -> None:
        """Of a job that has ended, they may be all that is left."""
        team, _, name = typed.lower().rpartition("/")
        if not _NAME.fullmatch(name) or self.inventory.is_running(name):
            return
        within = f",involvedObject.namespace={team}" if team in self.inventory.records["Namespace"] else ""
        selectors = [f"involvedObject.name={name}", *(f"reason={it}" for it in ending_events.OF_STOPPED_PODS)]
        try:
            events = await self._list(kinds.ENDING_EVENTS, paths, [selector + within for selector in selectors])
        except UpstreamError:
            return  # the pods and the Job still tell what they know
        its_own = {key: it for key, it in events.items() if key.partition("/")[2].startswith(name)}
        self.inventory.replace(kinds.ENDING_EVENTS, its_own)

    async def _list_successes_after_refusals(self, paths: dict[str, str]) -> None:
        """Pods that succeeded are many, and matter only where they may show that a node works again."""
        for node in self.inventory.nodes_that_refused_pods()[:_MOST_NODES_ASKED_SINGLY]:
            selector = f"status.phase=Succeeded,spec.nodeName={node}"
            for key, record in (await self._list(kinds.PODS, paths, [selector])).items():
                self.inventory.put(kinds.PODS, key, record)

    async def _list_named_nodes(self, names: tuple[str, ...], paths: dict[str, str]) -> list[str] | None:
        """The nodes that these names may mean, or None if it is simpler to read everything."""
        names = tuple({name for text in names for name in text.lower().split(",") if name})
        if len(names) > _MOST_NODES_ASKED_SINGLY or not all(map(_NAME.fullmatch, names)):
            return None
        try:
            hosts = await self._list(kinds.NODES, paths, [f"metadata.name={name}" for name in names])
            # A short or mistyped name needs the others, and so does judging a site's own taint.
            if len(hosts) < len(names) or any(isinstance(h, Host) and h.site_taints for h in hosts.values()):
                hosts = await self._list(kinds.NODES, paths, [""])
        except Refused:
            return None
        self.inventory.replace(kinds.NODES, hosts)
        short_names = {name.partition(".")[0] for name in names}
        return [name for name in hosts if name.partition(".")[0] in short_names]

    async def _list(self, kind: ObjectKind, paths: dict[str, str], selectors: list[str]) -> dict[str, Any]:
        def report(number: int) -> None:
            if kind is kinds.PODS:
                self.progress = tr_n("{n} pod", "{n} pods", number)

        if kind.name not in paths:
            raise Refused(404, "not served")
        records: dict[str, Any] = {}
        for selector in selectors:
            params = {"fieldSelector": selector} if selector else {}
            listed, _ = await list_records(self.api, self.inventory, kind, paths[kind.name], params, HURRIED, report)
            records |= listed
        return records


def _pod_selectors(scope: Scope, nodes: list[str] | None) -> list[str]:
    """Field selectors, each for one listing. Few questions need the pods that succeeded."""
    phase = [] if scope.job or scope.lists_endings else ["status.phase!=Succeeded"]
    if nodes is None:
        return [",".join(phase)]
    return [",".join([*phase, f"spec.nodeName={name}"]) for name in nodes]
