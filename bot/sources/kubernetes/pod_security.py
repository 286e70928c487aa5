"""The parts of the Pod Security Standards that GPU jobs run into."""

from collections.abc import Iterator

from bot.model.api_server import SecurityLevel
from bot.model.refusals import Invalid
from bot.sources.kubernetes.objects import Json, at, containers_in, each

# The least that a container must say to run at the restricted level.
RESTRICTED_CONTEXT: Json = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
_RESTRICTED_CAPABILITIES = ("NET_BIND_SERVICE",)
_BASELINE_CAPABILITIES = (
    *_RESTRICTED_CAPABILITIES,
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
)


def violations(spec: Json, level: SecurityLevel) -> Iterator[Invalid]:
    if level == "privileged":
        return
    if forbidden := dict.fromkeys(_forbidden(spec, is_restricted=level == "restricted")):
        yield Invalid("forbidden_by_policy", ", ".join(forbidden), (level,))
    if level == "restricted":
        for container in containers_in(spec):
            if left_out := list(_left_out(at(spec, "securityContext"), at(container, "securityContext"))):
                yield Invalid("wanted_by_policy", f"securityContext: {{{', '.join(left_out)}}}", (level,))


def _forbidden(spec: Json, is_restricted: bool) -> Iterator[str]:
    yield from (field for field in ("hostNetwork", "hostPID", "hostIPC") if spec.get(field))
    for volume_type in ("hostPath", "nfs") if is_restricted else ("hostPath",):
        if any(volume_type in volume for volume in each(spec, "volumes")):
            yield f"volumes[].{volume_type}"
    for container in containers_in(spec):
        if any(port.get("hostPort") for port in each(container, "ports")):
            yield "hostPort"

    capabilities = _RESTRICTED_CAPABILITIES if is_restricted else _BASELINE_CAPABILITIES
    for owner in (spec, *containers_in(spec)):
        context = at(owner, "securityContext")
        if context.get("privileged"):
            yield "privileged: true"
        if at(context, "seccompProfile").get("type") == "Unconfined":
            yield "seccompProfile.type: Unconfined"
        if is_restricted and context.get("runAsUser") == 0:
            yield "runAsUser: 0"
        if any(name not in capabilities for name in _listed(context, "add")):
            yield "capabilities.add"


def _left_out(of_pod: Json, of_container: Json) -> Iterator[str]:
    inherited = of_pod | of_container
    if inherited.get("runAsNonRoot") is not True:
        yield "runAsNonRoot: true"
    if not at(inherited, "seccompProfile").get("type"):
        yield "seccompProfile: {type: RuntimeDefault}"
    if of_container.get("allowPrivilegeEscalation") is not False:
        yield "allowPrivilegeEscalation: false"
    if "ALL" not in _listed(of_container, "drop"):
        yield "capabilities: {drop: [ALL]}"


def _listed(context: Json, key: str) -> list[object]:
    capabilities = at(context, "capabilities").get(key) or []
    return capabilities if isinstance(capabilities, list) else [capabilities]
