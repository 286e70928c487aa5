"""What one node says to one member of a job: an offer, or a refusal."""

import math
from collections.abc import Mapping

from msgspec import Struct

from bot.model.amounts import Amounts
from bot.model.jobs import Shape
from bot.model.nodes import Node, Pool
from bot.model.reasons import GpusWithheld, OneShareEach, OverQuota, Reason
from bot.model.rules import Partition, Reservation
from bot.model.statuses import Unjudged
from bot.model.units import MINUTE

_ROUND_LIMIT = 5 * MINUTE


class Admission(Struct, frozen=True, gc=False):
    """The terms on which the rules let a job in."""

    partition: Partition | None
    shape: Shape  # with the partition's defaults
    choices: Mapping[str, str]  # the traits to submit with, where they are not the user's defaults
    max_seconds: float | None
    max_members: int | None  # that its quotas have room for
    over_quota: tuple[OverQuota, ...]  # the quotas that would let in some members, but not all
    counted: frozenset[str]  # the resources that its quotas count
    unjudged: tuple[Unjudged, ...]

    @property
    def partition_name(self) -> str | None:
        return self.partition.name if self.partition else None


class Offer(Struct, frozen=True, gc=False):
    """A node that would take a member of a job."""

    node: Node
    pool: Pool
    free: int  # GPUs
    spare: Amounts  # of each other resource, for this job
    members: int  # that it has room for
    admission: Admission
    unjudged: tuple[Unjudged, ...]  # what might still keep the job off it
    until: Reservation | None = None
    claimed_at: float | None = None  # by when a job must end, to be sure to delay none that waits

    def max_seconds(self, now: float) -> float:
        """How long a job could run here without meeting a limit, a reservation or a waiting job."""
        ends_by = min(self.until.start if self.until else math.inf, self.claimed_at or math.inf)
        left = ends_by - now
        if _ROUND_LIMIT < left < math.inf:
            left -= left % _ROUND_LIMIT
        return min(left, self.admission.max_seconds or math.inf)


class Refusal(Struct, frozen=True, gc=False):
    node: Node
    pool: Pool
    reasons: tuple[Reason, ...]
    offer_if_lifted: Offer | None = None  # set when something unjudged could lift every one of the reasons

    @property
    def is_only_the_kubelets(self) -> bool:
        """The scheduler would bind a pod there, which would then be killed."""
        by_its_devices = [GpusWithheld(fault) for fault in self.node.faults if fault.code == "refuses_pods"]
        return all(reason in (OneShareEach(), *by_its_devices) for reason in self.reasons)


def roominess(offer: Offer, pack: bool) -> tuple[int, int]:
    """A sort key: roomiest first, or with `pack` tightest first."""
    sign = 1 if pack else -1
    return sign * offer.free, sign * offer.node.free_of("memory")
