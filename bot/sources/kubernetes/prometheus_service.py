"""Look for a Prometheus inside a cluster, for a first config."""

from bot.config import Kubernetes
from bot.sources.kubernetes.api import Api
from bot.sources.kubernetes.objects import Named, Object
from bot.sources.kubernetes.paging import decode_reply

_USUAL_NAMES = ("prometheus-operated", "prometheus-server", "prometheus")


class Port(Object):
    port: int = 0


class ServiceSpec(Object):
    ports: list[Port] = []


class Service(Named):
    spec: ServiceSpec | None = None


class Services(Object):
    items: list[Service] | None


async def find_prometheus(cluster: Kubernetes) -> str | None:
    """Its URL. Raises UpstreamError."""
    api = Api(cluster)
    try:
        for name in _USUAL_NAMES:
            found = await api.get("/api/v1/services", {"fieldSelector": f"metadata.name={name}"})
            for service in decode_reply(found, Services).items or ():
                if service.spec and service.spec.ports:
                    return f"http://{name}.{service.metadata.namespace}:{service.spec.ports[0].port}"
    finally:
        await api.close()
    return None
