"""The pods of a KServe InferenceService: its own fields, laid over those of the runtime that serves its model."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from bot.model.refusals import NoSuchObject
from bot.model.text import clip
from bot.sources.kubernetes import vendors
from bot.sources.kubernetes.objects import Json, amount, at, count, each
from bot.sources.kubernetes.placeholders import check_filled_in
from bot.sources.kubernetes.pod_templates import Part, Workload, with_claims_mounted, with_spec
from bot.sources.kubernetes.references import Lack, Referable, no_such, unseen
from bot.sources.kubernetes.runtimes import Runtime, patched

KINDS = ("ServingRuntime", "ClusterServingRuntime")  # in the order in which KServe looks

_MAIN, _WORKER = "kserve-container", "worker-container"
_FROM_A_RUNTIME = {"containers", "nodeSelector", "affinity", "tolerations", "volumes", "schedulerName"}
_FROM_A_RUNTIME |= {"resourceClaims", "labels", "annotations"}
_PROTOCOLS = ("v1", "v2", "grpc-v1", "grpc-v2")  # the preferred first
_USUAL_AMOUNTS = {"cpu": "1", "memory": "2Gi"}  # as KServe is installed, for a container that no runtime completes
# The older way to write `model`, each with the protocol that it implies.
_FRAMEWORKS = dict.fromkeys(("sklearn", "tensorflow", "xgboost", "pytorch", "pmml", "lightgbm", "paddle"))
_FRAMEWORKS |= dict.fromkeys(("triton", "onnx", "huggingface"), "v2")


class _Model(NamedTuple):
    format: str
    version: str
    protocol: str  # if it states one
    runtime: str  # likewise
    container: Json


def inference_service(workload: Workload) -> Iterator[Part]:
    predictor = at(workload.spec, "predictor")
    if model := _model_of(predictor):
        yield from _served(model, predictor, workload.others)
    else:
        yield _custom("predictor", predictor)
    for role in ("transformer", "explainer"):
        if component := at(workload.spec, role):
            yield _custom(role, component)


def llm_inference_service(workload: Workload) -> Iterator[Part]:
    """KServe's presets add commands and small sidecars. What those that `baseRefs` names add, we can't see."""
    prefill = at(workload.spec, "prefill")
    for role, spec in [("main", workload.spec), *([("prefill", prefill)] if prefill else [])]:
        groups, parallelism = count(spec, "replicas"), at(spec, "parallelism")
        by_data = count(parallelism, "data", 0) // max(1, count(parallelism, "dataLocal"))
        size = max(1, by_data or count(parallelism, "pipeline")) if spec.get("worker") else 1
        leader, worker = at(spec, "template") or at(spec, "worker"), at(spec, "worker")
        for name, pods, pod in ((role, groups, leader), (f"{role}-worker", groups * (size - 1), worker)):
            template = _template({}, pod, at(workload.spec, "model").get("uri"))
            yield Part(name, pods, template, is_complete=not workload.spec.get("baseRefs"))


def _model_of(predictor: Json) -> _Model | None:
    key = next((key for key in (*_FRAMEWORKS, "model") if predictor.get(key) is not None), None)
    if key is None:
        return None
    model = at(predictor, key)
    name, version = str(at(model, "modelFormat").get("name", key)), str(at(model, "modelFormat").get("version") or "")
    implied = "v2" if name in ("triton", "vLLM") else _FRAMEWORKS.get(key)
    protocol = str(model.get("protocolVersion") or implied or "")
    return _Model(name, version, protocol, str(model.get("runtime") or ""), model | {"name": _MAIN})


def _custom(role: str, component: Json) -> Part:
    main, *others = each(component, "containers") or [at(component, "art")]
    stated = at(main, "resources", "requests") | at(main, "resources", "limits")
    usual = {resource: quantity for resource, quantity in _USUAL_AMOUNTS.items() if resource not in stated}
    main = patched(main, {"resources": {"limits": usual}})
    uri = next((it.get("value") for it in each(main, "env") if it.get("name") == "STORAGE_URI"), "")
    return Part(role, _replicas(component), _template({}, component | {"containers": [main, *others]}, uri))


def _replicas(component: Json) -> int:
    return max(1, count(component, "minReplicas"))


def _template(runtime: Json, component: Json, uri: object = "") -> Json:
    spec = patched({key: runtime[key] for key in _FROM_A_RUNTIME if key in runtime}, component)
    template = {"metadata": {key: at(spec, key) for key in ("labels", "annotations")}, "spec": spec}
    if str(uri).startswith("pvc://"):
        claim = {"claimName": str(uri).removeprefix("pvc://").partition("/")[0]}
        check_filled_in(claim["claimName"], "pvc://")
        return with_claims_mounted(template, {"kserve-pvc-source": claim})
    return template


def _served(model: _Model, predictor: Json, others: Referable) -> Iterator[Part]:
    has_workers = predictor.get("workerSpec") is not None
    runtime, lack = _runtime_for(model, has_workers, others)
    uri = model.container.get("storageUri")
    head = _template(runtime, predictor | {"containers": [model.container, *each(predictor, "containers")]}, uri)
    # ModelMesh loads a model into pods that run already.
    part = Part("predictor", _replicas(predictor), head, is_complete=not runtime.get("multiModel"), lack=lack)
    if not has_workers:
        yield part
        return

    own, usual = at(predictor, "workerSpec"), at(runtime, "workerSpec")
    container = next(iter(each(own, "containers")), {}) | {"name": _WORKER}
    worker = _template(usual, own | {"containers": [container]}, uri)
    stages, wide = (max(1, count(usual | own, key)) for key in ("pipelineParallelSize", "tensorParallelSize"))
    if at(runtime, "annotations").get("multinode/executor-backend") == "mp":
        workers, head_gpus, worker_gpus = stages - 1, wide, wide
    else:
        workers, head_gpus, worker_gpus = _over_ray(stages * wide, _gpus_of(head, _MAIN), _gpus_of(worker, _WORKER))
    yield part._replace(template=_with_gpus(head, _MAIN, head_gpus))
    yield Part("worker", workers, _with_gpus(worker, _WORKER, worker_gpus))


def _over_ray(total: int, head: int, worker: int) -> tuple[int, int, int]:
    """How many workers, the head's GPUs and each worker's. A `head` or `worker` of 0 states none."""
    if not worker:
        head = head or 1
        return max(0, total - head), head, 1
    workers = math.ceil(total / worker) - 1
    if not workers or head >= total:
        return 0, total, 0
    return workers, head or total - workers * worker, worker


def _gpu_request(template: Json, name: str) -> tuple[str, int]:
    container = next(it for it in each(at(template, "spec"), "containers") if it.get("name") == name)
    stated = at(container, "resources", "limits") | at(container, "resources", "requests")
    resource = next((resource for resource in stated if "gpu" in resource or "gaudi" in resource), vendors.NVIDIA)
    return resource, amount(str(stated.get(resource, 0)))


def _gpus_of(template: Json, name: str) -> int:
    return _gpu_request(template, name)[1]


def _with_gpus(template: Json, name: str, gpus: int) -> Json:
    asked = {_gpu_request(template, name)[0]: gpus}
    patch = {"containers": [{"name": name, "resources": {"limits": asked, "requests": asked}}]}
    return with_spec(template, **patched(at(template, "spec"), patch))


def _runtime_for(model: _Model, has_workers: bool, others: Referable) -> tuple[Json, Lack | None]:
    """The spec of the runtime that KServe would take, and what keeps us from being sure of one."""
    doubt = None
    for kind in KINDS:
        runtimes = others.of(kind)
        if model.runtime in runtimes:
            spec = runtimes[model.runtime].spec
            return spec, doubt or (None if _serves(spec, model, has_workers) else _unsuitable(model))
        able = [runtime for _, runtime in sorted(runtimes.items()) if _serves(runtime.spec, model, has_workers)]
        if able and not model.runtime:
            return min(able, key=lambda runtime: _rank(runtime, model)).spec, doubt
        if kind not in others.listed:
            doubt = doubt or unseen(kind)
    if model.runtime:
        names = [name for kind in KINDS for name in others.of(kind)]
        return {}, doubt or no_such("ServingRuntime", model.runtime, names)
    return {}, doubt or _unsuitable(model)


def _unsuitable(model: _Model) -> NoSuchObject:
    return NoSuchObject("modelFormat", clip(model.format, 80))


def _serves(runtime: Json, model: _Model, has_workers: bool) -> bool:
    formats = [
        it
        for it in each(runtime, "supportedModelFormats")
        if it.get("name") == model.format and model.version in ("", str(it.get("version")))
    ]
    protocols, is_multi_node = _protocols_of(runtime), runtime.get("workerSpec") is not None
    if runtime.get("disabled") or not formats:
        return False
    if model.runtime:
        return model.protocol in ("", *protocols) and (is_multi_node or not has_workers)
    is_offered = any(it.get("autoSelect") for it in formats)
    return is_offered and (model.protocol or "v1") in protocols and is_multi_node == has_workers


def _protocols_of(runtime: Json) -> list[str]:
    stated = runtime.get("protocolVersions")
    return [it for it in _PROTOCOLS if not isinstance(stated, list) or not stated or it in stated]


def _rank(runtime: Runtime, model: _Model) -> tuple[bool, int, int, float]:
    """By priority, then by protocol, and then the newest, which one in the file is."""
    spec = runtime.spec
    its_format = next(it for it in each(spec, "supportedModelFormats") if it.get("name") == model.format)
    protocol = _PROTOCOLS.index(_protocols_of(spec)[0]) if spec.get("protocolVersions") else len(_PROTOCOLS)
    return bool(spec.get("multiModel")), -count(its_format, "priority", 0), protocol, -(runtime.created or math.inf)
