"""What Karpenter's NodePools could add. They don't prove that the cloud has the machines."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import field
from msgspec.structs import replace

from bot.config import Kubernetes
from bot.model import Node, Requirement, Taint
from bot.model.amounts import member_amounts
from bot.model.node_groups import NodeGroup
from bot.model.reasons import CannotGrow
from bot.model.units import GIB, MIB
from bot.sources.kubernetes import instance_types, objects, vendors
from bot.sources.kubernetes.instance_types import Size
from bot.sources.kubernetes.labels import expected_resource
from bot.sources.kubernetes.nodes import NodeObject, NodeSpec, NodeStatus, read_node, taint_of
from bot.sources.kubernetes.objects import Expression, Metadata, Named, Object, Quantities, amounts

_POOL, _TYPE, _ARCH, _OS = "karpenter.sh/nodepool", instance_types.LABELS[0], "kubernetes.io/arch", "kubernetes.io/os"
_AWS, _EKS_AUTO, _AZURE = "karpenter.k8s.aws/instance-", "eks.amazonaws.com/instance-", "karpenter.azure.com/sku-"
_OF_THE_TYPE = (_TYPE, _AWS, _EKS_AUTO, _AZURE, "karpenter.k8s.gcp/instance-")  # labels that begin like this
_SPELLINGS = {instance_types.LABELS[1]: _TYPE, f"{_AZURE}name": _TYPE, f"beta.{_ARCH}": _ARCH, f"beta.{_OS}": _OS}
# A new node gets whichever of these a pod asks for, unless its pool says otherwise.
_CHOSEN_BY_PODS = (
    _ARCH,
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "topology.k8s.aws/zone-id",
    "karpenter.sh/capacity-type",
    f"{_AWS}tenancy",
)
_UNTOLD_ON_AWS = ("local-nvme", "cpu-manufacturer", "ebs-bandwidth", "network-bandwidth", "capability-flex")
_UNTOLD_ON_AZURE = ("family", "series", "version", "cpu", "memory", "gpu-name", "gpu-manufacturer", "gpu-count")
_LEAST_BESIDE_A_CARD = Size(1, 4, 16)  # where only a type's GPUs are known
_MOST_IN_A_NODE = Size(0, 384, 4096)
_MEMORY_SEEN = 0.925  # the share of a machine's memory that Karpenter expects its system to see
_LEAST_DISK = "17Gi"  # for pods, on the smallest root volume that a node class has by default
_BARE_LABELS = {"kubernetes.io/hostname": "new", _OS: "linux"}


class PoolRequirement(Expression):
    min_values: int = 0


class PoolTemplateSpec(Object):
    requirements: list[PoolRequirement] = []
    taints: list[objects.Taint] = []
    node_class_ref: dict[str, str] = {}


class PoolTemplate(Named):
    spec: PoolTemplateSpec = field(default_factory=PoolTemplateSpec)


class PoolSpec(Object):
    template: PoolTemplate = field(default_factory=PoolTemplate)
    limits: Quantities = {}
    replicas: int | None = None


class PoolStatus(objects.Status):
    resources: Quantities = {}  # of a NodePool
    allocatable: Quantities = {}  # of a NodeClaim


class NodePool(Named):
    spec: PoolSpec = field(default_factory=PoolSpec)
    status: PoolStatus = field(default_factory=PoolStatus)


class NodeClaim(Named):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: PoolStatus = field(default_factory=PoolStatus)


class NodeType(NamedTuple):
    node: Node
    size: Size | None = None  # as the cloud sells it; None where the node's own is a guess
    lacks: frozenset[str] = frozenset()  # the labels that it is known not to have
    is_sure: bool = True


class KarpenterPool(NamedTuple):
    name: str
    rules: tuple[Requirement, ...]
    variety: Mapping[str, int]  # by label: how many values must remain possible (minValues)
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    limits: Mapping[str, int]
    used: Mapping[str, int]
    replicas: int | None
    closed: CannotGrow | None
    is_sure: bool  # that it is ready, and that we can weigh each of its limits
    types: tuple[NodeType, ...]  # with GPUs, before its rules are applied
    may_make_others: bool


def read_node_claim(claim: NodeClaim, settings: Kubernetes) -> Node | None:
    """The node that is on its way."""
    if claim.status.condition("Initialized").status == "True" or claim.metadata.deletion_timestamp:
        return None
    if claim.status.condition("Launched").status == "False":
        return None
    labels, allocatable = claim.metadata.labels, claim.status.allocatable
    if instance := instance_types.instance_called(labels.get(_TYPE, "")):
        size = _aws_size(labels[_TYPE]) or _MOST_IN_A_NODE._replace(cards=instance.cards)
        has_gpus = any(vendors.kind_of(resource, settings) for resource in allocatable)
        allocatable = allocatable if has_gpus else _allocatable(size, labels, settings) | allocatable
    return _new_node(labels, claim.spec.taints, allocatable, settings)


def read_node_pool(pool: NodePool, settings: Kubernetes) -> KarpenterPool:
    name, template = pool.metadata.name, pool.spec.template
    labels = {**template.metadata.labels, _POOL: name}
    rules = [_rule(it) for it in template.spec.requirements]
    rules += [Requirement(key, "In", (value,)) for key, value in labels.items() if key.startswith(_OF_THE_TYPE)]
    limits = amounts(pool.spec.limits)
    can_weigh_limits = all(it in ("cpu", "memory", "nodes") or vendors.kind_of(it, settings) for it in limits)
    prefix = _aws_prefix(template.spec, rules)
    types = _aws_types(prefix, settings) if prefix else _named_types(rules, settings)
    return KarpenterPool(
        name=name,
        rules=tuple(rules),
        variety={it.key: it.min_values for it in template.spec.requirements if it.min_values > 1},
        labels=labels,
        taints=tuple(taint_of(taint, settings) for taint in template.spec.taints),
        limits=limits,
        used=amounts(pool.status.resources),
        replicas=pool.spec.replicas,
        closed=_closure(pool),
        is_sure=can_weigh_limits and pool.status.condition("Ready").status != "Unknown",
        types=tuple(types),
        may_make_others=_may_make_others(rules, bool(prefix)),
    )


def _rule(expression: Expression) -> Requirement:
    key, operator, values = _SPELLINGS.get(expression.key, expression.key), expression.operator, expression.values
    # These two are Karpenter's own.
    if operator == "Gte" and values:
        return Requirement(key, "Gt", (str(int(values[0]) - 1),))
    if operator == "Lte" and values:
        return Requirement(key, "Lt", (str(int(values[0]) + 1),))
    return Requirement(key, operator, tuple(values))


def _closure(pool: NodePool) -> CannotGrow | None:
    if pool.metadata.deletion_timestamp:
        return CannotGrow(pool.metadata.name, "deleted")
    return CannotGrow(pool.metadata.name, "not_ready") if pool.status.condition("Ready").status == "False" else None


def _aws_prefix(spec: PoolTemplateSpec, rules: Sequence[Requirement]) -> str | None:
    """How the labels that describe its types begin. None if it isn't on AWS."""
    keys = [rule.key for rule in rules]
    if spec.node_class_ref.get("group") == "eks.amazonaws.com" or any(key.startswith(_EKS_AUTO) for key in keys):
        return _EKS_AUTO
    names_a_type = any(_aws_size(value) for rule in rules if rule.key == _TYPE for value in rule.values)
    has_its_labels = any(key.startswith(_AWS) for key in keys)
    return _AWS if spec.node_class_ref.get("kind") == "EC2NodeClass" or names_a_type or has_its_labels else None


