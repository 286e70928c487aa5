"""A live Slurm cluster, read through slurmrestd."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import quote

import msgspec
from msgspec import Raw

from bot.errors import UpstreamError
from bot.model.arrays import array_of
from bot.sources import http
from bot.sources.slurm import accounting
from bot.sources.slurm.accounting import Accounted
from bot.sources.slurm.records import Replies, dig
from bot.sources.slurm.source import SlurmSource, in_pieces
from bot.sources.streams import LongList

_NEWEST_API, _OLDEST_API = 47, 38  # two beyond the newest known: the fields that we read are stable
_API_WITH_JOB_FLAGS, _API_WITH_CONFIG = 40, 45
_MOST_REQUESTS = 4  # for jobs by their ids, which slurmrestd takes one at a time


class Rest(SlurmSource):
    _version: str | None = None

    async def _read(self, replies: Replies, what: str, service: str = "slurm") -> None:
        self._version = self._version or await self._probe()
        pieces = in_pieces(replies, what)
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
            ids = list(dict.fromkeys(array_of(it) or it for it in ids))  # an array's id gives all its tasks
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
