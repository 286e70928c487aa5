"""Who holds what on one node, and what that leaves in each of its pools."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from bot.config import Kubernetes
from bot.model import Card, Member, Pool
from bot.model.nodes import MemberStatus
from bot.sources.kubernetes import dra, sharing, vendors
from bot.sources.kubernetes.claims import Claim
from bot.sources.kubernetes.nodes import Host
from bot.sources.kubernetes.pods import GpuPod
from bot.sources.kubernetes.pools import CARD_SLOTS
from bot.sources.kubernetes.vendors import NEURON_CORES, NVIDIA


class Holdings:
    def __init__(
        self, host: Host, pods: Mapping[str, GpuPod], settings: Kubernetes, namespace_owners: Mapping[str, str]
    ) -> None:
        self._host = host
        self._pods = dict(sorted(pods.items()))
        self._settings = settings
        self._namespace_owners = namespace_owners

    def count(self, devices: dra.Census | None) -> tuple[list[Pool], list[Member]]:
        hardware = self._host.hardware
        claimed = list(self._claim_holders(devices)) if devices else []
        if devices and (hardware.silent or not hardware.pools):
            # A pod that asks for nvidia.com/gpu here is served by a generated claim, which counts for it.
            return list(devices.pools), claimed

        holders = list(self._pod_holders())
        # Where a device plugin and a DRA driver publish the same cards, what either gave out is gone.
        holders += [replace(holder, resource=hardware.pools[0].resource) for holder in claimed]
        if hardware.neuron_cores:
            return self._count_neuron(holders)
        return [self._with_cards(pool) for pool in self._pools_with(holders)], holders

    def _pools_with(self, holders: Sequence[Member]) -> list[Pool]:
        pools = {pool.resource: pool for pool in self._host.hardware.pools}
        held: Counter[str] = Counter()
        for holder in holders:
            held[holder.resource] += holder.gpus
        for resource, gpus in held.items():
            pool = pools.get(resource) or self._retired_pool(resource)
            pools[resource] = pool.counted(total=pool.total, healthy=pool.total - pool.unhealthy, held=gpus)
        return list(pools.values())

    def _retired_pool(self, resource: str) -> Pool:
        """Pods outlive a resource that the node no longer advertises."""
        return Pool(
            resource, vendors.kind_of(resource, self._settings) or "whole", profile=vendors.profile_in(resource)
        )

    def _count_neuron(self, holders: Sequence[Member]) -> tuple[list[Pool], list[Member]]:
        """Cores are charged to the devices that they are on. Their own pool has room, but adds to no total."""
        (pool,), cores_each = self._host.hardware.pools, self._host.hardware.neuron_cores
        cores_held = 0
        in_devices = []
        for holder in holders:
            cores = holder.gpus if holder.resource == NEURON_CORES else holder.gpus * cores_each
            cores_held += cores
            in_devices.append(replace(holder, resource=pool.resource, gpus=math.ceil(cores / cores_each)))

        healthy = pool.total - pool.unhealthy
        cores_pool = Pool(
            resource=NEURON_CORES,
            kind="shared",
            model=pool.model,
            vacant=max(0, healthy * cores_each - cores_held),
            vacant_when_empty=pool.total * cores_each,
            selector=pool.selector,
        )
        held = min(pool.total, math.ceil(cores_held / cores_each))
        return [pool.counted(total=pool.total, healthy=healthy, held=held), cores_pool], in_devices

    def _with_cards(self, pool: Pool) -> Pool:
        if pool.unjudged == CARD_SLOTS:
            return self._with_registered_cards(pool)
        if pool.resource != NVIDIA or not pool.memory_mib:
            return pool
        # KAI splits whole cards as it needs them.
        uses = [use for pod in self._pods.values() if pod.card_groups for use in pod.card_uses]
        cards = sharing.cards_after(uses, {use.card: Card(pool.memory_mib) for use in uses})
        return replace(pool, cards=cards) if cards else pool

    def _with_registered_cards(self, pool: Pool) -> Pool:
        empty_cards = sharing.empty_cards(self._host.hardware.register)
        uses = [use for pod in self._pods.values() for use in pod.card_uses]
        knows_every_card = empty_cards and all(card.memory_mib for card in empty_cards.values())
        knows_every_use = len(uses) >= pool.held and all(use.card in empty_cards for use in uses)
        are_alike = len({(card.type, card.devmem) for card in self._host.hardware.register}) == 1  # as a pool's must be
        if not (knows_every_card and knows_every_use and are_alike):
            return pool
        return replace(pool, cards=sharing.cards_after(uses, empty_cards), unjudged=None)

    def _pod_holders(self) -> Iterator[Member]:
        pool = self._host.hardware.pools[0] if self._host.hardware.pools else None
        by_owner_and_resource: dict[tuple[str, str, str], Member] = {}
        for pod in self._pods.values():
            # A KAI reservation pod only stands in for those that share its card.
            sharers = self._sharers_of(pod)
            charged = sharers[0] if sharers else pod
            others = [*sharers[1:], pod] if sharers else []
            for asked, gpus in pod.gpus_by_resource:
                resource = pool.resource if pool and pool.answers_to(asked) else asked
                cards = tuple(use.card for use in pod.card_uses)
                holder = self._holder(charged, resource, gpus, cards, [(it.team, it.real_name) for it in others])
                key = charged.team, charged.name, resource
                if earlier := by_owner_and_resource.get(key):
                    labels = tuple(dict.fromkeys(earlier.sharers + holder.sharers))
                    holder = replace(earlier, gpus=earlier.gpus + gpus, sharers=labels)
                by_owner_and_resource[key] = holder
        yield from by_owner_and_resource.values()

    def _sharers_of(self, pod: GpuPod) -> list[GpuPod]:
        if not pod.card_groups:
            return []
        return [other for other in self._pods.values() if pod.card_groups[0] in other.card_groups and not other.gpus]

    def _claim_holders(self, devices: dra.Census) -> Iterator[Member]:
        """A claim that several pods share counts once, for the first of them."""
        claims: dict[tuple[str, str, str], Claim] = {}
        gpus: dict[tuple[str, str, str], list[str]] = defaultdict(list)
        for claim, resource, uuid in devices.allocations:
            key = (claim.namespace, claim.pods[0] if claim.pods else claim.name, resource)
            claims[key] = claim
            gpus[key].append(uuid)
        for key, claim in sorted(claims.items()):
            (namespace, name, resource), uuids = key, tuple(gpus[key])
            status: MemberStatus | None = None if claim.pods else "unused claim"
            stand_in = GpuPod(
                self._host.name, namespace, self._settings.workload_name(name), since=claim.created, status=status
            )
            pod = self._pods.get(f"{namespace}/{name}", stand_in)
            yield self._holder(pod, resource, len(uuids), uuids, [(namespace, other) for other in claim.pods[1:]])

    def _holder(
        self, pod: GpuPod, resource: str, gpus: int, uuids: tuple[str, ...], sharers: list[tuple[str, str]]
    ) -> Member:
        workload_name = self._settings.workload_name
        closure = self._host.closure
        holder = replace(
            pod,
            user=pod.user or self._namespace_owners.get(pod.team),
            resource=resource,
            gpus=gpus,
            other_gpus=(),
            status="node down" if closure and closure.state == "down" else pod.status,
            devices=tuple(filter(None, uuids)),
            sharers=tuple(f"{namespace}/{workload_name(name)}" for namespace, name in sharers),
        )
        return pod if holder == pod else holder  # as it is for most, which saves a copy
