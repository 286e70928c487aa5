"""A typed job, made ready for its scheduler: what its snippet asks for, and which nodes it keeps off."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from msgspec.structs import replace

from bot.engine import Judgement, Placement, copies, empty_node, from_the_start, judge, tasks_at_once
from bot.model import Job, Node, Offer, Requirement, Shape, Snapshot
from bot.model.hardware import short_name
from bot.model.jobs import Array
from bot.model.node_names import is_meant
from bot.questions.cuda_choices import with_cuda_spelled_out


class Draft(NamedTuple):
    snapshot: Snapshot
    judgement: Judgement  # as things are now
    job: Job  # with its flavor's nodes, if it has one
    offers: Sequence[Offer]  # the best first
    pins: bool  # it may name those nodes, and not only their kind
    strays: Sequence[str] = ()  # nodes that only their names can keep it off

    @property
    def node_names(self) -> set[str]:
        return {offer.node.name for offer in self.offers}

    @property
    def as_written(self) -> Job:
        """With the one model and the one partition that its text names."""
        best, shape = self.offers[0], self.job.shape
        if best.pool.model and shape.kind == "whole":
            shape = replace(shape, model=short_name(best.pool.model).lower())
        partition = best.admission.partition_name
        return replace(self.job.with_shape(shape), partitions=(partition,) if partition else ())

    def has_room_for_every_task(self) -> bool:
        return tasks_at_once(self.snapshot, self.as_written).tasks >= self.job.tasks

    def without(self, names: Sequence[str]) -> Self:
        job = self.job.with_shape(self.job.shape.leaving_out(*self.job.shape.left_out, *names))
        return self._replace(job=job, offers=[offer for offer in self.offers if offer.node.name not in names])

    def text(self, avoided: Sequence[Node], interactive: bool = False) -> str:
        job = self.job.with_shape(self._in_the_schedulers_terms())
        if job.tasks > 1 and "queue" in self.offers[0].admission.choices:  # which lets in all its pods or none
            at_once = tasks_at_once(self.snapshot, self.as_written).tasks
            job = replace(job, array=Array(at_once or 1, running=0, ended=0))
        return self.snapshot.profile.snippet(job, self.offers, avoided, pins=self.pins, interactive=interactive)

    def _in_the_schedulers_terms(self) -> Shape:
        """With the one domain that it should stay in, and each node that it must keep off by name."""
        nodes, patterns = self.snapshot.nodes, self.job.shape.left_out
        shape = with_cuda_spelled_out(self.job.shape, nodes, self.judgement)
        if same := self.job.roles[0].same:
            key = self.snapshot.label_for(same)
            shape = shape.narrowed(Requirement(key, "In", (self.offers[0].node.labels[key],)))
        # A scheduler takes no patterns, and Slurm refuses a name that it doesn't have.
        excluded = [node.name for typed in patterns for node in nodes if is_meant(node.name, typed)]
        without_its_cuda = [name for name in shape.left_out if name not in patterns]
        deadly = [miss.node.name for miss in self.judgement.survey.refusals if miss.is_only_the_kubelets]
        return shape.leaving_out(*dict.fromkeys([*excluded, *without_its_cuda, *deadly, *self.strays]))


def draft_of(snapshot: Snapshot, judgement: Judgement, placement: Placement) -> Draft | None:
    """For a job that has this place now. A sweep's later tasks wait, so it gets more than its first task's nodes."""
    job = judgement.survey.job
    if job.tasks > 1:
        return draft_for_later(snapshot, judgement, placement)
    return Draft(snapshot, judgement, job, placement.offers, pins=True)


def draft_for_later(snapshot: Snapshot, judgement: Judgement, expected: Placement | None) -> Draft | None:
    """It may use any node like those of its expected place. None if we know of no node that could ever take it."""
    job = judgement.survey.job
    if expected:
        admission = expected.offers[0].admission
        job = job.with_shape(replace(job.shape, node_choices=admission.shape.node_choices))  # those of its flavor
        job = replace(job, partitions=(admission.partition_name,) if admission.partition_name else ())
    at_rest = _judged_at_rest(snapshot, job, expected.nodes if expected else ())
    if at_rest.placement is None:
        return None
    best = at_rest.placement.offers[0]
    group = next(group for group in at_rest.survey.groups if best in group)
    offers = [best, *(offer for offer in group if offer is not best and _are_alike(offer, best))]
    strays = [] if snapshot.profile.selects_by_label else _strays(snapshot, best, job.shape.gpus, suitable=group)
    return Draft(snapshot, judgement, at_rest.survey.job, offers, pins=False, strays=strays)


def _judged_at_rest(snapshot: Snapshot, job: Job, expected: Sequence[str]) -> Judgement:
    """On the empty cluster. Where no nodes are expected, it prefers the working ones that are nearest to free."""
    empty, job = from_the_start(snapshot, job)
    today = {node.name: node for node in snapshot.nodes}

    def order(offer: Offer) -> tuple[float, float, float, str]:
        node = today.get(offer.node.name)
        if node is None:
            return True, True, 0, offer.node.name
        vacant = sum(pool.vacant for pool in node.pools if pool.resource == offer.pool.resource)
        return node.name not in expected, not node.is_open, -vacant, node.name

    nodes = [empty_node(node) for node in snapshot.nodes]
    judgement = judge(copies.with_nodes(empty, nodes), job, order)
    if judgement.placement or not snapshot.node_groups:
        return judgement
    return judge(copies.with_nodes(empty, [*nodes, *_new_nodes(snapshot, job.members)]), job, order)


def _new_nodes(snapshot: Snapshot, number: int) -> list[Node]:
    """So many of each type that an autoscaler could add."""
    nodes = []
    for place, group in enumerate(snapshot.node_groups):
        if group.node and group.has_gpus:
            node = empty_node(group.node)
            nodes += [replace(node, name=f"new {place}-{index}") for index in range(number)]
    return nodes


def _are_alike(one: Offer, other: Offer) -> bool:
    return (one.pool.resource, one.pool.model) == (other.pool.resource, other.pool.model)


def _strays(snapshot: Snapshot, best: Offer, gpus: int, suitable: Sequence[Offer]) -> list[str]:
    """The nodes where the scheduler might put it, though they have the wrong GPUs, driver or place."""
    partition, resource = best.admission.partition_name, best.pool.resource
    right_nodes = {offer.node.name for offer in suitable}
    strays = []
    for node in snapshot.nodes:
        if partition and partition not in node.partitions:
            continue
        reached = [it for it in node.pools if it.kind != "shared" or best.pool.kind == "shared"]
        reached = [it for it in reached if it.answers_to(resource)]
        is_right = node.name in right_nodes and all(it.kind == best.pool.kind for it in reached)
        if not is_right and sum(pool.total for pool in reached) >= gpus:
            strays.append(node.name)
    return strays
