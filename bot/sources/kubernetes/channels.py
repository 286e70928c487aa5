"""IMEX channels: a ComputeDomain's pod claims its node's only one, to use NVLink across nodes."""

from msgspec.structs import replace

from bot.model import Job, Snapshot, Unjudged

DRIVER = "compute-domain.nvidia.com"
CLASS = "compute-domain-default-channel.nvidia.com"
IN_DOUBT = Unjudged("resource_claims", CLASS)


def with_channels_judged(snapshot: Snapshot, job: Job) -> Job:
    """They change nothing where every node with GPUs for a member has its channel free, and has none for a second."""
    if IN_DOUBT not in job.unjudged:
        return job
    shapes = [role.shape for role in job.roles if role.shape.gpus]
    has_several = sum(role.members for role in job.roles if role.shape.gpus) > 1
    for node in snapshot.nodes:
        vacant = sum(pool.vacant for pool in node.pools)
        fitting = [shape.gpus for shape in shapes if shape.gpus <= vacant and shape.selects(node)]
        if fitting and (node.name not in snapshot.with_a_free_channel or (has_several and 2 * min(fitting) <= vacant)):
            return job
    return replace(job, unjudged=tuple(doubt for doubt in job.unjudged if doubt != IN_DOUBT))
