"""Which of the rights that we use does this account have?"""

from collections.abc import AsyncIterator

import msgspec

from bot.errors import UpstreamError
from bot.languages import tr, tr_as
from bot.sources.base import Check
from bot.sources.kubernetes import kinds, probe
from bot.sources.kubernetes.api import Api, Refused
from bot.sources.kubernetes.listing import discover


async def checks(api: Api) -> AsyncIterator[Check]:
    paths = await discover(api)
    for kind in kinds.ALL:
        resource, needed = kind.permission, kind in (kinds.NODES, kinds.PODS)
        subject = tr("permission {resource}", resource=resource)
        fix = tr("Grant get, list and watch on {resource}, as manifests/base/rbac.yaml does.", resource=resource)
        try:
            if kind.name not in paths:
                raise Refused(404, "not served")
            await api.get(paths[kind.name], {**kind.params, "limit": "1"})
            if api.via:
                yield Check(subject, tr("can list, through {program}", program=api.via))
            elif kind.namespace or await _allowed(api, verb="watch", group=kind.group, resource=kind.plural):
                yield Check(subject, tr("can list and watch"))
            else:
                yield Check(subject, tr("can list but not watch, so it is polled"), fix, optional=True)
        except UpstreamError as error:
            if isinstance(error, Refused) and error.status == 404:
                yield Check(subject, tr("not on this cluster"))
            else:
                yield Check(subject, str(error), fix, optional=not needed)

    extras = []
    if api.settings.nvidia_smi == "exec":
        extras.append(("exec", {"verb": "get", "resource": "pods", "subresource": "exec"}))
    if api.settings.probe.enabled:
        pods = {"resource": "pods", "namespace": probe.namespace_for(api.settings)}
        extras += [("probe", {"verb": verb, **pods}) for verb in ("create", "delete")]
    for component, attributes in extras:
        resource = "pods/exec" if component == "exec" else "pods"
        # Translators: {rbac_verb} is get, create or delete, in English as Kubernetes names them.
        subject = tr("permission to {rbac_verb} {resource}", rbac_verb=attributes["verb"], resource=resource)
        if await _allowed(api, **attributes):
            yield Check(subject, tr_as("permission", "granted"))
        else:
            fix = tr("Add {folder} to your kustomization.", folder=f"manifests/components/{component}")
            yield Check(subject, tr_as("permission", "missing"), fix)


async def _allowed(api: Api, **attributes: str) -> bool:
    """A self-review stores nothing, and every account may ask for one."""
    review = {"spec": {"resourceAttributes": attributes}}
    reply = await api.send("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", json=review)
    return bool(msgspec.json.decode(reply)["status"]["allowed"])
