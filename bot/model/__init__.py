"""The shared nouns. All are immutable; times are seconds since the epoch."""

from bot.model.amounts import Amounts
from bot.model.jobs import Job, Role, Shape, Wait
from bot.model.nodes import Card, Device, GpuCount, Member, Node, Owner, Pool, Share, State
from bot.model.profile import Profile
from bot.model.rules import Partition, Quota, Reservation
from bot.model.selectors import PodRule, Requirement, Taint, Toleration, satisfies
from bot.model.snapshot import Admission, Gap, Offer, Scope, Snapshot, Topic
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
