"""A live Slurm cluster, read through its commands or through slurmrestd."""

import asyncio
import math
import pwd
import re
import time
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from urllib.parse import quote

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from bot.config import Slurm
from bot.errors import UpstreamError
from bot.model import Gap, Scope, Snapshot, Topic, clock
from bot.model.efficiency import Efficiency
from bot.model.job_runs import JobRun, NodeEvent
from bot.model.records import RETENTION
from bot.model.units import DAY
from bot.sources import http, process
from bot.sources.base import Source
from bot.sources.freeing import free_gradually
from bot.sources.slurm import accounting, limits, steps, text
from bot.sources.slurm.accounting import Accounted
from bot.sources.slurm.afterwards import Lookups, is_told_by_the_controller
from bot.sources.slurm.normalise import snapshot_of
from bot.sources.slurm.planning import note_planned_nodes
from bot.sources.slurm.records import AccountingError, Replies, blames_accounting, dig
from bot.sources.streams import LongList

_NEWEST_API, _OLDEST_API = 47, 38  # two beyond the newest known: the fields that we read are stable
_API_WITH_JOB_FLAGS, _API_WITH_CONFIG = 40, 45
_LIMITS_OUTLAST = 6  # readings: they change rarely, and slurmdbd is slow
_LIMITS_PATIENCE = 10  # a dead slurmdbd must not hold up the counts
_LOOKS_BACK = (DAY, 4 * DAY, 14 * DAY)  # tried in turn, since a day is plenty on a large cluster
_LATELY = 3 * DAY
_ENDINGS_PATIENCE = 2  # every reading after a cancellation may wait so long
_MOST_REQUESTS = 4  # for jobs by their ids, which slurmrestd takes one at a time
_JOB_ID = re.compile(r"[0-9]{1,10}(?:_[0-9]{1,10})?")


class SlurmSource(Source):
    """Requests go one after another: bursts of them slow slurmctld down for everyone."""

    def __init__(self, settings: Slurm, cache_ttl: float = 0) -> None:
        self.settings, self._limits_ttl = settings, _LIMITS_OUTLAST * cache_ttl
        self._limits, self._limits_read = Replies(), -math.inf
        self._extras, self._extras_read = Replies(), -math.inf
        self._last: Snapshot | None = None
        self._lookups = Lookups()

    async def fetch(self, scope: Scope) -> Snapshot:
        replies = Replies()
        await self._read(replies, "nodes")
        observed_at = clock.now()
        await self._read_jobs(replies)
        await _optional(replies, "counts", "reservations", self._read(replies, "reservations"))
        await _optional(replies, "counts", "partitions", self._read(replies, "partitions"))
        await self._refresh_extras()
        replies.topology, replies.licences = self._extras.topology, self._extras.licences
        replies.fair_shares = self._extras.fair_shares
        accounted: list[Accounted] = []
        if scope.job:
            accounted = await self._accounts_of(scope.job, replies)
        elif self._last:  # a single reading for another question has no use for them
            accounted = await self._accounts_of_new_endings(replies)
        if "quota" in scope.topics:
            await self._refresh_limits()
            replies.qos, replies.associations = self._limits.qos, self._limits.associations
            replies.cluster = replies.cluster or self._limits.cluster
            replies.config, replies.minutes_spent = self._limits.config, self._limits.minutes_spent
            replies.gaps += self._limits.gaps
            replies.skipped += self._limits.skipped
        snapshot = await asyncio.to_thread(
            snapshot_of, replies, self.settings, observed_at, accounted=accounted, earlier=self._last
        )
        self._last = snapshot
        free_gradually(replies, [*replies.nodes, *replies.jobs])
        free_gradually(snapshot, [*snapshot.nodes, *snapshot.waiting, *snapshot.ended])
        return snapshot

    async def past_jobs(self, wanted: int) -> list[JobRun]:
        jobs: list[Accounted] = []
        for period in _LOOKS_BACK:
            jobs = await _readable(self._read_gpu_jobs(f"now-{period}"))
            if len(jobs) >= wanted:
                break
        return [replace(job.run, name=self.settings.workload_name(job.run.name)) for job in jobs]

    async def efficiency_of(self, run: JobRun) -> Efficiency:
        if not _JOB_ID.fullmatch(run.id):
            return Efficiency()
        job = accounting.record_of(run, await _readable(self._read_by_id([run.id])))
        if job is None or (run.ended and not job.run.ended):
            raise UpstreamError(f"Slurm's accounting doesn't have all of job {run.id} yet")
        if not job.run.ended:
            job = job._replace(steps=await self._steps_so_far(job))
        return await asyncio.to_thread(job.efficiency, clock.now())

    async def _accounts_of(self, name: str, replies: Replies) -> list[Accounted]:
        """The controller forgets a job minutes after its end, and never says who cancelled it."""
        name = name.rpartition("/")[2].removeprefix("#")
        if is_told_by_the_controller(name, replies.jobs):
            return []
        is_id = _JOB_ID.fullmatch(name)
        reading = self._read_by_id([name]) if is_id else self._read_by_name(name, f"now-{_LATELY}")
        return await _if_in_time(_LIMITS_PATIENCE, reading)

    async def _accounts_of_new_endings(self, replies: Replies) -> list[Accounted]:
        if ids := await asyncio.to_thread(self._lookups.due, replies.jobs):
            self._lookups.add(await _if_in_time(_ENDINGS_PATIENCE, self._read_by_id(ids)))
        return self._lookups.found

    async def _read_gpu_jobs(self, start: str) -> list[Accounted]:
        """Each one's last record, without its steps."""
        raise NotImplementedError

    async def _read_by_id(self, ids: Sequence[str]) -> list[Accounted]:
        """Every run of each, with its steps."""
        raise NotImplementedError

    async def _read_by_name(self, name: str, start: str) -> list[Accounted]:
        raise NotImplementedError

    async def _steps_so_far(self, job: Accounted) -> Sequence[steps.Step]:
        """Of a job that runs. None, where only those that have ended could be measured."""
        return ()

    async def _read_jobs(self, replies: Replies) -> None:
        """23.02 can't list them without slurmdbd, but its nodes still say how many GPUs are held."""
        try:
            await self._read(replies, "jobs")
        except UpstreamError as error:
            if not (isinstance(error, AccountingError) or blames_accounting(str(error))):
                raise
            replies.jobs = []
            replies.gaps.append(Gap("counts", "no_jobs", (str(error),), hides_rules=True))

    async def _refresh_limits(self) -> None:
        if time.monotonic() - self._limits_read >= self._limits_ttl:
            fresh = Replies()
            await _optional(fresh, "quota", "limits", asyncio.wait_for(self._read_limits(fresh), _LIMITS_PATIENCE))
            self._limits, self._limits_read = fresh, time.monotonic()

    async def _refresh_extras(self) -> None:
        """Without them, the few answers that need them say so."""
        if time.monotonic() - self._extras_read >= self._limits_ttl:
            extras = Replies()
            with suppress(UpstreamError, ValueError):
                await self._read_extras(extras)
            self._extras, self._extras_read = extras, time.monotonic()

    async def _read_extras(self, replies: Replies) -> None:
        raise NotImplementedError

    async def _read(self, replies: Replies, what: str) -> None:
        raise NotImplementedError

    async def _read_limits(self, replies: Replies) -> None:
        raise NotImplementedError


