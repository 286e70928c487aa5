"""What a cluster's scheduler does. Its source says so, and nothing else knows which scheduler it is."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, Protocol

from msgspec import Struct

from bot.model.jobs import FileFormat, Job
from bot.model.nodes import Node
from bot.model.offers import Offer

if TYPE_CHECKING:
    from bot.model.snapshot import Snapshot

# The code behind these names is in the engine: `gates/passing.py` and `filters/checks.py`.
Gate = Literal["priority class", "default partition", "licences", "gang queue", "flavor", "api server", "volumes"]
Filter = Literal["open", "selected", "gives out its gpus", "in the topology", "reaches its volumes"]
USUAL_FILTERS: tuple[Filter, ...] = ("open", "selected", "gives out its gpus", "in the topology")


class SnippetWriter(Protocol):
    def __call__(
        self, job: Job, offers: Sequence[Offer], avoided: Sequence[Node], /, *, pins: bool, interactive: bool
    ) -> str:
        """`offers` are its places, the best first. Unless it `pins`, the text names none of their nodes."""


class Profile(Struct, frozen=True, kw_only=True):
    gates: tuple[Gate, ...]  # that a job goes through, in this order, before any node is looked at
    filters: tuple[Filter, ...] = USUAL_FILTERS  # that a node must pass, besides having room
    backfills: bool  # it plans ahead, and starts a job early only if that delays no other
    starts_jobs_whole: bool  # or else it places their members one by one, and a job may be stuck half started
    has_partitions: bool  # so a job reaches a node only through one
    selects_by_label: bool = False  # a job may ask for kinds of nodes, or only prefer some, without naming them
    victims: Literal["by priority", "by qos or partition"]  # whom a job may preempt
    drain: Literal["evicts", "waits"]  # what a drain does to the jobs on a node

    # What answers must say in its own terms
    team: Literal["namespace", "account"]
    plain_kind: str  # of a job that is part of no other
    kinds: tuple[str, ...] = ("job",)  # that may stand before a job's name, as in kubectl's pod/NAME
    file_format: FileFormat  # of its job files and snippets
    snippet: SnippetWriter
    as_submitted: "Callable[[Snapshot, Job], Job]" = lambda snapshot, job: job  # what it makes of a script
    update: Callable[[Job, Job], str | None] = lambda waiting, changed: None  # the command that changes a waiting job
