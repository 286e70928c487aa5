"""Check the models, teams, users, partitions and QOS that someone typed, and work out whose quota applies."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bot.errors import InputError, did_you_mean
from bot.languages import mark, tr
from bot.model import Job
from bot.model.hardware import WELL_KNOWN, is_model, short_name
from bot.model.jobs import FileFormat
from bot.model.narrowing import cuda_for
from bot.model.text import clip
from bot.questions.asker import Asker
from bot.questions.cluster import ClusterView
from bot.wording.amounts import listing


class _NameKind(NamedTuple):
    unknown: str  # what to say of a name that no cluster has
    known: Callable[[ClusterView], Collection[str]]
    knows_all: Callable[[ClusterView], bool]  # so that any other name is wrong there
    picks_cluster: bool = True  # the name belongs to the cluster that has it


# Anyone may start using another cluster.
_USER = _NameKind(
    mark("I know no user called {name}."),
    lambda it: it.names.users,
    lambda it: bool(it.snapshot.users),
    picks_cluster=False,
)
_NAMESPACE = _NameKind(
    mark("I know no namespace called {name}."), lambda it: it.names.teams, lambda it: it.snapshot.teams is not None
)
_ACCOUNT = _NAMESPACE._replace(unknown=mark("I know no account called {name}."))
_TEAM = _NAMESPACE._replace(unknown=mark("I know no namespace or account called {name}."))
_PARTITION = _NameKind(mark("I know no partition called {name}."), lambda it: it.names.partitions, lambda it: True)
_QOS = _NameKind(
    mark("I know no QOS called {name}."),
    lambda it: it.names.qos_names,
    lambda it: bool(it.snapshot.users) or not it.snapshot.profile.has_partitions,
)
_PRIORITY = _NameKind(
    mark("I know no priority class called {name}."),
    lambda it: list(filter(None, it.snapshot.priorities)),
    lambda it: True,
)


def find_model(clusters: Sequence[ClusterView], asked: str) -> str | None:
    """The word less a plural's s, if it is a model. A well-known one is no mistake, even where there is none."""
    if not asked.isascii():  # the other letters may well be a negation
        return None
    models = {model for cluster in clusters for model in cluster.names.models}
    for spelling in (asked, asked.removesuffix("s").removesuffix("'")):
        if any(is_model(model, spelling) for model in models):
            return spelling
    for spelling in (asked, asked.removesuffix("s")):
        if WELL_KNOWN.fullmatch(spelling.replace(" ", "")):
            return spelling
    return None


def model_names(clusters: Sequence[ClusterView]) -> set[str]:
    return {short_name(model).lower() for cluster in clusters for model in cluster.names.models} - {""}


def names_here(names: Collection[str]) -> str:
    """A sentence to append where a name is wrong and no other is near it, or nothing."""
    # Translators: {names} are of models, say, or of partitions.
    return " " + tr("Try {names}.", names=listing(sorted(names), 8, "or")) if names else ""


def unknown_model(clusters: Sequence[ClusterView], asked: str) -> InputError:
    names = model_names(clusters)
    hint = did_you_mean(asked, [*names, "pack", "shared", "summary"])
    if names and not hint:
        hint = " " + tr("The models here are {models}.", models=", ".join(sorted(names)[:20]))
    return InputError(tr("I know no model or word “{word}”.", word=clip(asked, 40)) + hint)


def resolve_names(clusters: Sequence[ClusterView], job: Job) -> tuple[Job, Sequence[ClusterView]]:
    """The job with its names as the clusters spell them, and the clusters that it can be meant for."""
    if cuda_for(job.shape):
        clusters = [cluster.with_drivers() for cluster in clusters]
    if job.written_for:
        clusters = _that_take(job.written_for, clusters)
    if job.written_for == "pod":
        return job, clusters  # a wrong name in it is for the verdict to name
    if same := job.roles[0].same:
        job, clusters = _with_topology(job, same, clusters)
    if job.shape.model and job.shape.is_typed:
        model = find_model(clusters, job.shape.model)
        if model is None:
            raise unknown_model(clusters, job.shape.model)
        job = job.with_shape(replace(job.shape, model=model))
    if job.user:
        user, clusters = resolve_user(job.user, clusters)
        job = replace(job, user=user)
    if job.written_for:
        return job, [it for it in clusters if it.names.partitions >= set(job.partitions)] or clusters
    if job.team:
        team, clusters = resolve_team(job.team, clusters)
        job = replace(job, team=team)
    partitions = []
    for typed in job.partitions:
        partition, clusters = _resolve(_PARTITION, typed, clusters)
        partitions.append(partition)
    traits = dict(job.traits)
    if "qos" in traits:
        traits["qos"], clusters = _resolve(_QOS, traits["qos"], clusters)
    if "priority-class" in traits:
        traits["priority-class"], clusters = _resolve(_PRIORITY, traits["priority-class"], clusters)
    return replace(job, partitions=tuple(partitions), traits=tuple(traits.items())), clusters


