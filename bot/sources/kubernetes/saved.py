"""Objects as kubectl or the API server writes them, read into a snapshot."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Raw, structs

from bot.config import Kubernetes
from bot.languages import tr
from bot.model import Gap, Snapshot
from bot.sources.files import Document
from bot.sources.kubernetes import kinds
from bot.sources.kubernetes.inventory import Inventory
from bot.sources.kubernetes.pods import GpuPod

_HOW_TO_SAVE = "kubectl get nodes,pods -A -o json"


class _Kinded(msgspec.Struct):
    kind: str = ""


class _Versioned(msgspec.Struct, rename="camel"):
    api_version: Any = ""


def _api_version(raw: Raw) -> str:
    return str(msgspec.json.decode(raw, type=_Versioned).api_version)


def objects_in(document: Document) -> Iterator[tuple[str, Raw]]:
    """Each object with its kind. Items of a typed list, such as a NodeList, carry none of their own."""
    kind = str(msgspec.json.decode(document.get("kind", b'""')))
    if "items" not in document:
        yield kind, Raw(msgspec.json.encode(document))
        return
    for item in msgspec.json.decode(document["items"], type=list[Raw] | None) or []:
        try:
            yield msgspec.json.decode(item, type=_Kinded).kind or kind.removesuffix("List"), item
        except msgspec.ValidationError:
            yield "", item


def snapshot_of(items: Iterable[tuple[str, Raw]], settings: Kubernetes, observed_at: float) -> Snapshot:
    inventory = Inventory(settings)
    listings: dict[str, dict[str, Any]] = defaultdict(dict)
    kindless = 0
    for name, raw in items:
        if kind := kinds.kind_called(name, "" if name in ("Pod", "Node", "") else _api_version(raw)):
            keyed = inventory.read(kind, raw)
            listings[kind.name][keyed.key] = keyed.record
        kindless += not name
    if "Node" not in listings:
        # Translators: follows a file's name and a colon.
        raise ValueError(tr("holds no nodes; save them with `{command}`", command=_HOW_TO_SAVE))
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
            inventory.give_up(kind, f"pods use DRA, but no {kind.plural} were saved")
    snapshot = inventory.snapshot(observed_at)
    gaps = list(snapshot.gaps)
    if kindless:
        gaps.append(Gap("counts", "skipped_kindless", count=kindless))
    if "Pod" not in listings:
        gaps.append(Gap("counts", "no_pods_saved", (_HOW_TO_SAVE,)))
    return structs.replace(snapshot, gaps=tuple(gaps), teams=None)