async def _optional(replies: Replies, topic: Topic, what: str, reading: Awaitable[None]) -> None:
    try:
        await reading
    except (UpstreamError, ValueError, TimeoutError) as error:
        problem = f"can't read Slurm's {what}: {str(error) or 'no answer'}"
        replies.gaps.append(Gap(topic, "unreadable", (problem,), hides_rules=True))


async def _readable(reading: Awaitable[list[Accounted]]) -> list[Accounted]:
    try:
        return await reading
    except (ValueError, KeyError, TypeError) as error:
        raise UpstreamError(f"can't read Slurm's accounting: {error}") from None


async def _if_in_time(seconds: float, reading: Awaitable[list[Accounted]]) -> list[Accounted]:
    try:
        return await asyncio.wait_for(_readable(reading), seconds)
    except (UpstreamError, TimeoutError):
        return []


def _in_pieces(replies: Replies, what: str) -> LongList | None:
    """For the lists that can be a hundred megabytes long."""
    return LongList(what, partial(replies.add_items, what)) if what in ("nodes", "jobs") else None


class Commands(SlurmSource):
    _scontrol_has_json: bool | None = None

    async def _read(self, replies: Replies, what: str) -> None:
        if self._scontrol_has_json is None:
            release = re.search(rb"(\d+)\.\d+", await process.run("sinfo", "--version"))
            self._scontrol_has_json = not release or int(release[1]) >= 23
        if what == "partitions":
            await self._read_partitions(replies)
        elif self._scontrol_has_json:
            # Without -d, 23.02.0 to 23.02.2 leave out which GPUs are in use.
            await _read_json(replies, what, "scontrol", "-a", "-d", "--json", "show", what)
        elif what == "reservations":
            replies.reservations = text.reservations(await _text("scontrol", "-a", "-o", "show", what))
        else:
            await _read_json(replies, what, "sinfo" if what == "nodes" else "squeue", "-a", "--json")
            if what == "jobs":
                with suppress(UpstreamError):  # its JSON lacks the nodes that backfill has chosen
                    note_planned_nodes(replies, await _text("squeue", "-ah", "-t", "PD", "-o", "%A %Y"))

    async def _read_partitions(self, replies: Replies) -> None:
        """As text, since their JSON lacks RootOnly and ReqResv, and in 23.02 their state."""
        try:
            replies.partitions = text.partitions(await _text("scontrol", "-a", "-o", "show", "partitions"))
        except UpstreamError:
            if not self._scontrol_has_json:
                raise
        if not replies.partitions and self._scontrol_has_json:
            await _read_json(replies, "partitions", "scontrol", "-a", "--json", "show", "partitions")

    async def _read_extras(self, replies: Replies) -> None:
        replies.licences = text.licences(await _text("scontrol", "-o", "show", "licenses"))
        with suppress(UpstreamError, ValueError):
            replies.fair_shares = text.fair_shares(await _text("sshare", "-anP", "-o", "account,user,fairshare"))
        replies.topology = text.topology(await _text("scontrol", "show", "topology"))

    async def _read_gpu_jobs(self, start: str) -> list[Accounted]:
        jobs = await _sacct(accounting.FIELDS, "-X", f"--starttime={start}", "--endtime=now")
        return [job for job in jobs if job.run.gpus]

    async def _read_by_id(self, ids: Sequence[str]) -> list[Accounted]:
        return await self._read_with_steps(f"--jobs={','.join(ids)}")

    async def _read_by_name(self, name: str, start: str) -> list[Accounted]:
        return await self._read_with_steps(f"--name={name}", f"--starttime={start}", "--endtime=now")

    async def _read_with_steps(self, *which: str) -> list[Accounted]:
        from_23_02 = "FailedNode," if self._scontrol_has_json else ""
        return await _sacct(f"{from_23_02}{steps.FIELDS},{accounting.FIELDS}", "--duplicates", *which)

    async def _steps_so_far(self, job: Accounted) -> Sequence[steps.Step]:
        """sstat answers only a job's owner and root."""
        with suppress(UpstreamError):
            if live := await _text("sstat", "-anP", f"--jobs={job.own_id}", f"--format={steps.LIVE_FIELDS}"):
                return steps.with_live_figures(job.steps, live)
        return ()

    async def node_events(self) -> list[NodeEvent]:
        since = datetime.fromtimestamp(clock.now() - RETENTION).isoformat(timespec="seconds")
        show = ("sacctmgr", "-nP", "show", "event", "event=node", f"start={since}", f"format={text.EVENT_FIELDS}")
        try:
            return await asyncio.to_thread(text.node_events, await _text(*show))
        except ValueError as error:
            raise UpstreamError(f"can't read Slurm's node events: {error}") from None

    async def _read_limits(self, replies: Replies) -> None:
        replies.config = text.config(await _text("scontrol", "show", "config"))
        if replies.ignores_accounts:
            return  # whatever is stored, it binds nobody
        replies.cluster = replies.config.get("ClusterName")
        show = ("sacctmgr", "-nP", "show")
        replies.qos = text.qos(await _text(*show, "qos", f"format={text.QOS_FIELDS}"))
        replies.associations = text.associations(
            await _text(*show, "assoc", f"format={text.ASSOCIATION_FIELDS}"),
            await _text(*show, "user", "format=user,defaultaccount"),
        )
        if limits.has_budgets(replies):
            with suppress(UpstreamError):
                replies.minutes_spent = text.minutes_spent(
                    await _text("scontrol", "-o", "show", "assoc_mgr", "flags=assoc,qos")
                )


