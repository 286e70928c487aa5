"""The manifest that makes the scheduler place a request where we said it would."""

import json
import math
import shlex
from collections.abc import Sequence

from bot.model import Admission, Job, Node, Offer, Pool, Shape, Taint
from bot.model.units import GIB, MIB
from bot.sources.kubernetes import sharing, vendors
from bot.sources.kubernetes.objects import Json
from bot.sources.kubernetes.pod_jobs import QUEUE_LABEL
from bot.sources.kubernetes.pod_security import RESTRICTED_CONTEXT

_NAME = "gpu-job"
_SHELL_NAME = "gpu-shell"
_HOSTNAME = "kubernetes.io/hostname"
_MOST_HOSTS = 10  # in one preference


def snippet(
    dra_version: str,
    job: Job,
    offers: Sequence[Offer],
    avoided: Sequence[Node],
    *,
    pins: bool = True,
    interactive: bool = False,
) -> str:
    import yaml

    spec = pod_spec(job.shape, offers)
    if avoided:
        node_affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
        preferences = _preferences(offers, avoided) if pins else _preferring("NotIn", avoided, weight=100)
        node_affinity["preferredDuringSchedulingIgnoredDuringExecution"] = preferences
    if priority_class := job.trait("priority-class"):
        spec["priorityClassName"] = priority_class
    if ("pod-security", "restricted") in job.traits:
        spec["containers"][0]["securityContext"] = RESTRICTED_CONTEXT
    if job.seconds:
        spec |= {"restartPolicy": "Never", "activeDeadlineSeconds": math.ceil(job.seconds)}
    if interactive:
        spec["containers"][0]["command"] = ["sleep", str(spec["activeDeadlineSeconds"])]
    workload = _workload(job, spec, _SHELL_NAME if interactive else _NAME)
    if interactive and workload["kind"] == "Job":
        workload["spec"]["backoffLimit"] = 0  # or new pods would follow those whose time is up
    if queue := offers[0].admission.choices.get("queue"):
        workload["metadata"]["labels"] = {QUEUE_LABEL: queue.rpartition("/")[2]}
    documents = [workload]
    if _is_dra(offers[0].pool):
        documents.insert(0, _claim_template(job.shape, offers[0].pool, dra_version))
    for document in documents if job.team else ():
        document["metadata"]["namespace"] = job.team
    manifest = yaml.safe_dump_all(documents, sort_keys=False, width=200).rstrip()
    return f"{manifest}\n# {_exec_line(job)}" if interactive else manifest  # a comment, so that all of it applies


def _exec_line(job: Job) -> str:
    namespace = ["-n", job.team] if job.team else []
    target = _SHELL_NAME if job.members == 1 else f"job/{_SHELL_NAME}"
    return shlex.join(["kubectl", "exec", "-it", *namespace, target, "--", "bash"])