def _aws_size(name: str) -> Size | None:
    family, _, size = name.partition(".")
    return instance_types.AWS[family][2].get(size) if family in instance_types.AWS else None


def _aws_types(prefix: str, settings: Kubernetes) -> Iterator[NodeType]:
    for family, (_, _, sizes) in instance_types.AWS.items():
        for name, size in sizes.items():
            facts = {prefix + key: value for key, value in instance_types.aws_facts(family, name).items()}
            labels = {key: value for key, value in facts.items() if value is not None}
            labels |= {_TYPE: f"{family}.{name}", _ARCH: "arm64" if family == "g5g" else "amd64"}
            if node := _imagined(labels, size, settings):
                yield NodeType(node, size, frozenset(facts.keys() - labels.keys()))


def _named_types(rules: Sequence[Requirement], settings: Kubernetes) -> Iterator[NodeType]:
    """Each type that it names, twice: with the least that it has beside its GPUs, and with the most that it might."""
    names = [name for rule in rules if (rule.key, rule.operator) == (_TYPE, "In") for name in rule.values]
    for name in names:
        if instance := instance_types.instance_called(name):
            if least := _imagined({_TYPE: name}, _least_size(instance.cards), settings):
                yield NodeType(least)
            if most := _imagined({_TYPE: name}, _MOST_IN_A_NODE._replace(cards=instance.cards), settings):
                yield NodeType(most, is_sure=False)


def _least_size(cards: int) -> Size:
    return Size(*(cards * amount for amount in _LEAST_BESIDE_A_CARD))


