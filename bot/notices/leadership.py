"""Which replica sends the notices. No two clocks need agree: each times how long the lease has stood still."""

import uuid
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from bot.errors import StateError
from bot.model.records import Lease
from bot.store import LEASE, Store

HEARTBEAT = 0.5  # seconds, like the next. It is also what finds out that the database hangs
TAKE_OVER_AFTER = 8


class Leadership:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self.term: int | None = None  # while we lead, as far as we know
        self._store = store
        self._clock = clock
        self._name = uuid.uuid4().hex
        self._seen: Lease | None = None
        self._seen_since = 0.0

    async def step(self) -> None:
        """Renew the lease, or watch it, or take it. While the database is away nobody can, so nothing changes."""
        leases = self._store.leases
        try:
            await self._store.catch_up()
            lease = leases[LEASE]
            if lease != self._seen:
                self._seen, self._seen_since = lease, self._clock()
            if lease.holder == self._name:
                await self._store.save(leases.put(LEASE, replace(lease, beats=lease.beats + 1), if_still=lease))
            elif not lease.holder or self._clock() - self._seen_since >= TAKE_OVER_AFTER:
                await self._store.save(leases.put(LEASE, Lease(self._name, lease.term + 1), if_still=lease))
        except StateError:
            self._seen = None  # the leader couldn't renew it either
        lease = leases.get(LEASE, Lease())
        self.term = lease.term if lease.holder == self._name else None

    async def resign(self) -> None:
        """So that another takes over at once."""
        lease = self._store.leases.get(LEASE, Lease())
        if lease.holder == self._name:
            with suppress(StateError):
                await self._store.save(self._store.leases.put(LEASE, replace(lease, holder=""), if_still=lease))
