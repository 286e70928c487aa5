"""What the API server would make of a file's pods in one namespace: the defaults that it adds, and what it refuses."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from bot.config import Kubernetes
from bot.model import Snapshot
from bot.model.api_server import Amounts, LimitRange, SecurityLevel, with_defaults
from bot.model.reasons import Obstacle
from bot.model.refusals import Invalid, NoSuchObject, ReferredKind
from bot.sources.kubernetes import kinds
from bot.sources.kubernetes.claims import A_CHANNEL, Claim
from bot.sources.kubernetes.namespaces import LimitRangeObject, read_limit_range, read_namespace
from bot.sources.kubernetes.objects import Named, Quantities, amounts, at, convert
from bot.sources.kubernetes.placeholders import check_filled_in
from bot.sources.kubernetes.pod_requests import requested
from bot.sources.kubernetes.pod_templates import FileObjects
from bot.sources.kubernetes.podspec import Container, PodSpec, TolerationSpec, terms_of
from bot.sources.kubernetes.references import Referable, no_such
from bot.sources.kubernetes.validation import path_to

_PLAIN_RESOURCES = ("cpu", "memory", "ephemeral-storage")


class Destination(NamedTuple):
    """A namespace, as it will be once the file's own objects are in it. None is what we can't list."""

    name: str
    others: Referable
    limit_ranges: tuple[LimitRange, ...] = ()
    security_level: SecurityLevel = "privileged"
    namespaces: Collection[str] | None = None
    priority_classes: Collection[str] | None = None
    service_accounts: Collection[str] | None = None
    namespace_labels: Mapping[str, Mapping[str, str]] = {}
    gang_queues: Mapping[str, Collection[str] | None] = {}  # by scheduler

    def add_defaults(self, spec: PodSpec) -> None:
        for terms in terms_of(spec).values():
            for term in terms:
                term.name_its_namespaces(self.namespace_labels)
        for container in spec.all_containers:
            resources = container.resources
            requests, limits = with_defaults(amounts(resources.requests), amounts(resources.limits), self.limit_ranges)
            resources.requests, resources.limits = _as_quantities(requests), _as_quantities(limits)

    def apply_runtime_class(self, spec: PodSpec) -> list[Obstacle]:
        """Gives the pod what its class brings, or says why it is refused. A class that we can't see stays named."""
        name, classes = spec.runtime_class_name, self.others.of("RuntimeClass")
        if name not in classes:
            if not name:
                return [Invalid("not_allowed", "overhead")] if spec.overhead else []
            return [no_such("RuntimeClass", name, classes)] if "RuntimeClass" in self.others.listed else []
        overhead, selector, tolerations = classes[name]
        clashes = [
            f"nodeSelector.{key}" for key in selector if spec.node_selector.get(key) not in (None, selector[key])
        ]
        if spec.overhead and amounts(spec.overhead) != amounts(overhead):
            clashes.append("overhead")
        spec.runtime_class_name, spec.overhead = "", overhead
        spec.node_selector = spec.node_selector | selector
        spec.tolerations = [*spec.tolerations, *(convert(it, TolerationSpec) for it in tolerations)]
        return [Invalid("against_its_runtime_class", field, (name,)) for field in clashes]

    def lack_of_queue(self, gang_queue: str) -> Iterator[NoSuchObject]:
        scheduler, _, name = gang_queue.partition("/")
        if gang_queue != "volcano/default":  # which Volcano makes by itself
            yield from _missing("Queue", name, self.gang_queues.get(scheduler))

    def refusals(self, spec: PodSpec) -> Iterator[Obstacle]:
        """Of a pod that has its defaults."""
        yield from _missing("Namespace", self.name, self.namespaces)
        yield from _missing("PriorityClass", spec.priority_class_name, self.priority_classes)
        if self.service_accounts is not None and spec.service_account_name not in self.service_accounts:
            check_filled_in(spec.service_account_name, "serviceAccountName")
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

    def queues_of(scheduler: str) -> set[str] | None:
        prefix = f"{scheduler}/"
        return with_the_files("Queue", [it.removeprefix(prefix) for it in snapshot.queues if it.startswith(prefix)])

    # Every namespace has one called default, unless the cluster makes no use of them.
    accounts = api_server.service_accounts.get(namespace, ())
    return Destination(
        name=namespace,
        others=referable(in_file, settings, api_server.referable, namespace),
        limit_ranges=tuple(limit_ranges),
        security_level=security_level,
        namespace_labels=api_server.namespace_labels,
        gang_queues={scheduler: queues_of(scheduler) for scheduler in ("kai", "volcano")},
        namespaces=with_the_files("Namespace", snapshot.teams),
        priority_classes=with_the_files("PriorityClass", snapshot.priorities),
        service_accounts=with_the_files("ServiceAccount", accounts if "default" in accounts else None),
    )


def referable(
    in_file: FileObjects, settings: Kubernetes, in_cluster: Mapping[str, Mapping[str, Any]], namespace: str
) -> Referable:
    records: dict[str, dict[str, Any]] = {kind.name: {} for kind in (*kinds.REFERABLE, kinds.CLAIMS)}
    for kind, by_key in in_cluster.items():
        for key, record in by_key.items():
            its_namespace, _, name = key.rpartition("/")
            if its_namespace in ("", namespace):
                records[kind][name] = record
    for (kind, name), item in in_file.items():
        if kind in records and (row := kinds.kind_called(kind, "")):
            if record := row.read(convert(item, row.shape), settings):
                records[kind][name] = record
        elif kind == "ComputeDomain":  # NVIDIA's driver makes the template that it names
            template = str(at(item, "spec", "channel", "resourceClaimTemplate").get("name"))
            records["ResourceClaimTemplate"][template] = Claim(namespace, template, None, (A_CHANNEL,), {}, ())
    return Referable(records, in_cluster.keys())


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


def _missing(kind: ReferredKind, name: str, existing: Collection[str] | None) -> Iterator[NoSuchObject]:
    if name and existing is not None and name not in existing:
        yield no_such(kind, name, existing)


def _as_quantities(numbers: Amounts) -> Quantities:
    return {resource: f"{number}m" if resource == "cpu" else number for resource, number in numbers.items()}