def _may_make_others(rules: Sequence[Requirement], is_on_aws: bool) -> bool:
    """Whether it may make GPU types that we don't know. We know those of AWS, unless it names a newer one."""
    lists = [it.values for it in rules if it.operator == "In" and it.key.endswith((_TYPE, "-family", "-category"))]
    if any(not any(map(instance_types.might_have_gpus, names)) for names in lists):
        return False
    if any(rule.operator == "DoesNotExist" and "-gpu-" in rule.key for rule in rules):
        return False
    unknown = {
        rule.key.rpartition("-")[2]: [name for name in rule.values if not _is_known(rule.key, name)]
        for rule in rules
        if rule.operator == "In" and rule.key.endswith((_TYPE, "-family", "-gpu-name"))
    }
    if "type" in unknown:
        return bool(unknown["type"])
    return not is_on_aws or (bool(unknown) and all(unknown.values()))


def _is_known(key: str, name: str) -> bool:
    if key.endswith("-gpu-name"):
        return any(name == instance_types.labelled_name(model) for model, _, _ in instance_types.AWS.values())
    if name.partition(".")[0] in instance_types.AWS:
        return key != _TYPE or _aws_size(name) is not None
    return instance_types.instance_called(name) is not None or not instance_types.might_have_gpus(name)


def node_groups(pools: Sequence[KarpenterPool], claims: Sequence[Node], nodes: Sequence[Node]) -> Iterator[NodeGroup]:
    if not pools:
        return
    marking = {(taint.key, taint.value) for node in nodes for taint in node.taints if taint.marks_gpus}

    def marked(taints: Sequence[Taint]) -> tuple[Taint, ...]:
        return tuple(replace(it, marks_gpus=True) if (it.key, it.value) in marking else it for it in taints)

    for pool in pools:
        coming = [node for node in claims if node.labels.get(_POOL) == pool.name]
        for name, number in Counter(node.labels.get(_TYPE) for node in coming).items():
            node = next(node for node in coming if node.labels.get(_TYPE) == name)
            yield NodeGroup(pool.name, replace(node, taints=marked(node.taints)), number, more=0)
        own = [node for node in nodes if node.labels.get(_POOL) == pool.name]
        yield from _groups_of(pool._replace(taints=marked(pool.taints)), own, len(coming))


def _groups_of(pool: KarpenterPool, own: Sequence[Node], coming: int) -> Iterator[NodeGroup]:
    used = {"nodes": len(own) + coming, **pool.used}
    left = {resource: limit - used.get(resource, 0) for resource, limit in pool.limits.items()}
    closed = pool.closed
    if pool.replicas is not None:  # it starts those that are missing, of the cheapest type, and none for a pod
        missing = pool.replicas - used["nodes"]
        left["nodes"] = min(missing, left.get("nodes", missing))
        closed = closed or (CannotGrow(pool.name, "static") if missing <= 0 else None)
    own_names = frozenset(node.name for node in own)
    choices = _label_choices(pool)
    is_limited_by_size = "cpu" in pool.limits or "memory" in pool.limits
    may_trade_its_nodes = not closed and pool.replicas is None

    for node, size, lacks, is_sure in _types_of(pool, own):
        node = replace(node, labels={**node.labels, **pool.labels}, taints=pool.taints)
        settled = node.labels.keys() | lacks
        if not all(rule.met_by(node.labels) for rule in pool.rules if rule.key in settled):
            continue
        untold = {rule.key for rule in pool.rules} - settled - choices.keys()
        is_sure = is_sure and pool.is_sure and not untold and pool.replicas is None
        more, tightest = _nodes_within(left, node, size)
        most_in_all, _ = _nodes_within(pool.limits, node, size) if may_trade_its_nodes else (None, "")
        yield NodeGroup(
            name=pool.name,
            node=node,
            more=0 if closed else more,
            is_sure=is_sure and (size is not None or not is_limited_by_size),
            may_have_more=True,
            own_nodes=own_names,
            most_in_all=most_in_all or 0,
            held_by=closed or (CannotGrow(pool.name, "limit", tightest) if tightest else None),
            label_choices={key: rules for key, rules in choices.items() if key not in settled},
            untold_labels=_untold_labels(node) - settled,
            variety={key: number for key, number in pool.variety.items() if key in settled},
        )
    is_limited_to_nothing = any(pool.limits.get(it) == 0 for it in ("cpu", "memory", "nodes", vendors.NVIDIA))
    if pool.may_make_others and not closed and not is_limited_to_nothing:
        yield NodeGroup(pool.name, None, own_nodes=own_names)
    if not closed and all(left.get(it, 1) > 0 for it in ("cpu", "memory", "nodes")):
        yield _without_gpus(pool)


