"""`gpus doctor`: check everything, say how to fix each failure, and let none stop the rest."""

import argparse
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import closing
from pathlib import Path

from bot.config import Config, Kubernetes, Token
from bot.errors import InputError, StateError, UpstreamError
from bot.languages import tr, tr_n
from bot.model import Gap, Snapshot
from bot.model.text import printable
from bot.questions.cluster import ClusterView
from bot.sources.base import Check
from bot.sources.collector import Collector
from bot.sources.config_file import load_config, mistakes_in
from bot.sources.http import read_token
from bot.store import Store
from bot.store.database import postgres_module
from bot.store.sql import is_postgres
from bot.wording.amounts import listing
from bot.wording.statuses import gap_text
from handlers.cli.clusters import collectors_for
from handlers.slack import checks as slack_checks


async def run(options: argparse.Namespace) -> int:
    failed, warnings = [], 0
    async for check in _checks(options):
        verdict = _verdict(check)
        print(printable(f"{verdict}  {check.subject}: {check.finding}"), flush=True)
        if check.fix:
            print(printable(f"      {check.fix}"), flush=True)
        if verdict == "FAIL":
            failed.append(check)
        warnings += verdict == "warn"
    print()
    if not failed:
        works = tr_n("It will work, with {n} warning.", "It will work, with {n} warnings.", warnings)
        print(works if warnings else tr("All is in order."))
        return 0
    print(tr_n("{n} check failed.", "{n} checks failed.", len(failed)))
    return 2 if any(check.is_about_config for check in failed) else 1


def _verdict(check: Check) -> str:
    if not check.fix:
        return "ok  "
    return "warn" if check.optional else "FAIL"


async def _checks(options: argparse.Namespace) -> AsyncIterator[Check]:
    mistakes = _mistakes_in_config(options.config)
    for mistake in mistakes:
        yield _config_mistake(mistake)
    settings = load_config(options.config) if options.config and not mistakes else Config()
    if not mistakes:  # or these would be about settings that nobody chose
        yield Check(tr("config"), options.config or tr("none given, so the defaults apply"))
        async for check in _configured(options, settings):
            yield check
    if options.no_slack:
        yield Check("Slack", tr("not used, so history is recorded but nobody is notified"))
        return
    async for check in slack_checks.checks(settings, os.environ):
        yield check


def _mistakes_in_config(path: str | None) -> list[str]:
    try:
        return mistakes_in(path) if path else []
    except InputError as error:
        return [str(error)]


def _config_mistake(mistake: str) -> Check:
    return Check(tr("config"), mistake, tr("Correct it; docs/configuration.md lists every key."), is_about_config=True)


async def _configured(options: argparse.Namespace, settings: Config) -> AsyncIterator[Check]:
    collectors = []
    try:
        collectors = collectors_for(options, settings)
    except InputError as error:
        yield _config_mistake(str(error))
    except UpstreamError as error:
        yield Check(tr("clusters"), str(error), tr("Add a [[clusters]] section to the config."))
    for collector in collectors:
        try:
            async for check in _cluster(collector, settings):
                yield check._replace(subject=f"{collector.cluster.name} {check.subject}".strip())
        finally:
            await collector.close()
    yield _database(settings.state) if is_postgres(settings.state) else _state(settings.state)
    unset = () if options.no_slack else _what_is_unset(settings)
    for check in (*map(_api_token, settings.api.tokens), *unset):
        yield check


async def _cluster(collector: Collector, settings: Config) -> AsyncIterator[Check]:
    await collector.snapshots.get(None)
    await collector.sample()
    reading = await collector.read(telemetry_patience=None)
    snapshot, is_kubernetes = reading.snapshot, isinstance(collector.cluster, Kubernetes)
    if snapshot is None:
        test = "kubectl get nodes" if is_kubernetes else "sinfo"
        fix = tr("Check its settings, and that `{command}` works with the same credentials.", command=test)
        yield Check("", reading.error or "", fix)
    else:
        yield Check("", _what_was_read(snapshot))
    try:
        async for check in collector.source.checks():
            yield check
    except UpstreamError as error:
        finding = tr("not checked: {reason}", reason=error)
        yield Check(tr("permissions"), finding, tr("Make the cluster reachable first."), optional=True)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        finding = tr("not checked: {reason}", reason=f"the reply makes no sense ({error!r:.200})")
        yield Check(tr("permissions"), finding, tr("Check what stands between this machine and the cluster."))

    if snapshot:
        yield _gpus(snapshot, is_kubernetes)
    if snapshot and not is_kubernetes:  # there, the permissions have said the same
        for gap in snapshot.gaps:
            yield Check(tr("visibility"), gap_text(gap), _fix_for(gap), optional=True)

    if reading.telemetry_error:
        yield Check(tr("telemetry"), reading.telemetry_error, tr("Check its address, token and CA in the config."))
    elif reading.devices is None:
        fix = tr("Set `prometheus` to find idle GPUs.")
        # Translators: of telemetry.
        yield Check(tr("telemetry"), tr("none is configured"), fix, optional=True)
    elif not reading.devices:
        fix = tr("Have it scrape dcgm-exporter, and check `selector`.")
        yield Check(tr("telemetry"), tr("it has no GPU metrics"), fix)
    elif snapshot:
        yield _label_match(ClusterView(reading, snapshot, settings.idle))


