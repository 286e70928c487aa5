"""Why the API server would refuse a job (`bot.model.refusals`), in words."""

from bot.languages import figure, mark, tr
from bot.model.refusals import Invalid, Mistake, NoSuchObject, OutOfRange
from bot.wording.amounts import cpus, listing, size

_MISTAKES: dict[Mistake, str] = {
    "missing": mark("{field} is missing"),
    "not_one_of": mark("{field} must be {names}"),
    "not_text": mark("{field} takes only text, so put numbers, true and false in quotes"),
    "not_a_list": mark("{field} must be a list"),
    "bad_name": mark("{field} must be short, and have only lower-case letters, digits and hyphens"),
    "bad_label": mark("{field} must be at most 63 letters, digits, hyphens, underscores and dots"),
    "twice": mark("{field} is used twice"),
    "misplaced": mark("{field} doesn't belong there, so check its indentation"),
    "misspelt": mark("{field} should be {names}"),
    "not_allowed": mark("{field} is not allowed there"),
    "undefined": mark("{field} names something that the pod doesn't define"),
    "selects_other_pods": mark("{field} doesn't match the labels of its template"),
    "no_such_resource": mark("{field} is not a resource name, like cpu, memory or nvidia.com/gpu"),
    "over_its_limit": mark("{field} is more than its limit, or than the namespace's default limit"),
    "unlike_its_limit": mark("{field} needs a limit of the same amount"),
    "wanted_by_quota": mark("the quota {names} needs {field} in every container"),
    "forbidden_by_policy": mark("its namespace's security level, {names}, forbids {field}"),
    "wanted_by_policy": mark("its namespace's security level, {names}, needs {field}"),
    "against_its_runtime_class": mark("{field} differs from that of its runtime class, {names}"),
}
_MISSING = {
    "Namespace": mark("there is no namespace {name}"),
    "PriorityClass": mark("there is no priority class {name}"),
    "ServiceAccount": mark("its namespace has no service account {name}"),
    "Queue": mark("there is no queue {name}"),
    "RuntimeClass": mark("there is no runtime class {name}"),
    "ResourceClaimTemplate": mark("its namespace has no ResourceClaimTemplate {name}"),
    "TrainingRuntime": mark("its namespace has no TrainingRuntime {name}"),
    "ClusterTrainingRuntime": mark("there is no ClusterTrainingRuntime {name}"),
    "ServingRuntime": mark("there is no serving runtime {name}"),
    "modelFormat": mark("it has no serving runtime that takes its {name} model"),
    "Partition": mark("there is no partition {name}"),
    "Account": mark("there is no account {name}"),
    "QOS": mark("there is no QOS {name}"),
    "Reservation": mark("there is no reservation {name}"),
    "Feature": mark("no node has the feature {name}"),
    "GpuType": mark("no node has GPUs of the type {name}"),
    "GRES": mark("no node with GPUs has the GRES {name}"),
}
_BOUNDS = {
    "min": mark("the LimitRange {name} needs at least {allowed} for each {part}"),
    "max": mark("the LimitRange {name} allows at most {allowed} for each {part}"),
    "maxLimitRequestRatio": mark("the LimitRange {name} allows a limit of {allowed} times the request for each {part}"),
}


def refusal_text(refusal: Invalid | NoSuchObject | OutOfRange) -> str:
    if isinstance(refusal, Invalid):
        mistake = tr(_MISTAKES[refusal.mistake], field=refusal.field, names=listing(refusal.names, 4, "or"))
        return tr("the cluster would refuse it: {reason}", reason=mistake)
    if isinstance(refusal, OutOfRange):
        return _out_of_range(refusal)
    missing = tr(_MISSING[refusal.kind], name=refusal.name)
    if not refusal.near:
        return missing
    return tr("{reason} (did you mean {names}?)", reason=missing, names=listing(refusal.near, 3, "or"))


def _out_of_range(broken: OutOfRange) -> str:
    part = tr("container") if broken.per == "Container" else tr("pod")
    rule = tr(_BOUNDS[broken.bound], name=broken.limit_range, allowed=_amount(broken, broken.allowed), part=part)
    if broken.asked is None:
        return tr("{rule}, and it states no {resource}", rule=rule, resource=broken.resource)
    if broken.bound == "maxLimitRequestRatio":
        return tr(
            "{rule}, and its {resource} has {amount}", rule=rule, resource=broken.resource, amount=figure(broken.asked)
        )
    return tr("{rule}, and it asks for {amount}", rule=rule, amount=_amount(broken, broken.asked))


def _amount(broken: OutOfRange, number: float) -> str:
    if broken.bound == "maxLimitRequestRatio":
        return figure(number)
    if broken.resource == "cpu":
        return cpus(int(number))
    if broken.resource == "memory":
        return tr("{size} of memory", size=size(int(number)))
    amount = figure(number) if "/" in broken.resource else size(int(number))
    return tr("{amount} of {resource}", amount=amount, resource=broken.resource)
