"""The resources besides GPUs that nodes have and pods take. A host port is one, of which each node has one."""

from collections.abc import Iterable, Mapping

from msgspec import field

from bot.config import Kubernetes
from bot.model.amounts import BASICS, PORT, WHOLE_PORT
from bot.sources.kubernetes import vendors
from bot.sources.kubernetes.objects import Object
from bot.sources.kubernetes.sharing import AMOUNTS_ON_A_CARD

_NOT_OF_THE_NODE = {*AMOUNTS_ON_A_CARD, "nvidia.com/priority"}  # HAMi and Volcano weigh these card by card


class Port(Object):
    host_port: int = 0
    container_port: int = 0
    protocol: str = ""
    host_ip: str = field(default="", name="hostIP")


def others_in(among: Mapping[str, int], settings: Kubernetes) -> dict[str, int]:
    """All but GPUs, CPU, memory and pod slots: ephemeral storage, hugepages, RDMA, EFA and whatever else."""
    others = {}
    for resource, amount in among.items():
        if resource in BASICS or not amount or resource in _NOT_OF_THE_NODE:
            continue
        if not vendors.kind_of(resource, settings) and not resource.startswith(vendors.CLASS_AS_RESOURCE):
            others[resource] = amount
    return others


def host_ports(ports: Iterable[Port], host_network: bool) -> dict[str, int]:
    """A port on one address takes a part of the port on all. So it clashes with that, but not with other addresses."""
    taken: dict[str, int] = {}
    for port in ports:
        number = port.host_port or (port.container_port if host_network else 0)
        if number <= 0:
            continue
        name = str(number) if port.protocol in ("", "TCP") else f"{number}/{port.protocol}"
        if port.host_ip in ("", "0.0.0.0"):
            taken[PORT + name] = WHOLE_PORT
        else:
            taken.setdefault(PORT + name, 1)
            taken[f"{PORT}{port.host_ip}:{name}"] = WHOLE_PORT
    return taken
