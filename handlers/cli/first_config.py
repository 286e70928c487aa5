"""`gpus init`: write a first config from what is here."""

import argparse
import json
import os
import re
import shutil
import sys
from pathlib import Path

import msgspec

from bot.config import Channel, Kubernetes
from bot.errors import InputError, UpstreamError, did_you_mean
from bot.languages import tr
from bot.model.text import printable
from bot.notices.delivery import NotSent, Unclear
from bot.sources import connect
from bot.sources.kubernetes import kubeconfig
from bot.sources.kubernetes.api import Garbled
from bot.sources.kubernetes.prometheus_service import find_prometheus
from handlers.slack.api import GARBLED, Secrets, SlackApi, error_text, next_cursor

_CHANNEL_ID = re.compile(r"[CG][A-Z0-9]{6,}")


class _Channel(msgspec.Struct):
    id: Channel
    name: str


async def run(options: argparse.Namespace) -> int:
    path = Path(options.config or "gpus.toml")
    if path.exists():
        raise InputError(tr("{path} exists already, so I leave it alone.", path=path))
    takes_all = not (options.context or options.slurm)
    clusters = []
    if takes_all or options.context:
        clusters += [await _kubernetes(it, options.kubeconfig) for it in _kubernetes_clusters(options.context)]
    if options.slurm or (takes_all and shutil.which("sinfo")):
        clusters.append('[[clusters]]\nname = "slurm"\nkind = "slurm"\n')
    if not clusters:
        raise UpstreamError("Found no kubeconfig and no Slurm commands.")
    channel = f'channel = "{await _id_of(options)}"' if options.channel else '# channel = "C0123456789"'
    people = '[slack]\n# email_domain = "lab.example"  # so that otter on a cluster is otter@lab.example in Slack\n'
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write("\n".join([*clusters, f"[notices]\n{channel}\n", people]))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    flag = " --no-slack" if options.no_slack else ""
    print(tr("Wrote {path}. Check it with: {command}", path=path, command=f"gpus doctor --config {path}{flag}"))
    if options.no_slack or not (options.channel or os.environ.get("SLACK_BOT_TOKEN")):
        serve = f"gpus serve --config {path} --no-slack"
        print(tr("Until you have Slack's tokens, record history with: {command}", command=serve))
    return 0


def _kubernetes_clusters(chosen: str | None) -> list[Kubernetes]:
    if kubeconfig.in_cluster() and not chosen:
        return [Kubernetes(name="kubernetes")]
    return [connect.from_context(name) for name in ([chosen] if chosen else kubeconfig.context_names(None))]


async def _kubernetes(cluster: Kubernetes, kubeconfig_file: str | None) -> str:
    """Only the current context is contacted: the others' login plugins may want a person."""
    lines = ["[[clusters]]", f"name = {_quoted(cluster.name)}", 'kind = "kubernetes"']
    if kubeconfig_file:
        lines.append(f"kubeconfig = {_quoted(str(Path(kubeconfig_file).absolute()))}")
    if cluster.context:
        lines.append(f"context = {_quoted(cluster.context)}")
    is_current = cluster.context in (None, kubeconfig.find_context(None, None).name)
    if is_current and (url := await _prometheus_in(cluster)):
        only_inside = "" if kubeconfig.in_cluster() else "# It can be reached only from inside the cluster:\n# "
        lines.append(f"{only_inside}prometheus = {_quoted(url)}")
    return "\n".join(lines) + "\n"


async def _prometheus_in(cluster: Kubernetes) -> str | None:
    """A cluster that is away or strict may serve later. Something that is no cluster won't."""
    try:
        return await find_prometheus(cluster)
    except UpstreamError as error:
        problem = tr("Can't look for a Prometheus in {cluster}: {reason}", cluster=cluster.name, reason=error)
        if isinstance(error, Garbled):
            raise UpstreamError(problem) from None
        print(printable(f"gpus: {problem}"), file=sys.stderr)
        return None


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


async def _id_of(options: argparse.Namespace) -> str:
    channel: str = options.channel
    if _CHANNEL_ID.fullmatch(channel):
        return channel
    if options.no_slack:
        raise InputError(tr("With --no-slack I can't look up a channel. Give its ID, or leave out --channel."))
    slack = SlackApi(Secrets.take_from(os.environ, to_be_reached=False))
    try:
        ids = await _channels(slack)
    except (NotSent, Unclear) as error:
        problem = tr("I can't list the channels ({reason}). Give the channel's ID.", reason=error_text(error))
        raise InputError(problem) from None
    finally:
        await slack.close()
    name = channel.removeprefix("#").lower()
    if name not in ids:
        unknown = tr("I see no public channel {name}. For a private one, give its ID.", name=name)
        raise InputError(unknown + did_you_mean(name, ids))
    return ids[name]


async def _channels(slack: SlackApi) -> dict[str, str]:
    """Each ID, by name."""
    ids: dict[str, str] = {}
    cursors: list[str | None] = [None]
    while True:
        page = await slack.call(slack.client.conversations_list(cursor=cursors[-1], exclude_archived=True, limit=1000))
        try:
            ids |= {it.name: it.id for it in msgspec.convert(page.get("channels"), list[_Channel])}
        except msgspec.ValidationError:
            raise Unclear(GARBLED) from None
        cursor = next_cursor(page)
        if cursor in cursors:  # there is none, or it leads in a circle
            return ids
        cursors.append(cursor)
