"""Find out which kinds a cluster serves, and list one kind."""

import asyncio
from collections.abc import Callable
from typing import Any, NoReturn

from tenacity import RetryCallState, retry, stop_after_attempt

from bot.errors import UpstreamError
from bot.sources.kubernetes import kinds
from bot.sources.kubernetes.api import Api, Params, Refused, if_refused
from bot.sources.kubernetes.inventory import Inventory
from bot.sources.kubernetes.kinds import ObjectKind
from bot.sources.kubernetes.objects import Object
from bot.sources.kubernetes.paging import Paging, decode_reply, pages

_ATTEMPTS = 3


class Version(Object):
    version: str = ""


class Group(Object):
    name: str = ""
    versions: list[Version] = []


class Groups(Object):
    groups: list[Group] = []


class Resource(Object):
    name: str = ""


class GroupVersion(Object):
    resources: list[Resource] = []


async def discover(api: Api) -> dict[str, str]:
    """The path of each served kind. RBAC answers 403 even for an absent group, so we have to ask."""
    try:
        groups = decode_reply(await api.get("/apis"), Groups).groups
    except Refused as error:
        if error.status not in (403, 404):
            raise
        return {kind.name: kind.path(kind.versions[0]) for kind in kinds.FOLLOWED}
    served = {("", "v1")} | {(group.name, v.version) for group in groups for v in group.versions}
    paths = {}
    for kind in kinds.FOLLOWED:
        for version in kind.versions:
            if (kind.group, version) in served and await _is_in_version(api, kind, version):
                paths[kind.name] = kind.path(version)
                break
    return paths


async def _is_in_version(api: Api, kind: ObjectKind, version: str) -> bool:
    """A kind may still be in alpha or beta when the rest of its group is stable."""
    if kind not in (kinds.TAINT_RULES, kinds.COHORTS, kinds.NATIVE_GANGS):
        return True
    try:
        resources = decode_reply(await api.get(f"/apis/{kind.group}/{version}"), GroupVersion).resources
    except Refused:
        return True  # listing it will tell
    return any(resource.name == kind.plural for resource in resources)


def _outlasted(_: RetryCallState) -> NoReturn:
    raise UpstreamError("a list kept outlasting the API server's continue tokens")


# An expired continue token comes with a replacement, but that would give an inconsistent list.
@retry(retry=if_refused(410), stop=stop_after_attempt(_ATTEMPTS), retry_error_callback=_outlasted)
async def list_records(
    api: Api,
    inventory: Inventory,
    kind: ObjectKind,
    path: str,
    params: Params,
    paging: Paging,
    report: Callable[[int], None] = lambda _: None,
) -> tuple[dict[str, Any], str]:
    """Every record of one kind, and the version to watch from."""
    # With the inventory's own strings as keys, to save memory. None stands for what is not listed yet.
    records: dict[str, Any] = dict.fromkeys(inventory.records[kind.name])
    version, items_seen = "", 0
    async for page in pages(api, path, params, paging):
        for position, item in enumerate(page.items or ()):
            keyed = inventory.read(kind, item)
            known = inventory.records[kind.name].get(keyed.key)
            if keyed.record is not None:  # what has not changed is not kept twice
                records[keyed.key] = known if known == keyed.record else keyed.record
            if position % 25 == 24:
                await asyncio.sleep(0)  # let waiting questions, and the next page, through
        version = page.metadata.resource_version
        items_seen += len(page.items or ())
        report(items_seen)
    if kind is kinds.SLICES:
        inventory.dra_version = path.split("/")[-2]
    for key in [key for key, record in records.items() if record is None]:
        del records[key]
    return records, version


def go_without(inventory: Inventory, kind: ObjectKind, error: UpstreamError) -> None:
    """Note that this kind can't be listed. Raises if we can't go on without it."""
    status = error.status if isinstance(error, Refused) else None
    if status == 403:
        refusal = f"not allowed to list {kind.permission} (grant get, list and watch on it)"
        if kind is kinds.NODES:
            raise UpstreamError(refusal)
        inventory.give_up(kind, kind.gap("forbidden", refusal))
    elif status == 404 and kind not in (kinds.NODES, kinds.PODS):
        inventory.give_up(kind, None)
    elif kind.vital:
        raise error
    else:
        inventory.give_up(kind, kind.gap("unreadable", f"can't list {kind.permission}: {error}"))
