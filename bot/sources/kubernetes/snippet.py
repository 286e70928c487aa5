"""The part of a pod spec that makes the scheduler place a request where we said it fits."""

import json
from collections.abc import Sequence
from typing import Any

from bot.model import Dialect, Job, Offer, Shape, Taint
from bot.model.units import GIB, MIB


def pod_spec(shape: Shape, offers: Sequence[Offer]) -> dict[str, Any]:
    offer = offers[0]
    pool = offer.pool
    memory = shape.memory_bytes_needed
    milli = shape.cpu_milli_needed
    # Limits alone also set the requests, and satisfy quotas on either.
    limits: dict[str, Any] = {
        "cpu": f"{milli}m" if milli % 1000 else milli // 1000,
        "memory": f"{memory // GIB}Gi" if memory % GIB == 0 else f"{memory // MIB}Mi",
    }
    resources: dict[str, Any] = {"limits": limits}
    spec: dict[str, Any] = {"containers": [{"name": "main", "image": "YOUR-IMAGE", "resources": resources}]}
    if pool.aliases:
        resources["claims"] = [{"name": "gpus"}]
        spec["resourceClaims"] = [{"name": "gpus", "resourceClaimTemplateName": _template_name(shape, offer)}]
    else:
        limits[pool.resource] = shape.gpus
        if pool.selector:
            spec["nodeSelector"] = dict([pool.selector])
    if taints := dict.fromkeys(taint for each in offers for taint in each.node.taints if taint.blocks):
        spec["tolerations"] = [_toleration(taint) for taint in taints]
    return spec


def _toleration(taint: Taint) -> dict[str, str]:
    if taint.value:
        return {"key": taint.key, "value": taint.value, "effect": taint.effect}
    return {"key": taint.key, "operator": "Exists", "effect": taint.effect}


def _template_name(shape: Shape, offer: Offer) -> str:
    # Templates are immutable, so different requests need different names.
    words = "".join(c if c.isalnum() else "-" for c in offer.pool.label.lower())
    return f"gpus-{shape.gpus}-{words}"


def _claim_template(shape: Shape, offer: Offer) -> dict[str, Any]:
    pool = offer.pool
    wanted: dict[str, Any] = {"deviceClassName": pool.aliases[0], "count": shape.gpus}
    if pool.selector and pool.selector[0] == "gpu.nvidia.com":
        attribute, value = ("profile", pool.profile) if pool.profile else ("productName", pool.model)
        expression = f'device.attributes["gpu.nvidia.com"].{attribute} == {json.dumps(value)}'
        wanted["selectors"] = [{"cel": {"expression": expression}}]
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": _template_name(shape, offer)},
        "spec": {"spec": {"devices": {"requests": [{"name": "gpus", "exactly": wanted}]}}},
    }


def snippet(job: Job, offers: Sequence[Offer], now: float) -> str:
    import yaml

    offer = offers[0]
    metadata = {"name": "gpu-job", **({"namespace": job.team} if job.team else {})}
    documents = [{"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec(job.shape, offers)}]
    if offer.pool.aliases:  # only DRA pools have them
        template = _claim_template(job.shape, offer)
        documents.insert(0, template | {"metadata": metadata | template["metadata"]})
    remark = f"# One of {len(offers)} pods: create one for each node.\n" if len(offers) > 1 else ""
    return remark + yaml.safe_dump_all(documents, sort_keys=False, width=200).rstrip()


DIALECT = Dialect(team="namespace", snippet_format="pod", snippet=snippet)
