"""Objects as kubectl or the API server writes them, read into a snapshot."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Raw, structs

from bot.config import Kubernetes
from bot.languages import tr
from bot.model import Gap, Member, Snapshot
from bot.model.volumes import Volume, VolumeClaim
from bot.sources.files import Document
from bot.sources.kubernetes import kinds
from bot.sources.kubernetes.inventory import Inventory
from bot.sources.kubernetes.kinds import ObjectKind
from bot.sources.kubernetes.pods import GpuPod

_HOW_TO_SAVE = "kubectl get nodes,pods -A -o json"


class _Typed(msgspec.Struct, rename="camel"):
    kind: str = ""
    api_version: Any = ""


def _kind_of(name: str, raw: Raw) -> ObjectKind | None:
    has_namesakes = name not in ("Pod", "Node", "")
    api_version = msgspec.json.decode(raw, type=_Typed).api_version if has_namesakes else ""
    return kinds.kind_called(name.removesuffix("List"), str(api_version))


def objects_in(document: Document) -> Iterator[tuple[str, Raw]]:
    """Each object with its kind. Items of a typed list, such as a NodeList, carry none of their own.

    An empty list stands for itself, since it says that there are none of its kind.
    """
    kind = str(msgspec.json.decode(document.get("kind", b'""')))
    if "items" not in document:
        yield kind, Raw(msgspec.json.encode(document))
        return
    items = msgspec.json.decode(document["items"], type=list[Raw] | None) or []
    if not items:
        yield kind or "List", Raw(msgspec.json.encode(document))
    for item in items:
        try:
            yield msgspec.json.decode(item, type=_Typed).kind or kind.removesuffix("List"), item
        except msgspec.ValidationError:
            yield "", item


def snapshot_of(items: Iterable[tuple[str, Raw]], settings: Kubernetes, observed_at: float) -> Snapshot:
    inventory = Inventory(settings)
    inventory.endings.sees_every_node = False
    listings: dict[str, dict[str, Any]] = {}
    kindless = 0
    for name, raw in items:
        if kind := _kind_of(name, raw):
            listing = listings.setdefault(kind.name, {})
            if not name.endswith("List"):
                keyed = inventory.read(kind, raw)
                listing[keyed.key] = keyed.record
                if kind is kinds.EVENTS:
                    inventory.put(kinds.ENDING_EVENTS, keyed.key, inventory.read(kinds.ENDING_EVENTS, raw).record)
        kindless += not name
    if not listings.get("Node"):
        # Translators: follows a file's name and a colon.
        raise ValueError(tr("holds no nodes; save them with `{command}`", command=_HOW_TO_SAVE))
    for kind in _storage_that_there_is_none_of(listings):
        listings[kind.name] = {}
    for kind in kinds.ALL:
        if kind.name in listings:
            inventory.replace(kind, listings[kind.name])
        else:
            inventory.give_up(kind, None)
    for resource_slice in inventory.records["ResourceSlice"].values():
        inventory.dra_version = resource_slice.api_version.partition("/")[2] or inventory.dra_version
    pods = listings.get("Pod", {}).values()
    if any(isinstance(pod, GpuPod) and not pod.gpus and not pod.card_groups for pod in pods):
        for kind in (kind for kind in (kinds.SLICES, kinds.CLAIMS) if kind.name not in listings):
            inventory.give_up(kind, kind.gap("unreadable", f"pods use DRA, but no {kind.plural} were saved"))
    if "Pod" not in listings:  # a cluster in use always has some
        inventory.give_up(kinds.PODS, kinds.PODS.gap("unreadable", f"no pods were saved (use `{_HOW_TO_SAVE}`)"))
    snapshot = inventory.snapshot(observed_at)
    gaps = list(snapshot.gaps)
    if kindless:
        gaps.append(Gap("counts", "skipped_kindless", count=kindless))
    teams = snapshot.teams and snapshot.teams | _unlisted_namespaces(listings)
    # A kind with no objects leaves no trace in a saved list, so one of a group's kinds speaks for the other.
    groups = {kind.group for kind in kinds.RUNTIMES if kind.name in listings}
    saved = [kind.name for kind in kinds.REFERABLE if kind.name in listings or kind.group in groups]
    api_server = structs.replace(snapshot.api_server, referable={it: snapshot.api_server.referable[it] for it in saved})
    return structs.replace(snapshot, gaps=tuple(gaps), teams=teams, api_server=api_server)


def _storage_that_there_is_none_of(listings: Mapping[str, Mapping[str, Any]]) -> list[ObjectKind]:
    """`kubectl get pvc,pv,sc` leaves no trace of a kind with no objects. One that others refer to was not saved."""
    claims, volumes = listings.get(kinds.VOLUME_CLAIMS.name), listings.get(kinds.VOLUMES.name)
    if volumes is None and kinds.STORAGE_CLASSES.name not in listings:
        return []
    none_of = []
    if volumes is None and not any(isinstance(it, VolumeClaim) and it.is_bound for it in (claims or {}).values()):
        none_of.append(kinds.VOLUMES)
    are_in_use = any(isinstance(pod, Member) and pod.volume_claims for pod in listings.get("Pod", {}).values())
    are_bound = any(isinstance(it, Volume) and not it.is_free for it in (volumes or {}).values())
    if claims is None and not are_in_use and not are_bound:
        none_of.append(kinds.VOLUME_CLAIMS)
    return none_of


def _unlisted_namespaces(listings: Mapping[str, Mapping[str, Any]]) -> set[str]:
    """Those that exist although they weren't saved with the others."""
    with_objects = {key.partition("/")[0] for listing in listings.values() for key in listing if "/" in key}
    return {"default", *with_objects} - listings[kinds.NAMESPACES.name].keys()