async def _read_json(replies: Replies, what: str, *argv: str) -> None:
    pieces = _in_pieces(replies, what)
    output = await process.run(*argv, take=pieces.take if pieces else None)
    await asyncio.to_thread(replies.add_json, pieces.rest if pieces else output)


async def _sacct(fields: str, *options: str) -> list[Accounted]:
    output = await _text("sacct", "-aP", *options, f"--format={fields}")
    return await asyncio.to_thread(lambda: list(accounting.from_text(output, _login_of)))


def _login_of(uid: int) -> str | None:
    """A machine that runs Slurm's commands has the cluster's users."""
    try:
        return pwd.getpwuid(uid).pw_name
    except (KeyError, OverflowError):
        return None


async def _text(*argv: str) -> str:
    return (await process.run(*argv, env={"SLURM_TIME_FORMAT": "%s"})).decode(errors="replace")


class Rest(SlurmSource):
    _version: str | None = None

    async def _read(self, replies: Replies, what: str, service: str = "slurm") -> None:
        self._version = self._version or await self._probe()
        pieces = _in_pieces(replies, what)
        status, body = await self._get(f"{service}/{self._version}/{what}", pieces)
        if status == 404 and service == "slurmdb":
            return  # no accounting here
        if status == 404:
            self._version = None  # it was upgraded under us
        if status == 200 or body.lstrip().startswith(b"{"):
            await asyncio.to_thread(replies.add_json, pieces.rest if pieces and status == 200 else body)
        if status != 200:
            raise UpstreamError(f"slurmrestd answered {status} for {what}")

    async def _read_limits(self, replies: Replies) -> None:
        if self._offers(_API_WITH_CONFIG):
            with suppress(UpstreamError):
                await asyncio.to_thread(replies.add_json, (await self._get(f"slurm/{self._version}/conf"))[1])
        if replies.ignores_accounts:
            return
        await self._read(replies, "qos", "slurmdb")
        await self._read(replies, "associations", "slurmdb")

    async def _read_extras(self, replies: Replies) -> None:
        status, body = await self._get(f"slurm/{self._version}/licenses")
        if status == 200:
            replies.add_json(body)
        status, body = await self._get(f"slurm/{self._version}/shares")  # from 23.11
        for share in dig(msgspec.json.decode(body), "shares.shares") or () if status == 200 else ():
            factor = dig(share, "fairshare.factor.number", "fairshare.factor")
            if "USER" in (share.get("type") or ()) and isinstance(factor, int | float):
                replies.fair_shares[share.get("parent", ""), share.get("name", "")] = factor

    async def _read_gpu_jobs(self, start: str) -> list[Accounted]:
        return await self._read_accounting(f"{await self._jobs_since(start)}&skip_steps=true", only_with_gpus=True)

    async def _read_by_id(self, ids: Sequence[str]) -> list[Accounted]:
        if len(ids) > _MOST_REQUESTS:
            ids = list(dict.fromkeys(job_id.partition("_")[0] for job_id in ids))  # an array's id gives all its tasks
        jobs = []
        for job_id in ids[:_MOST_REQUESTS]:
            jobs += await self._read_accounting(f"job/{job_id}")
        return jobs

    async def _read_by_name(self, name: str, start: str) -> list[Accounted]:
        return await self._read_accounting(f"{await self._jobs_since(start)}&job_name={quote(name, safe='')}")

    async def _jobs_since(self, start: str) -> str:
        self._version = self._version or await self._probe()
        if not self._offers(_API_WITH_JOB_FLAGS):
            return f"jobs?start_time={start}"
        # Any flag turns the defaults off. Times are then cut to the period, and 23.11 leaves out jobs that ran.
        return f"jobs?start_time={start}&disable_truncate_usage_time=true&scheduler_unset=true"

    async def _read_accounting(self, query: str, only_with_gpus: bool = False) -> list[Accounted]:
        jobs: list[Accounted] = []

        def take(items: list[Raw]) -> None:
            jobs.extend(job for job in accounting.from_json(items) if job.run.gpus or not only_with_gpus)

        self._version = self._version or await self._probe()
        pieces = LongList("jobs", take)
        status, body = await self._get(f"slurmdb/{self._version}/{query}", pieces)
        if status != 200 and b"Nothing found" in body:
            return []
        if status != 200:
            raise UpstreamError(f"slurmrestd answered {status} for past jobs")
        take(msgspec.json.decode(msgspec.json.decode(pieces.rest, type=dict[str, Raw])["jobs"], type=list[Raw]))
        return jobs

    def _offers(self, minor: int) -> bool:
        return int((self._version or "0").rpartition(".")[2]) >= minor

    async def _probe(self) -> str:
        for minor in range(_NEWEST_API, _OLDEST_API - 1, -1):
            if (await self._get(f"slurm/v0.0.{minor}/ping"))[0] != 404:
                return f"v0.0.{minor}"
        raise UpstreamError(f"the server offers no slurmrestd API from v0.0.{_OLDEST_API} to v0.0.{_NEWEST_API}")

    async def _get(self, path: str, pieces: LongList | None = None) -> tuple[int, bytes]:
        settings = self.settings
        headers = {"X-SLURM-USER-TOKEN": http.read_token(settings.token_file or "").removeprefix("SLURM_JWT=")}
        if settings.user:
            headers["X-SLURM-USER-NAME"] = settings.user
        url = f"{(settings.url or '').rstrip('/')}/{path}"
        status, body = await http.fetch(
            url, headers=headers, ca_file=settings.ca_file, take=pieces.take if pieces else None
        )
        # Before 25.05 a bad token gets a 500 that explains nothing.
        if status in (401, 511) or (status == 500 and re.search(rb"(?i)authentication|unspecified", body[:5000])):
            verdict = "probably rejected" if status == 500 else "rejected"
            raise UpstreamError(f"slurmrestd {verdict} the token; write a new one with `scontrol token`")
        return status, body
