"""Why the API server would refuse a job's pods, however much room there is. `bot.wording.refusals` words them."""

from typing import Literal

from bot.model.reasons import Obstacle

Mistake = Literal[
    "missing",
    "not_one_of",  # `names` has the values that would do
    "not_text",
    "not_a_list",
    "bad_name",
    "bad_label",
    "twice",
    "misplaced",
    "misspelt",  # `names` has the field that was probably meant
    "not_allowed",
    "undefined",  # it names a volume or a claim that the pod doesn't have
    "selects_other_pods",
    "no_such_resource",
    "over_its_limit",
    "unlike_its_limit",
    "wanted_by_quota",  # `names` has the quota
    "forbidden_by_policy",  # `names` has the namespace's Pod Security level
    "wanted_by_policy",
    "against_its_runtime_class",  # `names` has the class
]
_OfSlurm = Literal["Partition", "Account", "QOS", "Reservation", "Feature", "GpuType", "GRES"]
ReferredKind = Literal[
    "Namespace",
    "PriorityClass",
    "ServiceAccount",
    "Queue",  # of KAI or Volcano
    "RuntimeClass",
    "ResourceClaimTemplate",
    "TrainingRuntime",
    "ClusterTrainingRuntime",
    "ServingRuntime",  # or ClusterServingRuntime
    "modelFormat",  # no serving runtime that it could have takes this one
    _OfSlurm,
]


class Invalid(Obstacle, frozen=True, tag="invalid"):
    """It names the place but never quotes the value, which may be a secret."""

    mistake: Mistake
    field: str
    names: tuple[str, ...] = ()


class NoSuchObject(Obstacle, frozen=True, tag="no_such_object"):
    kind: ReferredKind
    name: str
    near: tuple[str, ...] = ()


class OutOfRange(Obstacle, frozen=True, tag="out_of_range"):
    limit_range: str
    bound: Literal["min", "max", "maxLimitRequestRatio"]
    per: Literal["Container", "Pod"]
    resource: str
    allowed: float
    asked: float | None  # None where it states no amount, which a bound needs
