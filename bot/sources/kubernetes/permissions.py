"""Which of the rights that we use does this account have?"""

from collections.abc import AsyncIterator

import msgspec

from bot.errors import UpstreamError
from bot.sources.base import Check
from bot.sources.kubernetes import kinds, probe
from bot.sources.kubernetes.api import Api, Refused
from bot.sources.kubernetes.listing import discover


async def checks(api: Api) -> AsyncIterator[Check]:
    paths = await discover(api)
    for kind in kinds.ALL:
        subject, needed = f"permission {kind.permission}", kind in (kinds.NODES, kinds.PODS)
        fix = f"Grant get, list and watch on {kind.permission}, as manifests/base/rbac.yaml does."
        fix += f" Then I could see {kind.gives}." if kind.gives else ""
        try:
            if kind.name not in paths:
                raise Refused(404, "not served")
            await api.get(paths[kind.name], {**kind.params, "limit": "1"})
            if api.via or kind.namespace or await _allowed(api, verb="watch", group=kind.group, resource=kind.plural):
                yield Check(subject, f"can list, through {api.via}" if api.via else "can list and watch")
            else:
                yield Check(subject, "can list but not watch, so it is polled", fix, optional=True)
        except UpstreamError as error:
            if isinstance(error, Refused) and error.status == 404:
                yield Check(subject, "not on this cluster")
            else:
                yield Check(subject, str(error), fix, optional=not needed)

    extras = []
    if api.settings.nvidia_smi == "exec":
        extras.append(("exec", {"verb": "get", "resource": "pods", "subresource": "exec"}))
    if api.settings.probe.enabled:
        pods = {"resource": "pods", "namespace": probe.namespace_for(api.settings)}
        extras += [("probe", {"verb": verb, **pods}) for verb in ("create", "delete")]
    for component, attributes in extras:
        subject = f"permission to {attributes['verb']} pods{'/exec' if component == 'exec' else ''}"
        if await _allowed(api, **attributes):
            yield Check(subject, "granted")
        else:
            yield Check(subject, "missing", f"Add manifests/components/{component} to your kustomization.")


async def _allowed(api: Api, **attributes: str) -> bool:
    """A self-review stores nothing, and every account may ask for one."""
    review = {"spec": {"resourceAttributes": attributes}}
    reply = await api.send("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", json=review)
    return bool(msgspec.json.decode(reply)["status"]["allowed"])
