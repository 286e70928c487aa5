"""Run an upstream program: no shell, and never for longer than its caller waits."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Callable, Collection, Mapping
from subprocess import DEVNULL, PIPE

from bot.errors import UpstreamError
from bot.model.text import clip
from bot.model.units import MIB
from bot.sources.streams import read_stream

# Longer than Slurm's own message timeout and retries, so that its error is the one shown.
PATIENCE = 30


async def run(
    *argv: str,
    env: Mapping[str, str] | None = None,
    timeout: float = PATIENCE,
    harmless_statuses: Collection[int] = (),
    take: Callable[[bytes], None] | None = None,
    feed: bytes | None = None,
) -> bytes:
    """Its output. With `take`, that gets the output piece by piece, and only the beginning is returned."""
    try:
        process = await asyncio.create_subprocess_exec(
            *argv,
            stdin=DEVNULL if feed is None else PIPE,
            stdout=PIPE,
            stderr=PIPE,
            env={**os.environ, **(env or {})},
            limit=MIB,
            start_new_session=True,
        )
    except OSError as error:
        raise UpstreamError(f"can't run {argv[0]}: {error.strerror}") from None
    assert process.stdout and process.stderr
    if process.stdin and feed is not None:
        process.stdin.write(feed)
        process.stdin.close()
    try:
        async with asyncio.timeout(timeout):
            output, complaints = await asyncio.gather(read_stream(process.stdout, take), process.stderr.read())
            await process.wait()
    except TimeoutError:
        raise UpstreamError(f"{argv[0]} gave no answer in {timeout:g} s") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # the group, since sites wrap these in scripts
            await process.wait()
    if process.returncode and process.returncode not in harmless_statuses:
        lines = (complaints or output[:2000]).decode(errors="replace").strip().splitlines()
        cause = " ".join(lines[-2:]) or f"exit status {process.returncode}"
        raise UpstreamError(f"{argv[0]} failed: {clip(cause, 300)}")
    return output
