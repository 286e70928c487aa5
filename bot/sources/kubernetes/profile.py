"""What Kubernetes does, with the queues that may stand before its scheduler."""

from functools import partial

from bot.model import Profile
from bot.model.profile import USUAL_FILTERS
from bot.sources.kubernetes.snippet import snippet
from bot.sources.kubernetes.workload_kinds import KINDS


def profile(dra_version: str) -> Profile:
    return Profile(
        # A queue sees only the template, so it comes before the API server makes any pod.
        gates=("priority class", "gang queue", "flavor", "api server", "volumes"),
        filters=(*USUAL_FILTERS, "reaches its volumes"),
        backfills=False,
        starts_jobs_whole=False,
        has_partitions=False,
        selects_by_label=True,
        victims="by priority",
        drain="evicts",
        team="namespace",
        plain_kind="Pod",
        kinds=tuple(map(str.lower, KINDS)),
        file_format="pod",
        snippet=partial(snippet, dra_version),
    )
