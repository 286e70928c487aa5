"""Which clusters the options and the config select."""

import argparse

from bot.config import Cluster, Config, Kubernetes, Slurm
from bot.errors import InputError
from bot.languages import tr
from bot.model import clock
from bot.sources import connect
from bot.sources.base import Source
from bot.sources.collector import Collector


def collectors_for(options: argparse.Namespace, config: Config) -> list[Collector]:
    live = options.context or options.slurm
    if sum(map(bool, (options.demo, options.file, live))) > 1:
        raise InputError(tr("Choose one of --demo, --file, and live clusters (--context, --slurm)."))
    if options.demo:
        from bot.sources.demo.simulation import clusters

        return [Collector(*parts, config) for parts in clusters(config.idle, clock.now)]
    sources: list[tuple[Cluster, Source]]
    if options.file:
        from bot.sources.saved import read_saved

        sources = read_saved(options.file, config)
    else:
        sources = [(cluster, connect.source_for(cluster, config)) for cluster in _live(options, config)]
    return [Collector(c, source, connect.telemetry_for(c, source, config.idle), config) for c, source in sources]


def _live(options: argparse.Namespace, config: Config) -> list[Kubernetes | Slurm]:
    """A cluster picked by an option keeps the settings that the config has for it."""
    chosen: list[Kubernetes | Slurm] = []
    if options.context:
        configured = (c for c in config.clusters if isinstance(c, Kubernetes) and c.context == options.context)
        chosen.append(next(configured, None) or connect.from_context(options.context))
    if options.slurm:
        chosen.append(next((c for c in config.clusters if isinstance(c, Slurm) and not c.url), Slurm(name="slurm")))
    return chosen or list(config.clusters) or [connect.whatever_is_here()]