def _workload(job: Job, spec: Json, name: str) -> Json:
    """A Job has one pod for each index, so where a task has several nodes, this is one task."""
    if job.members > 1:
        own_pods = {"labelSelector": {"matchLabels": {"job-name": name}}, "topologyKey": _HOSTNAME}
        one_per_node = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [own_pods]}}
        spec = spec | {"affinity": spec.get("affinity", {}) | one_per_node}
        return _indexed_job(name, spec, completions=job.members, parallelism=job.members)
    if job.tasks > 1:
        at_once = (job.array and job.array.at_once) or job.tasks
        # Without a limit for each index, a few failed tasks would stop all the others.
        return _indexed_job(name, spec, completions=job.tasks, parallelism=at_once, backoffLimitPerIndex=0)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def _indexed_job(name: str, spec: Json, **counts: int) -> Json:
    job_spec = {"completionMode": "Indexed", **counts, "template": {"spec": {"restartPolicy": "Never", **spec}}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": job_spec}


def pod_spec(shape: Shape, offers: Sequence[Offer]) -> Json:
    pool = offers[0].pool
    resources = _cpus_and_memory(offers[0].admission)
    spec: Json = {"containers": [{"name": "main", "image": "YOUR-IMAGE", "resources": resources}]}
    if _is_dra(pool):
        resources["claims"] = [{"name": "gpus"}]
        spec["resourceClaims"] = [{"name": "gpus", "resourceClaimTemplateName": _template_name(shape, pool)}]
    else:
        resources.setdefault("limits", {}).update(_gpu_limits(shape, pool))
        if pool.selector:
            spec["nodeSelector"] = dict([pool.selector])
    selected, terms = _node_rules(shape)
    if selected:
        spec.setdefault("nodeSelector", {}).update(selected)
    if terms:
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        spec["affinity"] = {"nodeAffinity": required}
    if pool.resource == vendors.VOLCANO_SLOTS:
        spec["schedulerName"] = "volcano"
    if taints := dict.fromkeys(taint for offer in offers for taint in offer.node.taints if taint.blocks):
        spec["tolerations"] = [_toleration(taint) for taint in taints]
    return spec


def _node_rules(shape: Shape) -> tuple[dict[str, str], list[Json]]:
    """The labels that every node must have, as for a domain or a flavor, and the terms of affinity for the rest."""
    choices = shape.leaving_out().node_choices
    common = [rule for rule in choices[0] if all(rule in choice for choice in choices)]
    exact = [rule for rule in common if rule.operator == "In" and len(rule.values) == 1]
    terms = []
    for choice in choices:
        term: Json = _by_name("NotIn", shape.left_out)[0] if shape.left_out else {}
        if others := [rule for rule in choice if rule not in exact]:
            term["matchExpressions"] = [
                {"key": rule.key, "operator": rule.operator, "values": list(rule.values)} for rule in others
            ]
        terms.append(term)
    return {rule.key: rule.values[0] for rule in exact}, terms if all(terms) else []


def _preferences(offers: Sequence[Offer], avoided: Sequence[Node]) -> list[Json]:
    if len(avoided) <= _MOST_HOSTS:
        return _preferring("NotIn", avoided, weight=100)
    # Too many to name, so it says where to go. A large cluster's scheduler scores only a sample of its nodes, which
    # may have none of those: then it still keeps off the worst.
    placed = [offer.node for offer in offers]
    return [*_preferring("In", placed, weight=100), *_preferring("NotIn", avoided, weight=10)]


def _preferring(operator: str, nodes: Sequence[Node], weight: int) -> list[Json]:
    nodes = nodes[:_MOST_HOSTS]
    if all(_HOSTNAME in node.labels for node in nodes):  # which is a quarter as long as by name
        hosts = [node.labels[_HOSTNAME] for node in nodes]
        terms = [{"matchExpressions": [{"key": _HOSTNAME, "operator": operator, "values": hosts}]}]
    else:
        terms = _by_name(operator, [node.name for node in nodes])
    return [{"weight": weight, "preference": term} for term in terms]


def _by_name(operator: str, names: Sequence[str]) -> list[Json]:
    """A field takes one value. A node must pass all the fields of a term, and any one of the terms."""
    fields = [{"key": "metadata.name", "operator": operator, "values": [name]} for name in names]
    return [{"matchFields": fields}] if operator == "NotIn" else [{"matchFields": [field]} for field in fields]


def _is_dra(pool: Pool) -> bool:
    return any(name.startswith(vendors.CLASS_AS_RESOURCE) for name in pool.aliases)


def _cpus_and_memory(admission: Admission) -> Json:
    """A limit also sets the request. But it throttles or kills, so it is set only if typed, or if a rule wants it."""
    shape = admission.shape
    milli, memory = shape.needs["cpu"], shape.needs["memory"]
    amounts = {
        "cpu": f"{milli}m" if milli % 1000 else milli // 1000,
        "memory": f"{memory // GIB}Gi" if memory % GIB == 0 else f"{memory // MIB}Mi",
    }
    resources: Json = {}
    for name, value in amounts.items():
        is_limited = name in shape.amounts or f"{name} limit" in admission.counted
        resources.setdefault("limits" if is_limited else "requests", {})[name] = value
    return resources


def _gpu_limits(shape: Shape, pool: Pool) -> Json:
    limits = {pool.resource: shape.gpus}
    if memory_mib := _share_mib(shape, pool):
        limits[sharing.MEMORY_RESOURCES[pool.resource]] = memory_mib
    return limits


def _share_mib(shape: Shape, pool: Pool) -> int | None:
    return shape.share_on(pool).memory_mib if pool.cards else None


def _toleration(taint: Taint) -> dict[str, str]:
    if taint.value:
        return {"key": taint.key, "value": taint.value, "effect": taint.effect}
    return {"key": taint.key, "operator": "Exists", "effect": taint.effect}


def _template_name(shape: Shape, pool: Pool) -> str:
    # Templates are immutable, so different requests need different names.
    words = "".join(c if c.isalnum() else "-" for c in pool.label.lower())
    share = f"-{memory_mib}mi" if (memory_mib := _share_mib(shape, pool)) else ""
    return f"gpus-{shape.gpus}-{words}{share}"


def _claim_template(shape: Shape, pool: Pool, version: str) -> Json:
    wanted: Json = {"deviceClassName": pool.aliases[0], "count": shape.gpus}
    if pool.selector and pool.selector[0] == "gpu.nvidia.com":
        attribute, value = ("profile", pool.profile) if pool.profile else ("productName", pool.model)
        expression = f'device.attributes["gpu.nvidia.com"].{attribute} == {json.dumps(value)}'
        wanted["selectors"] = [{"cel": {"expression": expression}}]
    if memory_mib := _share_mib(shape, pool):
        wanted["capacity"] = {"requests": {"memory": f"{memory_mib}Mi"}}
    request = {"name": "gpus", **wanted} if version == "v1beta1" else {"name": "gpus", "exactly": wanted}
    return {
        "apiVersion": f"resource.k8s.io/{version}",
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": _template_name(shape, pool)},
        "spec": {"spec": {"devices": {"requests": [request]}}},
    }
