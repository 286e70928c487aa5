"""What slurmctld makes of a script as it arrives: its names, its reservation and the jobs that it depends on."""

import re
from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from bot.errors import InputError, near_names
from bot.languages import tr
from bot.model import Job, Requirement, Reservation, Snapshot, Unjudged, WaitReason, hostlist
from bot.model.amounts import Amounts
from bot.model.identities import identities_of
from bot.model.reasons import PartitionRefuses
from bot.model.refusals import NoSuchObject, ReferredKind
from bot.model.rules import OTHER_GRES
from bot.model.text import clip
from bot.sources.slurm.constraints import features_in

_AFTER_THEIR_ENDS = re.compile(r"(?:after(?:ok|any)(?::[0-9_]+)+|singleton)")


def submitted(snapshot: Snapshot, job: Job) -> Job:
    """The script's job as it would be on this cluster. Its user must be settled already."""
    job = _as_accounting_spells_it(snapshot, job)
    if missing := tuple(dict.fromkeys(_missing_names(snapshot, job))):
        return replace(job, stopped_by=(*missing, *job.stopped_by))
    if job.trait("reservation"):
        job = _in_its_reservation(snapshot, job)
    if job.trait("dependency"):
        job = _after_other_jobs(snapshot, job)
    if job.trait("clusters") and not {"all", snapshot.own_name} & set(job.trait("clusters").split(",")):
        job = job.with_unjudged(Unjudged("quoted", "--clusters"))
    if all("gpus" in role.shape.left_to_defaults for role in job.roles) and _may_get_no_gpus(snapshot, job):
        raise InputError(tr("That script asks for no GPUs, and not every node of its partition has some."))
    return job


def _as_accounting_spells_it(snapshot: Snapshot, job: Job) -> Job:
    """Accounts and QOS are kept in lower case, and found in any."""
    if job.team and snapshot.teams and job.team not in snapshot.teams:
        job = replace(job, team=job.team.lower())
    return job.with_trait("qos", job.trait("qos").lower()) if job.trait("qos") else job


def _may_get_no_gpus(snapshot: Snapshot, job: Job) -> bool:
    names = job.partitions or [name for name, partition in snapshot.partitions.items() if partition.is_default]
    return any(snapshot.partition(name).has_plain_nodes for name in names)


def _missing_names(snapshot: Snapshot, job: Job) -> Iterator[NoSuchObject]:
    """Only where we see all the names of that kind."""
    partitions = [*job.partitions, *(name for role in job.roles for name in role.partitions)]
    if snapshot.partitions:
        yield from _missing("Partition", partitions, snapshot.partitions)
        features = {name for partition in snapshot.partitions.values() for name in partition.features}
        yield from _missing("Feature", [name for role in job.roles for name in features_in(role.shape)], features)
    else:
        with_gpus = {name for node in snapshot.nodes for name in node.partitions}
        if with_gpus.isdisjoint(partitions):
            yield from _missing("Partition", partitions, with_gpus)
    if job.team and snapshot.teams:
        yield from _missing("Account", [job.team], snapshot.teams)
    if job.trait("qos") and snapshot.users:
        qos_names = {traits["qos"] for options in snapshot.users.values() for traits in options}
        yield from _missing("QOS", [job.trait("qos")], qos_names)
    if job.trait("reservation") and not _may_hide_reservations(snapshot):
        yield from _missing(
            "Reservation", job.trait("reservation").split(","), [it.name for it in snapshot.reservations]
        )
    yield from _missing_gres(snapshot, job)


def _missing_gres(snapshot: Snapshot, job: Job) -> Iterator[NoSuchObject]:
    """A type of GPU without a near name is left to the engine, whose reason says as much."""
    models = {pool.model for node in snapshot.nodes for pool in node.pools if pool.model}
    asked = [role.shape.model for role in job.roles if role.shape.model]
    yield from (missing for missing in _missing("GpuType", asked, models) if missing.near)
    if others := _gres_among(role.shape.amounts for role in job.roles):
        yield from _missing("GRES", others, _gres_among(node.allocatable for node in snapshot.nodes))


def _gres_among(several: Iterable[Amounts]) -> list[str]:
    names = {name for amounts in several for name in amounts}
    return sorted(name.removeprefix(OTHER_GRES) for name in names if name.startswith(OTHER_GRES))


def _missing(kind: ReferredKind, names: Collection[str], existing: Collection[str]) -> Iterator[NoSuchObject]:
    for name in names:
        if name not in existing:
            yield NoSuchObject(kind, clip(name, 80), tuple(near_names(name, existing)))


def _may_hide_reservations(snapshot: Snapshot) -> bool:
    """PrivateData empties the list without a word, but the nodes still say that they are reserved."""
    is_unread = any(gap.hides_rules and gap.topic == "counts" for gap in snapshot.gaps)
    return is_unread or any(it.state == "reserved" and it.reason and not it.reason.detail for it in snapshot.nodes)


def _in_its_reservation(snapshot: Snapshot, job: Job) -> Job:
    window = next((it for it in snapshot.reservations if it.name == job.trait("reservation")), None)
    if window is None or window.part or window.is_flexible:
        return job.with_trait("reservation", "").with_unjudged(Unjudged("own_reservation"))
    its_nodes = Requirement("node", "InHosts", (hostlist.collapse(window.nodes),))
    job = job.with_every_shape(lambda shape: shape.narrowed(its_nodes))
    if window.partition and not job.partitions:
        job = replace(job, partitions=(window.partition,))
    if window.start > snapshot.observed_at:
        job = job.kept_out_by(WaitReason("waits_for", "reservation"))
    return _let_into(window, snapshot, job)


def _let_into(window: Reservation, snapshot: Snapshot, job: Job) -> Job:
    """It is submitted with the user's default account, unless it names another."""
    traits = next(iter(identities_of(snapshot, job)), {})
    if refused := [traits[it.key] for it in window.admits if it.key in traits and not it.met_by(traits)]:
        return job.kept_out_by(PartitionRefuses(window.name, tuple(refused), of="reservation"))
    if any(rule.key not in traits for rule in window.admits):
        return job.with_unjudged(Unjudged("partition", window.name, about="reservation"))
    return job


def _after_other_jobs(snapshot: Snapshot, job: Job) -> Job:
    conditions = job.trait("dependency").split(",")
    if not all(map(_AFTER_THEIR_ENDS.fullmatch, conditions)):
        return job.with_unjudged(Unjudged("quoted", "--dependency"))
    endings = {it.id: it.ending for it in snapshot.ended if it.ending and it.ending.how != "REQUEUED"}
    ended = set(endings)
    completed = {job_id for job_id, ending in endings.items() if ending.exit_code == 0}  # whatever its steps did
    for condition in conditions:
        kind, *ids = condition.split(":")
        is_met = set(ids) <= (completed if kind == "afterok" else ended)
        if not is_met or (kind == "singleton" and _has_a_namesake(snapshot, job)):
            return job.kept_out_by(WaitReason("dependency"))
    return job


def _has_a_namesake(snapshot: Snapshot, job: Job) -> bool:
    others = [(it.name, it.user) for it in snapshot.members] + [(it.name, it.user) for it in snapshot.waiting]
    return any(name == job.name and (user == job.user or not (user and job.user)) for name, user in others)
