"""The shared nouns. All are immutable; times are seconds since the epoch."""

from bot.model.nodes import Device, Holder, Kind, Node, Pool, Promise, State, Taint
from bot.model.requests import Request, Requirement, Toleration, satisfies
from bot.model.rules import Partition, Quota, Reservation
from bot.model.snapshot import Cause, Dialect, Entry, Gap, Offer, Scope, Snapshot, Topic, Waiting

__all__ = [
    "Cause",
    "Device",
    "Dialect",
    "Entry",
    "Gap",
    "Holder",
    "Kind",
    "Node",
    "Offer",
    "Partition",
    "Pool",
    "Promise",
    "Quota",
    "Request",
    "Requirement",
    "Reservation",
    "Scope",
    "Snapshot",
    "State",
    "Taint",
    "Toleration",
    "Topic",
    "Waiting",
    "satisfies",
]
