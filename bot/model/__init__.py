"""The shared nouns. All are immutable; times are seconds since the epoch."""

from bot.model.amounts import Amounts
from bot.model.devices import Device
from bot.model.jobs import Job, Role, Shape, Wait
from bot.model.nodes import Card, GpuCount, Member, Node, Owner, Pool, Share, State
from bot.model.offers import Admission, Offer, Refusal
from bot.model.profile import Profile
from bot.model.rules import Partition, Quota, Reservation
from bot.model.selectors import PodRule, Requirement, Taint, Toleration, satisfies
from bot.model.snapshot import Gap, Scope, Snapshot, Topic
from bot.model.statuses import Kind, Trouble, Unjudged, WaitReason

__all__ = [
    "Admission",
    "Amounts",
    "Card",
    "Device",
    "Gap",
    "GpuCount",
    "Job",
    "Kind",
    "Member",
    "Node",
    "Offer",
    "Owner",
    "Partition",
    "PodRule",
    "Pool",
    "Profile",
    "Quota",
    "Refusal",
    "Requirement",
    "Reservation",
    "Role",
    "Scope",
    "Shape",
    "Share",
    "Snapshot",
    "State",
    "Taint",
    "Toleration",
    "Topic",
    "Trouble",
    "Unjudged",
    "Wait",
    "WaitReason",
    "satisfies",
]
