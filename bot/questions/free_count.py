"""How many GPUs are free, for someone who asked for no number of them. It counts as the overview does."""

from dataclasses import dataclass

from msgspec.structs import replace

from bot.languages import tr_n
from bot.model import Pool, Shape
from bot.model.hardware import is_model, same_profile
from bot.questions.search import Search
from bot.wording.jobs import shape_text


@dataclass
class FreeCount:
    shape: Shape
    total: int = 0
    free: int = 0
    most_on_one_node: int = 0
    out_of_reach: int = 0  # free, but on nodes that would not take the job

    def text(self) -> str:
        all_of_them = shape_text(replace(self.shape, gpus=self.total))
        return tr_n("{n} of {gpus} is free.", "{n} of {gpus} are free.", self.free, gpus=all_of_them)


def count_free(found: Search) -> FreeCount | None:
    """None where a count would say nothing, or would mislead."""
    shape, partitions = found.job.shape, set(found.job.partitions)
    if shape.kind == "shared" and shape.gpu_memory_gb:  # that is the size of a share, and no kind of card
        return None
    count = FreeCount(shape)
    offered = {(cluster, offer.node.name) for cluster, offer in found.offers}
    for cluster, _, _ in found.clusters:
        for node in () if cluster.snapshot.usage_unknown else cluster.snapshot.nodes:
            if partitions and partitions.isdisjoint(node.partitions):
                continue
            pools = [pool for pool in node.pools if _is_meant(pool, shape)]
            free = sum(pool.free for pool in pools)
            count.total += sum(pool.total for pool in pools)
            count.free += free
            count.most_on_one_node = max(count.most_on_one_node, free)
            if (cluster, node.name) not in offered:
                count.out_of_reach += free
    # With a toleration, say, it may start on GPUs that are not free to everyone.
    contradicts_the_verdict = not count.free and found.verdict in ("fits", "unknown")
    return None if contradicts_the_verdict or not count.total else count


def _is_meant(pool: Pool, shape: Shape) -> bool:
    if pool.kind != shape.kind:
        return False
    if shape.profile and not same_profile(pool.profile, shape.profile):
        return False
    if shape.model and not is_model(pool.model or pool.resource, shape.model):
        return False
    return not shape.gpu_memory_gb or (pool.nominal_gb or 0) >= shape.gpu_memory_gb