def _that_take(file_format: FileFormat, clusters: Sequence[ClusterView]) -> Sequence[ClusterView]:
    theirs = [cluster for cluster in clusters if cluster.snapshot.profile.file_format == file_format]
    if not theirs and file_format == "sbatch":
        raise InputError(tr("That is an sbatch script, and I see no Slurm cluster."))
    return theirs or clusters


def _with_topology(job: Job, typed: str, clusters: Sequence[ClusterView]) -> tuple[Job, Sequence[ClusterView]]:
    """same= takes a level's name, a whole label, or the end of one, as rack is of example.com/rack."""
    for word in (typed, typed.lower()):
        having_it = [cluster for cluster in clusters if cluster.snapshot.label_for(word) in cluster.names.label_keys]
        if having_it:
            return _with_same(job, word), having_it
    for cluster in clusters:
        for key in sorted(cluster.names.label_keys):
            if re.split("[/.-]", key)[-1] == typed.lower():
                return _with_same(job, key), [other for other in clusters if key in other.names.label_keys]
    if job.written_for:  # --switches means nothing where there are none
        return _with_same(job, None), clusters
    levels = list(dict.fromkeys(level for cluster in clusters for level in cluster.snapshot.topology))
    hint = " " + tr("Try {levels}, or a node label.", levels=", ".join(levels)) if levels else ""
    # Translators: {level} is as it was typed, such as rack.
    raise InputError(tr("No GPU node says which {level} it is in.", level=clip(typed, 80)) + hint)


def _with_same(job: Job, same: str | None) -> Job:
    return replace(job, roles=tuple(replace(role, same=same) if role.same else role for role in job.roles))


def resolve_team(typed: str, clusters: Sequence[ClusterView]) -> tuple[str, list[ClusterView]]:
    kinds = {_ACCOUNT if cluster.snapshot.profile.team == "account" else _NAMESPACE for cluster in clusters}
    return _resolve(kinds.pop() if len(kinds) == 1 else _TEAM, typed, clusters)


def resolve_user(typed: str, clusters: Sequence[ClusterView]) -> tuple[str, list[ClusterView]]:
    return _resolve(_USER, typed, clusters)


def resolve_partition(typed: str, clusters: Sequence[ClusterView]) -> tuple[str, list[ClusterView]]:
    return _resolve(_PARTITION, typed, clusters)


def _resolve(kind: _NameKind, typed: str, clusters: Sequence[ClusterView]) -> tuple[str, list[ClusterView]]:
    known = [name for cluster in clusters for name in kind.known(cluster)]
    in_another_case = (name for name in known if name.lower() == typed.lower())
    name = typed if typed in known else next(in_another_case, typed)

    having_it = [cluster for cluster in clusters if name in kind.known(cluster)]
    if having_it and kind.picks_cluster:
        return name, having_it
    possible = [cluster for cluster in clusters if cluster in having_it or not kind.knows_all(cluster)]
    if not possible:
        hint = did_you_mean(name, known) or (names_here(set(known)) if kind is _PARTITION else "")
        raise InputError(tr(kind.unknown, name=clip(name, 80)) + hint)
    return name, possible


def as_submitted_by(asker: Asker, cluster: ClusterView, job: Job) -> Job:
    """The job under the quota of the user who was named, or else the asker's own, where we know it."""
    snapshot = cluster.snapshot
    if job.submitted_to:
        return job.submitted_to(snapshot, job.team or _only_team(cluster, asker.users, asker.teams) or "default")
    if job.written_for:
        return snapshot.profile.as_submitted(snapshot, _as_theirs(asker, cluster, job))
    return job if job.team else _as_theirs(asker, cluster, job)


def _as_theirs(asker: Asker, cluster: ClusterView, job: Job) -> Job:
    snapshot = cluster.snapshot
    users, teams = ((job.user,), ()) if job.user else (asker.users, asker.teams)
    for user in users:
        if user in snapshot.users:
            return replace(job, user=user)
    if job.team or snapshot.users or not snapshot.quotas:
        return job
    return replace(job, team=_only_team(cluster, users, teams))


def _only_team(cluster: ClusterView, users: Sequence[str], teams: Sequence[str]) -> str | None:
    """Quotas here go by team, so one applies only if a single team is theirs."""
    own_teams = {team for team in teams if cluster.snapshot.teams is None or team in cluster.snapshot.teams}
    if not own_teams:
        own_teams = {team for user in users for team in cluster.names.teams_by_user.get(user, ())}
    return own_teams.pop() if len(own_teams) == 1 else None
