"""What a pod's containers ask for together."""

from collections.abc import Iterator, Mapping
from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache, cached
from msgspec import json
from msgspec.structs import replace

from bot.config import Kubernetes
from bot.model import Shape
from bot.model.amounts import LIMIT, Amounts, member_amounts
from bot.sources.kubernetes import sharing, vendors
from bot.sources.kubernetes.objects import amount, amounts
from bot.sources.kubernetes.podspec import Container, PodSpec, Resources
from bot.sources.kubernetes.resources import host_ports, others_in

Requests = dict[str, int]
Resized = Mapping[str, Requests]  # what containers hold in place of their requests, by their names


class Taken(NamedTuple):
    """What a pod takes of its node. Pods alike share one, so nobody may change it."""

    wanted: Requests  # of every resource
    gpus: Requests
    amounts: Amounts  # besides GPUs
    has_several_in_a_container: bool


def _cache_key(spec: PodSpec, settings: Kubernetes, resized: Resized | None = None) -> bytes:
    """All that the two functions below may read. 150,000 pods are made from a few hundred templates."""
    in_the_spec = spec.containers, spec.init_containers, spec.resources, spec.overhead, spec.host_network
    return json.encode((in_the_spec, settings.resources, resized or None))


@cached(LRUCache(1024), key=_cache_key, lock=Lock())
def taken_by(spec: PodSpec, settings: Kubernetes, resized: Resized | None = None) -> Taken:
    wanted = requested(spec, resized)
    gpus, others = gpus_in(wanted, settings), _others_taken(spec, wanted, settings)
    besides_gpus = member_amounts(wanted.get("cpu", 0), wanted.get("memory", 0), tuple(others.items()))
    has_several = any(total > 1 and _most_in_a_container(spec, name) > 1 for name, total in gpus.items())
    return Taken(wanted, gpus, besides_gpus, has_several)


@cached(LRUCache(1024), key=_cache_key, lock=Lock())
def shape_of_containers(spec: PodSpec, settings: Kubernetes) -> Shape:
    """Without what the rest of the spec says."""
    wanted = requested(spec)
    shape = shape_of(wanted, settings).asking(**_others_taken(spec, wanted, settings))
    return replace(
        shape,
        share=sharing.share_in_resources(wanted),
        limits=tuple(_only_for_quotas(spec, wanted)),
        unstated=tuple(_unstated(spec)),
        gpus_in_a_container=_most_in_a_container(spec, shape.resource or "") if shape.gpus > 1 else None,
    )


def requested(spec: PodSpec, resized: Resized | None = None, *, limits: bool = False) -> Requests:
    """The scheduler's sum: the running phase or the hungriest init step, plus overhead."""

    def of(resources: Resources) -> Requests:
        # The API server copies limits to missing requests on Pods, but not on templates.
        return amounts(resources.limits if limits else resources.limits | resources.requests)

    def of_container(container: Container) -> Requests:
        return of(container.resources) | (resized.get(container.name, {}) if resized else {})

    total: Requests = {}
    init_peak: Requests = {}
    for container in spec.init_containers:
        step = _added(total, of_container(container))
        if container.restart_policy == "Always":  # a sidecar runs beside everything after it
            total = step
        init_peak = _larger(init_peak, step)
    for container in spec.containers:
        total = _added(total, of_container(container))
    total = _larger(total, init_peak)
    if spec.resources:
        stated = spec.resources.limits if limits else spec.resources.requests
        for name, value in of(spec.resources).items():
            if name.startswith("hugepages-") or (name in ("cpu", "memory") and (name in stated or name not in total)):
                total[name] = value
    if not spec.overhead:
        return total
    # Where there is no limit, overhead makes none.
    return _added(total, {name: n for name, n in amounts(spec.overhead).items() if not limits or total.get(name)})


def _others_taken(spec: PodSpec, wanted: Requests, settings: Kubernetes) -> Requests:
    """What it takes of its node besides GPUs, CPU and memory. An init step that ends holds no port."""
    ports = []
    for container in spec.containers:
        ports += container.ports
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            ports += container.ports
    others = others_in(wanted, settings)
    return others | host_ports(ports, spec.host_network) if ports else others


def _added(one: Requests, other: Requests) -> Requests:
    return one | {name: one.get(name, 0) + value for name, value in other.items()} if one else other


def _larger(one: Requests, other: Requests) -> Requests:
    return one | {name: max(one.get(name, 0), value) for name, value in other.items()} if other else one


def gpus_in(wanted: Requests, settings: Kubernetes) -> Requests:
    return {name: n for name, n in wanted.items() if n and "/" in name and vendors.kind_of(name, settings)}


def shape_of(wanted: Requests, settings: Kubernetes) -> Shape:
    """Only its GPUs, CPU and memory."""
    (resource, gpus), *other_gpus = sorted(gpus_in(wanted, settings).items()) or [("", 0)]
    return Shape(
        gpus=gpus,
        kind=vendors.kind_of(resource, settings) or "whole",
        profile=vendors.profile_in(resource),
        resource=resource,
        other_gpus=tuple(other_gpus),
        amounts=Amounts(cpu=wanted.get("cpu", 0), memory=wanted.get("memory", 0)),
    )


def _only_for_quotas(spec: PodSpec, wanted: Requests) -> Iterator[tuple[str, int]]:
    limits = requested(spec, limits=True)
    for resource in ("cpu", "memory"):
        yield resource + LIMIT, limits.get(resource, 0)
    for resource, number in wanted.items():
        if resource == "ephemeral-storage":
            yield resource + LIMIT, limits.get(resource, 0)
        elif resource in sharing.AMOUNTS_ON_A_CARD:
            yield resource, number


def _most_in_a_container(spec: PodSpec, resource: str) -> int:
    stated = [container.resources.limits | container.resources.requests for container in spec.all_containers]
    return max((amount(quantities.get(resource, 0)) for quantities in stated), default=0)


def _unstated(spec: PodSpec) -> Iterator[str]:
    """What a quota may demand of every container, and one of them leaves out."""
    if spec.resources and (spec.resources.requests or spec.resources.limits):
        return  # the pod's own amounts excuse its containers
    stated = [container.resources for container in spec.all_containers]
    for resource in ("cpu", "memory"):
        if any(resource not in it.requests and resource not in it.limits for it in stated):
            yield resource
        if any(resource not in it.limits for it in stated):
            yield f"{resource} limit"
