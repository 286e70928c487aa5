"""`me`, `quota`, `queue` and the past say nothing that `free`, `when` or `job` would deny."""

import pytest

from bot.forecast import Forecast
from bot.model.units import MINUTE
from bot.wording.forecasts import short_start
from tests.support.objects import GPU, item, node, pod, quota
from tests.support.queues import KUEUE


def test_me_offers_nothing_on_a_cluster_where_they_have_no_account(gpus):
    assert "I know no user called heron" in gpus("--demo free 1 user=heron cluster=hpc").err
    assert "(hpc)" not in gpus("--demo me user=heron").out
    assert "× A100 80GB (hpc)" in gpus("--demo me user=otter").out


@pytest.mark.parametrize("words", ["job train-llm", "me", "me 1d", "busy wrk-13 1d"])
def test_an_ended_job_has_one_cause(gpus, words):
    assert "was stopped by a GPU fault on wrk-13" in " ".join(gpus(f"--demo {words}").out.split())


def test_a_shaky_node_s_incidents_get_no_tick(gpus):
    out = gpus("--demo incidents 7d gpu04").out
    assert "Shaky: gpu04" in out and "✅" not in out


@pytest.mark.parametrize("cpu", ["requests.cpu", "limits.cpu"])
@pytest.mark.parametrize(("cpus_used", "verdict"), [(16, "waits"), (8, "fits")])
def test_room_for_gpus_comes_with_the_other_limit_that_is_used_up(ask, cpu, cpus_used, verdict):
    hard, used = {f"requests.{GPU}": 8, cpu: 16}, {f"requests.{GPU}": 1, cpu: cpus_used}
    items = [node("a"), pod("b/run", "a", 1, cpus_used), quota("b", hard, used)]
    assert ask(items, "free 1 cpu=1 ns=b -o json").json["verdict"] == verdict
    assert ("But b/gpus also allows only 16 CPUs" in " ".join(ask(items, "quota b").out.split())) == (cpus_used == 16)
    assert ("16/16 CPUs" in ask(items, "me ns=b").out) == (cpus_used == 16)


def cluster_queue(name, gpus_used=0, cpus_used=0, cpus=8, **gpu_limits):
    """With 4 GPUs of its own, in the cohort `all`."""
    quotas = [
        {"name": GPU, "nominalQuota": 4, **gpu_limits},
        {"name": "cpu", "nominalQuota": cpus},
        {"name": "memory", "nominalQuota": "1Ti"},
    ]
    used = [{"name": GPU, "total": gpus_used}, {"name": "cpu", "total": cpus_used}]
    groups = [{"flavors": [{"name": "f", "resources": quotas}]}]
    spec = {"cohortName": "all", "namespaceSelector": {}, "resourceGroups": groups}
    status = {"flavorsReservation": [{"name": "f", "resources": used}]}
    return item("ClusterQueue", name, version=KUEUE, spec=spec, status=status)


def team_b_in(own_queue, other_queue):
    return [
        node("a"),
        pod("b/run", "a", 4),
        item("ResourceFlavor", "f", version=KUEUE, spec={}),
        item("LocalQueue", "default", "b", version=KUEUE, spec={"clusterQueue": "own"}),
        cluster_queue("own", **own_queue),
        cluster_queue("other", **other_queue),
    ]


@pytest.mark.parametrize(
    ("own", "other", "verdict"),
    [
        ({}, {}, "fits"),
        ({"borrowingLimit": 0}, {}, "waits"),
        ({}, {"gpus_used": 4}, "waits"),
        ({"cpus_used": 8}, {}, "fits"),
        ({"cpus_used": 8}, {"cpus": 0}, "waits"),
    ],
)
def test_a_queue_with_none_left_may_still_borrow(ask, own, other, verdict):
    items = team_b_in({"gpus_used": 4, **own}, other)
    assert ask(items, "free 1 cpu=1 ns=b -o json").json["verdict"] == verdict
    assert ("It may still borrow from all." in ask(items, "quota b").out) == (verdict == "fits")


@pytest.mark.parametrize(("cpus_to_borrow", "verdict"), [(8, "fits"), (0, "waits")])
def test_a_queue_s_room_for_gpus_comes_with_its_cohort_s_lack_of_cpus(ask, cpus_to_borrow, verdict):
    items = team_b_in({"gpus_used": 1, "cpus_used": 8}, {"cpus": cpus_to_borrow})
    assert ask(items, "free 1 cpu=1 ns=b -o json").json["verdict"] == verdict
    assert ("also allows only 8 CPUs" in " ".join(ask(items, "quota b").out.split())) == (verdict == "waits")


@pytest.mark.parametrize(
    ("minutes", "said"), [(50, "~50 min"), (60, "~1 h"), (160, "~2 h 30 min"), (100, "~1 h 30 min")]
)
def test_a_wait_in_a_column_is_near_the_time_that_when_gives(minutes, said):
    assert short_start(Forecast("history", minutes * MINUTE, minutes * MINUTE), now=0) == said
