"""`gpus doctor`: check everything, say how to fix each failure, and let none stop the rest."""

import argparse
import os
from collections.abc import AsyncIterator
from pathlib import Path

from bot.config import Config, Kubernetes
from bot.errors import InputError, UpstreamError
from bot.model.text import printable
from bot.questions.cluster import ClusterView
from bot.sources.base import Check
from bot.sources.collector import Collector
from bot.sources.config_file import load_config
from bot.store import Store
from bot.wording.amounts import count, listing
from bot.wording.statuses import gap_text
from handlers.cli.clusters import collectors_for
from handlers.slack import checks as slack_checks


async def run(options: argparse.Namespace) -> int:
    failed = []
    async for check in _checks(options):
        verdict = _verdict(check)
        print(printable(f"{verdict}  {check.subject}: {check.finding}"), flush=True)
        if check.fix:
            print(printable(f"      {check.fix}"), flush=True)
        if verdict == "FAIL":
            failed.append(check.subject)
    print(f"\n{count(len(failed), 'check')} failed." if failed else "\nAll is in order.")
    if "config" in failed:
        return 2
    return 1 if failed else 0


def _verdict(check: Check) -> str:
    if not check.fix:
        return "ok  "
    return "warn" if check.optional else "FAIL"


async def _checks(options: argparse.Namespace) -> AsyncIterator[Check]:
    settings, collectors = Config(), []
    try:
        settings = load_config(options.config) if options.config else settings
        yield Check("config", options.config or "none given, so the defaults apply")
        collectors = collectors_for(options, settings)
    except InputError as error:
        yield Check("config", str(error), "Correct it; docs/configuration.md lists every key.")
    except UpstreamError as error:
        yield Check("clusters", str(error), "Add a [[clusters]] section to the config.")
    for collector in collectors:
        try:
            async for check in _cluster(collector, settings):
                yield check._replace(subject=f"{collector.cluster.name} {check.subject}".strip())
        finally:
            await collector.close()
    yield _state(settings.state)
    async for check in slack_checks.checks(settings, os.environ):
        yield check


async def _cluster(collector: Collector, settings: Config) -> AsyncIterator[Check]:
    await collector.snapshots.get(None)
    await collector.sample()
    reading = await collector.read(telemetry_patience=None)
    snapshot, is_kubernetes = reading.snapshot, isinstance(collector.cluster, Kubernetes)
    if snapshot is None:
        test = "kubectl get nodes" if is_kubernetes else "sinfo"
        yield Check("", reading.error or "", f"Check its settings, and that `{test}` works with the same credentials.")
    else:
        through = f" through {snapshot.via}" if snapshot.via else ""
        yield Check("", f"read {count(len(snapshot.nodes), 'GPU node')}{through}")
    try:
        async for check in collector.source.checks():
            yield check
    except UpstreamError as error:
        yield Check("permissions", f"not checked: {error}", "Make the cluster reachable first.", optional=True)

    if snapshot:
        unlabelled = [node.name for node in snapshot.nodes if not all(pool.model for pool in node.pools)]
        if not snapshot.nodes:
            fix = "If it has GPUs under another resource name, add that to `resources`."
            yield Check("GPUs", "no node advertises any", fix if is_kubernetes else "Check Gres= in slurm.conf.")
        elif unlabelled:
            fix = "Install GPU Feature Discovery, or set `model_labels`." if is_kubernetes else "Give the GRES a Type."
            yield Check("GPU labels", f"no model on {listing(unlabelled)}", fix, optional=True)
        else:
            yield Check("GPU labels", "every GPU node names its model")
        for gap in snapshot.gaps if not is_kubernetes else ():
            yield Check(
                "visibility", gap_text(gap), "Under PrivateData, give the bot's user AdminLevel=Operator.", True
            )

    if reading.telemetry_error:
        yield Check("telemetry", reading.telemetry_error, "Check its address, token and CA in the config.")
    elif reading.devices is None:
        yield Check("telemetry", "none is configured", "Set `prometheus` to find idle GPUs.", optional=True)
    elif snapshot:
        yield _label_match(ClusterView.of(reading, snapshot, settings.idle))


def _label_match(view: ClusterView) -> Check:
    activity = view.activity
    if not view.reading.devices:
        return Check("telemetry", "it has no GPU metrics", "Have it scrape dcgm-exporter, and check `selector`.")
    if not activity.by_node:
        hosts = listing(sorted({host for device in activity.unmatched for host in device.hosts[:1]}))
        fix = "Make the exporter's Hostname label, or a `node` label, the node's name."
        return Check("telemetry labels", f"no host label ({hosts or 'there is none'}) names a node", fix)
    missing = [name for name, node in view.nodes.items() if name not in activity.by_node and node.state != "down"]
    if missing:
        return Check("telemetry labels", f"no metrics for {listing(missing)}", "Run the exporter there too.", True)
    return Check("telemetry labels", f"{count(len(view.reading.devices), 'device')} match their nodes")


def _state(path: str) -> Check:
    file = Path(path).expanduser().resolve()
    try:
        if store := Store.read_only(path, check=True):
            store.close()
    except InputError as error:
        return Check("state file", str(error), "Set `state` to a file of its own, on a local disk.")
    folder = next(folder for folder in file.parents if folder.exists())
    if not os.access(folder, os.W_OK) or (file.exists() and not os.access(file, os.W_OK)):
        return Check("state file", f"can't write {file}", "Make it and its folder writable, or set `state`.")
    return Check("state file", f"{file} {'is sound' if file.exists() else 'will be created'}")
