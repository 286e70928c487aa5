"""Why an autoscaler's pool is no help to a job."""

from tests.support.objects import GPU
from tests.support.queues import G5, SMALL_NODE, free, node_pool


def test_a_typed_job_is_not_blamed_for_the_taint_that_only_marks_gpu_nodes(ask):
    pool = node_pool(G5, taints=[f"{GPU}=present", "team=vision"])
    causes = free(ask, [*SMALL_NODE, pool], "8")["causes"]
    assert causes[0]["text"] == "it needs a toleration for team=vision to use pool gpu"