def _without_gpus(pool: KarpenterPool) -> NodeGroup:
    """We don't know such types, so this is the largest that it might start for a launcher."""
    size = member_amounts(1000 * _MOST_IN_A_NODE.cpus, int(_MOST_IN_A_NODE.gib * GIB)).but(pods=110)
    node = Node("new", labels={**_BARE_LABELS, **pool.labels}, taints=pool.taints, allocatable=size, spare=size)
    choices = {key: rules for key, rules in _label_choices(pool).items() if key not in node.labels}
    untold = frozenset([_TYPE, *(rule.key for rule in pool.rules)]) - node.labels.keys() - choices.keys()
    return NodeGroup(pool.name, node, is_sure=False, may_have_more=True, label_choices=choices, untold_labels=untold)


def _types_of(pool: KarpenterPool, own: Sequence[Node]) -> list[NodeType]:
    """A node that runs shows its type as it really is. Karpenter can't foresee the labels that others put on it."""
    listed = {it.node.labels[_TYPE]: it for it in pool.types}
    running = {(node.labels.get(_TYPE), node.hardware): node for node in own}
    types = [it for it in pool.types if all(name != it.node.labels[_TYPE] for name, _ in running)]
    for (name, _), node in running.items():
        like = listed.get(name or "") or NodeType(Node("new", labels=_BARE_LABELS))
        labels = {key: value for key, value in node.labels.items() if key.startswith((*_OF_THE_TYPE, _ARCH))}
        size = like.size or Size(
            node.cards, math.ceil(node.allocatable["cpu"] / 1000), math.ceil(node.allocatable["memory"] / GIB)
        )
        node = replace(node, name=like.node.name, state="ready", reason=None, labels={**like.node.labels, **labels})
        types.append(NodeType(node, size, like.lacks))
    return types


def _label_choices(pool: KarpenterPool) -> dict[str, tuple[Requirement, ...]]:
    keys = [*_CHOSEN_BY_PODS, *(rule.key for rule in pool.rules if not rule.key.startswith(_OF_THE_TYPE))]
    return {key: tuple(rule for rule in pool.rules if rule.key == key) for key in keys}


def _untold_labels(node: Node) -> frozenset[str]:
    for prefix in (_AWS, _EKS_AUTO):
        if f"{prefix}family" in node.labels:
            return frozenset(prefix + name for name in _UNTOLD_ON_AWS)
    return frozenset([_TYPE, *(_AZURE + name for name in _UNTOLD_ON_AZURE)])


def _nodes_within(limits: Mapping[str, int], node: Node, size: Size | None) -> tuple[int | None, str]:
    """How many such nodes the limits allow, and the resource that binds.

    Limits count the whole machine, and one that is overdrawn stops every type.
    """
    each = {"nodes": 1} | {pool.resource: size.cards if size and size.cards else pool.total for pool in node.pools}
    least = size or _least_size(node.pools[0].total)
    each |= {"cpu": 1000 * least.cpus, "memory": int(least.gib * GIB * _MEMORY_SEEN)}
    counts = [(max(0, left) // each[it], it) for it, left in limits.items() if each.get(it)]
    counts += [(0, resource) for resource, left in limits.items() if left < 0]
    return min(counts, default=(None, ""))


def _allocatable(size: Size, labels: Mapping[str, str], settings: Kubernetes) -> Quantities:
    """A machine's size, less about what the kubelet keeps."""
    memory = int(size.gib * GIB * _MEMORY_SEEN) - 1000 * MIB
    gpus = {expected_resource(labels, settings) or vendors.NVIDIA: size.cards}
    return {"cpu": f"{1000 * size.cpus - 80}m", "memory": memory, "pods": 110, "ephemeral-storage": _LEAST_DISK, **gpus}


def _imagined(labels: Mapping[str, str], size: Size, settings: Kubernetes) -> Node | None:
    by_type = {_TYPE: labels[_TYPE]}  # which names the model as it is sold
    node = _new_node(by_type, [], _allocatable(size, by_type, settings), settings)
    return replace(node, labels={**node.labels, **labels}) if node else None


def _new_node(
    labels: Mapping[str, str], taints: list[objects.Taint], size: Quantities, settings: Kubernetes
) -> Node | None:
    """An empty node that doesn't exist yet. None if it has no GPUs that we count."""
    status = NodeStatus(conditions=[objects.Condition("Ready", "True")], capacity=size, allocatable=size)
    meta = Metadata(name="new", labels={**labels, **_BARE_LABELS})
    host = read_node(NodeObject(meta, NodeSpec(taints=taints), status), settings)
    if host.hardware.silent or not host.hardware.pools:
        return None
    node = Node(host.name, pools=host.hardware.pools, labels=host.labels, taints=host.taints, cards=host.hardware.cards)
    return replace(node, allocatable=host.allocatable, spare=host.allocatable)
