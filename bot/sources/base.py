"""What every source offers to the collector."""

from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from bot.model import Device, Scope, Snapshot
from bot.model.efficiency import Efficiency
from bot.model.job_runs import JobRun, NodeEvent


class Check(NamedTuple):
    """One line of `gpus doctor`."""

    subject: str
    finding: str
    fix: str | None = None  # set when something is wrong
    optional: bool = False  # the bot still answers without it
    is_about_config: bool = False  # its failure has an exit status of its own


class Source:
    """A cluster. `fetch` raises UpstreamError when it can't be read."""

    progress = ""  # how far a long read has come

    async def fetch(self, scope: Scope) -> Snapshot:
        raise NotImplementedError

    async def past_jobs(self, wanted: int) -> list[JobRun]:
        """The latest GPU jobs, about so many, if the cluster keeps accounts."""
        return []

    async def node_events(self) -> list[NodeEvent] | None:
        """As far back as we keep history. None if the cluster doesn't tell."""
        return None

    async def efficiency_of(self, run: JobRun) -> Efficiency:
        """What its accounts say that a job used. Raises UpstreamError if they may say more another time."""
        return Efficiency()

    def follow(self) -> None:
        """Start keeping up with the cluster in the background, if it can be watched."""

    def default_team(self) -> str | None:
        """The team that these credentials submit work to, if they say."""
        return None

    async def enrich(self, memory_file: str) -> None:
        """Learn by probing what the cluster doesn't tell, if it can be probed."""

    async def checks(self) -> AsyncIterator[Check]:
        """For `gpus doctor`. By default there are none."""
        nothing: tuple[Check, ...] = ()
        for check in nothing:
            yield check

    async def close(self) -> None:
        pass


class Telemetry:
    """A cluster's GPU metrics. `fetch` raises UpstreamError when they can't be read."""

    snapshot: Snapshot | None = None  # the cluster's latest, from the collector, for telling whose a GPU was

    async def fetch(self) -> Sequence[Device]:
        raise NotImplementedError

    async def efficiency_of(self, run: JobRun) -> Efficiency:
        """What a job that has started used, of its own GPUs and in its own time. It raises as `fetch` does."""
        return Efficiency()
