"""A live Slurm cluster, read through its commands."""

import asyncio
import pwd
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from bot.errors import UpstreamError
from bot.model import clock
from bot.model.job_runs import NodeEvent
from bot.model.records import RETENTION
from bot.sources import process
from bot.sources.slurm import accounting, limits, steps, text
from bot.sources.slurm.accounting import Accounted
from bot.sources.slurm.planning import note_planned_nodes
from bot.sources.slurm.records import Replies
from bot.sources.slurm.source import SlurmSource, in_pieces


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
        job_id = job.run.plain_id or job.run.id
        with suppress(UpstreamError):
            if live := await _text("sstat", "-anP", f"--jobs={job_id}", f"--format={steps.LIVE_FIELDS}"):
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
    pieces = in_pieces(replies, what)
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
