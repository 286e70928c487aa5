"""The claims that a pod's volumes use, and those that its file brings along."""

from collections.abc import Iterator, Sequence

from msgspec import field
from msgspec.structs import replace

from bot.model import Job, Shape
from bot.model.refusals import Invalid
from bot.model.text import clip
from bot.model.volumes import Mount, VolumeClaim
from bot.sources.kubernetes import volumes
from bot.sources.kubernetes.objects import Json, Metadata, Object, at, convert
from bot.sources.kubernetes.pod_templates import FileObjects
from bot.sources.kubernetes.workload_kinds import kind_of

_MODES = ("ReadWriteOnce", "ReadWriteMany", "ReadOnlyMany", "ReadWriteOncePod")


class NamedClaim(Object):
    claim_name: str = ""
    # These two are ours: `pod_templates` writes them for a claim that the workload's controller makes.
    template: volumes.ClaimObject | None = None
    first_ordinal: int | None = None  # where each member gets one


class Ephemeral(Object):
    volume_claim_template: volumes.ClaimObject = field(default_factory=volumes.ClaimObject)


class PodVolume(Object):
    name: str = ""
    persistent_volume_claim: NamedClaim | None = None
    ephemeral: Ephemeral | None = None


def mounts_of(meta: Metadata, pod_volumes: Sequence[PodVolume]) -> Iterator[Mount]:
    team = meta.namespace or "default"
    for volume in pod_volumes:
        named = volume.persistent_volume_claim
        if named and named.template:
            new = volumes.read_claim(named.template)
            is_per_member = named.first_ordinal is not None
            yield Mount(team, named.claim_name, new, is_per_member, first_ordinal=named.first_ordinal)
        elif named:
            yield Mount(team, named.claim_name)
        elif volume.ephemeral:
            new = volumes.read_claim(volume.ephemeral.volume_claim_template)
            yield Mount(team, f"{meta.name}-{volume.name}" if meta.name else volume.name, new, is_per_member=True)


def claim_names(pod_volumes: Sequence[PodVolume]) -> tuple[str, ...]:
    """Of the claims that outlive the pod."""
    return tuple([it.persistent_volume_claim.claim_name for it in pod_volumes if it.persistent_volume_claim])


def without_claim_names(shape: Shape) -> Shape:
    """So that pods alike share one replacement. Each `Member` keeps the names of its own claims."""
    return replace(shape, mounts=tuple(replace(it, claim="ephemeral") for it in shape.mounts if it.is_per_member))


def with_the_files_storage(job: Job, in_file: FileObjects) -> Job:
    """For a job of one role."""
    mounts = tuple(_with_its_objects(mount, in_file) for mount in job.shape.mounts)
    for mount in mounts:
        for mistake in _mistakes_in(mount.new, f"PersistentVolumeClaim[{clip(mount.claim, 63)}].") if mount.new else ():
            job = job.kept_out_by(mistake)
    return job.with_shape(replace(job.shape, mounts=mounts))


def _with_its_objects(mount: Mount, in_file: FileObjects) -> Mount:
    def all_of(kind: str) -> list[Json]:
        return [item | {"status": {}} for (its_kind, _), item in in_file.items() if its_kind == kind]

    new = mount.new or _claim_in(in_file, mount)
    if not new:
        return mount
    own_volumes = [volumes.read_volume(convert(it, volumes.VolumeObject)) for it in all_of("PersistentVolume")]
    own_classes = [volumes.read_class(convert(it, volumes.ClassObject)) for it in all_of("StorageClass")]
    return replace(mount, new=new, new_volumes=tuple(own_volumes), new_classes=tuple(own_classes))


def _claim_in(in_file: FileObjects, mount: Mount) -> VolumeClaim | None:
    """Unless it is for another namespace. When the job is asked about elsewhere, its own claims go with it."""
    item = in_file.get(("PersistentVolumeClaim", mount.claim))
    if item is None:
        return None
    claim = convert(item, volumes.ClaimObject)
    of_workloads = [at(it, "metadata").get("namespace") for it in in_file.values() if kind_of(it).parts]
    if claim.metadata.namespace not in ("", mount.team, *of_workloads):
        return None
    return replace(volumes.read_claim(claim), is_bound=False)


def _mistakes_in(claim: VolumeClaim, path: str) -> Iterator[Invalid]:
    if not claim.modes or not set(claim.modes).issubset(_MODES):
        yield Invalid("not_one_of", path + "accessModes", _MODES)
    if not claim.size:
        yield Invalid("missing", path + "resources.requests.storage")
