"""Which replica records and notifies. No two clocks need agree: each times how long the lease has stood still."""

import asyncio
import logging
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from bot.errors import StateError
from bot.model.records import Lease
from bot.notices.delivery import Messenger, Sender
from bot.store import LEASE, Store

log = logging.getLogger(__name__)

HEARTBEAT = 0.5  # seconds, like the next. It is also what finds out that the database hangs
TAKE_OVER_AFTER = 8

StartRounds = Callable[[Store, Sender | None], Sequence[asyncio.Task[None]]]
"""Begins a leader's work from scratch, since another may have led meanwhile. Its tasks end with the term."""


class Leadership:
    def __init__(
        self, store: Store, messenger: Messenger | None, clock: Callable[[], float], start: StartRounds
    ) -> None:
        self.term: int | None = None  # while we hold the lease, as far as we know
        self.sender: Sender | None = None  # while we lead, if there is a messenger
        self.deposed: list[Sender] = []  # of our earlier terms, until they have taken back what they sent too late
        self.deliveries: Counter[str] = Counter()  # by outcome, over all our terms
        self._store = store
        self._messenger = messenger
        self._clock = clock
        self._start = start
        self._rounds: Sequence[asyncio.Task[None]] = ()
        self._name = uuid.uuid4().hex
        self._seen: Lease | None = None
        self._seen_since = 0.0

    @property
    def leads(self) -> bool:
        return bool(self._rounds)

    def lead_alone(self) -> None:
        """A state that isn't shared needs no lease."""
        self._lead(self._store)

    async def follow_the_lease(self) -> None:
        """One heartbeat, after which we lead if and only if we hold the lease."""
        await self._renew_watch_or_take()
        lease = self._store.leases.get(LEASE, Lease())
        term = lease.term if lease.holder == self._name else None
        if term == self.term:
            return
        log.info("This replica leads" if term else "Another replica leads")
        self.term = term
        await self._step_down()
        if term:
            self._lead(self._store.for_term(term))

    async def withdraw(self) -> None:
        """One try. It waits for Slack, so it is no part of the heartbeat."""
        for sender in list(self.deposed):
            if await sender.withdraw(self._store):
                self.deposed.remove(sender)

    async def resign(self) -> None:
        """So that another takes over at once."""
        await self._step_down()
        lease = self._store.leases.get(LEASE, Lease())
        if lease.holder == self._name:
            with suppress(StateError):
                await self._replace(lease, replace(lease, holder=""))

    def _lead(self, store: Store) -> None:
        if self._messenger:
            self.sender = Sender(store, self._messenger, self._clock)
            self.sender.outcomes = self.deliveries
        self._rounds = self._start(store, self.sender)

    async def _step_down(self) -> None:
        sender, self.sender = self.sender, None
        rounds, self._rounds = self._rounds, ()
        for task in rounds:
            task.cancel()
        await asyncio.gather(*rounds, return_exceptions=True)
        if sender:
            self.deposed.append(sender)

    async def _renew_watch_or_take(self) -> None:
        """While the database is away nobody can, so nothing changes."""
        try:
            await self._store.catch_up()
            lease = self._store.leases[LEASE]
            if lease != self._seen:
                self._seen, self._seen_since = lease, self._clock()
            if lease.holder == self._name:
                await self._replace(lease, replace(lease, beats=lease.beats + 1))
            elif not lease.holder or self._clock() - self._seen_since >= TAKE_OVER_AFTER:
                await self._replace(lease, Lease(self._name, lease.term + 1))
        except StateError:
            self._seen = None  # the leader couldn't renew it either

    async def _replace(self, lease: Lease, new: Lease) -> None:
        await self._store.save(self._store.leases.put(LEASE, new, if_still=lease))