def _fix_for(gap: Gap) -> str:
    if gap.code == "hidden_jobs":
        return tr("Under PrivateData, give the bot's user AdminLevel=Operator.")
    return tr("Check its settings, and that `{command}` works with the same credentials.", command="scontrol")


def _what_was_read(snapshot: Snapshot) -> str:
    nodes = tr_n("{n} GPU node", "{n} GPU nodes", len(snapshot.nodes))
    if snapshot.via:
        # Translators: "read" is in the past tense.
        return tr("read {nodes} through {program}", nodes=nodes, program=snapshot.via)
    # Translators: "read" is in the past tense.
    return tr("read {nodes}", nodes=nodes)


def _gpus(snapshot: Snapshot, is_kubernetes: bool) -> Check:
    if not snapshot.nodes:
        if is_kubernetes:
            fix = tr("If it has GPUs under another resource name, add that to `resources`.")
        else:
            fix = tr("Check Gres= in slurm.conf.")
        # Translators: "any" stands for GPUs.
        return Check(tr("GPUs"), tr("no node offers any"), fix)
    subject = tr("GPU labels")
    unlabelled = [node.name for node in snapshot.nodes if not all(pool.model for pool in node.pools)]
    if not unlabelled:
        return Check(subject, tr("every GPU node names its model"))
    fix = tr("Install GPU Feature Discovery, or set `model_labels`.") if is_kubernetes else tr("Give the GRES a Type.")
    return Check(subject, tr("no model on {nodes}", nodes=listing(unlabelled)), fix, optional=True)


def _label_match(view: ClusterView) -> Check:
    activity = view.activity
    subject = tr("telemetry labels")
    if not activity.by_node:
        hosts = listing(sorted({host for device in activity.unmatched for host in device.hosts[:1]}))
        fix = tr("Make the exporter's Hostname label, or a `node` label, the node's name.")
        if not hosts:
            return Check(subject, tr("no host label (there is none) names a node"), fix)
        return Check(subject, tr("no host label ({hosts}) names a node", hosts=hosts), fix)
    missing = [name for name, node in view.nodes.items() if name not in activity.by_node and node.state != "down"]
    if missing:
        finding = tr("no metrics for {nodes}", nodes=listing(missing))
        return Check(subject, finding, tr("Run the exporter there too."), optional=True)
    devices = len(view.reading.devices or ())
    return Check(subject, tr_n("{n} device matches its node", "{n} devices match their nodes", devices))


def _what_is_unset(settings: Config) -> Iterator[Check]:
    if not settings.notices.channel and not settings.notices.routes:
        fix = tr("Set `channel` under [notices], or nobody hears when a node goes down.")
        yield Check(tr("notices"), tr("there is no channel for them"), fix, optional=True)
    if not (settings.people or settings.teams or settings.slack.email_domain):
        fix = tr("Set `email_domain`, [people] or [teams], or no job's owner gets a message.")
        yield Check(tr("people"), tr("nothing says who is who"), fix, optional=True)


def _api_token(token: Token) -> Check:
    subject = f"API {token.name}"
    try:
        read_token(token.token_file)
    except UpstreamError as error:
        return Check(subject, str(error), tr("Put a long random token in that file."))
    return Check(subject, tr("{file} is sound", file=token.token_file))


def _database(url: str) -> Check:
    try:
        with closing(postgres_module().Postgres(url)) as database:
            has_a_state = database.rehearse()
    except (InputError, StateError) as error:
        fix = tr("Check `state` and PGPASSWORD, and that this user owns an empty database or schema.")
        return Check("PostgreSQL", str(error), fix)
    return Check("PostgreSQL", tr("{file} is sound", file=url) if has_a_state else tr("its tables will be created"))


def _state(path: str) -> Check:
    subject, file = tr("state file"), Path(path).expanduser().resolve()
    try:
        if store := Store.read_only(path, check=True):
            store.close()
    except InputError as error:
        return Check(subject, str(error), tr("Set `state` to a file of its own, on a local disk."))
    folder = next(folder for folder in file.parents if folder.exists())
    if not os.access(folder, os.W_OK) or (file.exists() and not os.access(file, os.W_OK)):
        fix = tr("Make it and its folder writable, or set `state`.")
        return Check(subject, tr("can't write {file}", file=file), fix)
    if file.exists():
        return Check(subject, tr("{file} is sound", file=file))
    return Check(subject, tr("{file} will be created", file=file))
