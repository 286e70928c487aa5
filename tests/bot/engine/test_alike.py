"""One job is judged for all that are alike, and only for those."""

import time

import pytest
from msgspec.structs import replace

from bot.config import Slurm
from bot.engine import demands_when_empty, fits_when_empty, judge
from bot.forecast import Experience, outlook_of
from bot.forecast.line import afresh
from bot.model import Job, Partition, Quota, Requirement, Shape
from bot.model.grouping import Jobs
from bot.sources.slurm.normalise import snapshot_of
from bot.sources.slurm.records import Replies
from tests.support.slurm_records import as_json, job, node, pending

NOT_FOR_HERON = (Requirement("user", "NotIn", ("heron",)),)


@pytest.fixture
def full():
    """Otter and heron wait for the same."""
    now = int(time.time())
    jobs = [job(1, "g", 4, start_time=now, end_time=now + 3600)]
    jobs += [pending(number, "gres/gpu:2", user_name=user) for number, user in ((2, "otter"), (3, "heron"))]
    replies = Replies()
    replies.add_json(as_json(nodes=[node("g", 4)], jobs=jobs))
    return snapshot_of(replies, Slurm(name="c"), now)


def test_users_whom_no_rule_tells_apart_are_alike(full):
    assert len({demands_when_empty(full, waiting) for waiting in full.waiting}) == 1


@pytest.mark.parametrize(
    "rules",
    [
        {"partitions": {"main": Partition("main", admits=NOT_FOR_HERON)}},
        {"quotas": (Quota("own", "gpu", 1, scope=(Requirement("user", "In", ("heron",)),)),)},
        {"users": {"heron": [{"partition": "debug"}]}},
        {"users": {"heron": []}},
    ],
    ids=["partition", "quota", "association", "no association"],
)
def test_a_user_whom_a_rule_keeps_out_gets_no_time(full, rules):
    snapshot = replace(full, **rules)
    waiting = list(Jobs(snapshot).waiting.values())
    outlook = outlook_of(snapshot, waiting, Experience())
    planned = [it.user for it in waiting if outlook.of_waiting(snapshot, it).ahead.jobs or outlook.start_by_limits(it)]
    assert planned == ["otter"]


@pytest.mark.parametrize(
    ("change", "rules"),
    [
        ({"team": "birds"}, {"quotas": (Quota("own", "gpu", 1, scope=(Requirement("team", "In", ("birds",)),)),)}),
        ({"seconds": 7200}, {"partitions": {"main": Partition("main", max_seconds=3600)}}),
        ({"seconds": 7200}, {"quotas": (Quota("wall", "time", 3600),)}),
        (
            {"traits": (("priority-class", "high"),), "priority": 9},
            {"quotas": (Quota("high", "gpu", 1, scope=(Requirement("priority-class", "In", ("high",)),)),)},
        ),
    ],
    ids=["team", "partition's time", "quota's time", "priority class"],
)
def test_jobs_differ_only_where_a_rule_tells_them_apart(full, change, rules):
    one = replace(afresh(full.waiting[0]), seconds=60, traits=())
    other = replace(one, **change)
    assert demands_when_empty(full, one) == demands_when_empty(full, other)

    ruled = replace(full, **rules)
    assert fits_when_empty(ruled, one)
    assert not fits_when_empty(ruled, other)
    assert demands_when_empty(ruled, one) != demands_when_empty(ruled, other)


def test_each_partition_has_its_own_shortage_on_one_snapshot():
    nodes = [node("g", 3), node("h", 2, partitions=["debug"])]
    replies = Replies()
    replies.add_json(as_json(nodes=nodes, jobs=[job(1, "g", 3), job(2, "h", 2)]))
    snapshot = snapshot_of(replies, Slurm(name="c"), time.time())
    requests = [replace(Job.of(Shape(4)), partitions=names) for names in (("main",), ("debug",), ())]
    assert [judge(snapshot, request).causes[0].free for request in requests] == [1, 2, 3]
