"""What the API server would make of a file's pods in one namespace: the defaults that it adds, and what it refuses."""

from collections.abc import Collection, Iterator, Mapping
from typing import Literal, NamedTuple

from bot.config import Kubernetes
from bot.errors import near_names
from bot.languages import tr
from bot.model import Snapshot
from bot.model.api_server import Amounts, LimitRange, SecurityLevel, with_defaults
from bot.model.reasons import Obstacle
from bot.model.refusals import Invalid, NoSuchObject
from bot.model.text import clip
from bot.sources.kubernetes.namespaces import LimitRangeObject, read_limit_range, read_namespace
from bot.sources.kubernetes.objects import Named, Quantities, amounts, convert
from bot.sources.kubernetes.pod_templates import FileObjects
from bot.sources.kubernetes.podspec import Container, PodSpec, requested, terms_of
from bot.sources.kubernetes.validation import PLACEHOLDER, path_to

_PLAIN_RESOURCES = ("cpu", "memory", "ephemeral-storage")


class Destination(NamedTuple):
    """A namespace, as it will be once the file's own objects are in it. None is what we can't list."""

    name: str
    limit_ranges: tuple[LimitRange, ...] = ()
    security_level: SecurityLevel = "privileged"
    namespaces: Collection[str] | None = None
    priority_classes: Collection[str] | None = None
    service_accounts: Collection[str] | None = None
    namespace_labels: Mapping[str, Mapping[str, str]] = {}

    def add_defaults(self, spec: PodSpec) -> None:
        for terms in terms_of(spec).values():
            for term in terms:
                term.name_its_namespaces(self.namespace_labels)
        for container in spec.all_containers:
            resources = container.resources
            requests, limits = with_defaults(amounts(resources.requests), amounts(resources.limits), self.limit_ranges)
            resources.requests, resources.limits = _as_quantities(requests), _as_quantities(limits)

    def refusals(self, spec: PodSpec) -> Iterator[Obstacle]:
        """Of a pod that has its defaults."""
        yield from _missing("Namespace", self.name, self.namespaces)
        yield from _missing("PriorityClass", spec.priority_class_name, self.priority_classes)
        yield from _missing("ServiceAccount", spec.service_account_name, self.service_accounts)
        for limit_range in self.limit_ranges:
            if limit_range.per == "Pod":
                yield from limit_range.broken_by(requested(spec), requested(spec, limits=True))
                continue
            for container in spec.all_containers:
                resources = container.resources
                yield from limit_range.broken_by(amounts(resources.requests), amounts(resources.limits))


def destination_of(namespace: str, snapshot: Snapshot, in_file: FileObjects, settings: Kubernetes) -> Destination:
    def with_the_files(kind: str, names: Collection[str] | None) -> set[str] | None:
        return {*names, *(name for its_kind, name in in_file if its_kind == kind)} if names else None

    api_server = snapshot.api_server
    limit_ranges = [it for it in api_server.limit_ranges_of(namespace) if ("LimitRange", it.name) not in in_file]
    for (kind, _), item in in_file.items():
        if kind == "LimitRange":
            limit_ranges += read_limit_range(convert(item, LimitRangeObject), settings)

    security_level = api_server.security_levels.get(namespace, "privileged")
    if security_level == "privileged" and (own := in_file.get(("Namespace", namespace))):
        security_level = read_namespace(convert(own, Named), settings).security_level

    # Every namespace has one called default, unless the cluster makes no use of them.
    accounts = api_server.service_accounts.get(namespace, ())
    return Destination(
        name=namespace,
        limit_ranges=tuple(limit_ranges),
        security_level=security_level,
        namespace_labels=api_server.namespace_labels,
        namespaces=with_the_files("Namespace", snapshot.teams),
        priority_classes=with_the_files("PriorityClass", snapshot.priorities),
        service_accounts=with_the_files("ServiceAccount", accounts if "default" in accounts else None),
    )


def mistakes_in_resources(spec: PodSpec) -> Iterator[Invalid]:
    for container in spec.all_containers:
        yield from _in_resources(container)


def _in_resources(container: Container) -> Iterator[Invalid]:
    path = path_to("containers", container.name) + "resources."
    requests, limits = amounts(container.resources.requests), amounts(container.resources.limits)
    for resource in limits | requests:
        cannot_be_overcommitted = "/" in resource or resource.startswith("hugepages-")
        request, limit = requests.get(resource), limits.get(resource)
        if not cannot_be_overcommitted and resource not in _PLAIN_RESOURCES:
            yield Invalid("no_such_resource", path + ("limits." if limit is not None else "requests.") + resource)
        elif request is None:
            continue
        elif cannot_be_overcommitted and request != limit:
            yield Invalid("unlike_its_limit", f"{path}requests.{resource}")
        elif limit is not None and request > limit:
            yield Invalid("over_its_limit", f"{path}requests.{resource}")


def _missing(
    kind: Literal["Namespace", "PriorityClass", "ServiceAccount"], name: str, existing: Collection[str] | None
) -> Iterator[NoSuchObject]:
    if not name or existing is None or name in existing:
        return
    if PLACEHOLDER.search(name):
        raise ValueError(tr("fill in its {kind}, which is still {name}", kind=kind, name=clip(name, 80)))
    yield NoSuchObject(kind, clip(name, 80), tuple(near_names(name, sorted(existing))))


def _as_quantities(numbers: Amounts) -> Quantities:
    return {resource: f"{number}m" if resource == "cpu" else number for resource, number in numbers.items()}
