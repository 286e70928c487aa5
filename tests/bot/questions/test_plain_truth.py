"""Answers that show the cause, add up, and never make broken work look well."""

import re

import pytest
import yaml

from bot.model import Device
from bot.model.units import HOUR
from tests.support import slurm_records
from tests.support.bots import MONDAY, Upstream
from tests.support.objects import A100, GPU, container, node, pod, quota, small_cluster


def waiting_in(reason, restarts=0, last=None):
    status = {"name": "main", "restartCount": restarts, "state": {"waiting": {"reason": reason}}}
    return {"containerStatuses": [status | {"lastState": {"terminated": {"reason": last}} if last else {}}]}


@pytest.mark.parametrize(
    ("ready", "status", "words"),
    [
        ("Unknown", {}, "on a node that is down"),
        ("True", waiting_in("CrashLoopBackOff", 41, "OOMKilled"), "CrashLoopBackOff, OOMKilled, 41 restarts"),
        ("True", waiting_in("ImagePullBackOff"), "unable to download its image: ImagePullBackOff"),
        ("True", waiting_in("CreateContainerConfigError"), "unable to start: CreateContainerConfigError"),
    ],
)
async def test_broken_work_is_marked_and_has_no_readings(timeline, ready, status, words):
    cluster = Upstream([node("n", 1, ready=ready), pod("a/train", "n", user="otter", status=status)])
    cluster.devices = [Device(("n",), "GPU-0", utilization=87)]
    bot, _ = await timeline(upstream=cluster, config='[people]\notter = "U1"')
    for question in ("why train", "me", "busy", "home"):
        answer = await bot.ask(question)
        assert words in answer and "87%" not in answer, question


@pytest.mark.parametrize(("state", "has_time_left"), [("ALLOCATED", True), ("DOWN", False)])
async def test_a_job_on_a_node_that_is_down_has_no_time_left(timeline, state, has_time_left):
    times = {"start_time": slurm_records.wrapped(MONDAY - HOUR), "end_time": slurm_records.wrapped(MONDAY + 9 * HOUR)}
    cluster = Upstream()
    cluster.slurm = {"nodes": [slurm_records.node("g", 4, [state])], "jobs": [slurm_records.job(1, "g", 4, **times)]}
    bot, _ = await timeline(upstream=cluster, config='[[clusters]]\nname = "hpc"\nkind = "slurm"')
    for question in ("busy", "node g", "me user=otter"):
        assert ("9 h" in await bot.ask(question)) == has_time_left, question


def test_me_says_never_where_the_queue_does(ask):
    items = [node("n"), pod("a/huge", gpus=16, user="otter")]
    for question in ("queue", "me user=otter"):
        assert re.search(r"(?m)^ *16 .* never +a/huge", ask(items, question).out), question


def test_a_pod_that_is_starting_is_not_broken(ask):
    starting = pod("a/p", "n", phase="Pending", status=waiting_in("ContainerCreating"))
    assert ask([node("n"), starting], "busy -o json").json["holders"][0]["status"] == "not started"


def test_me_says_where_and_the_quota_what_it_leaves_out(ask):
    full = quota("nlp", {f"requests.{GPU}": 8}, {f"requests.{GPU}": 8})
    amd = node("amd", {"amd.com/gpu": 4}, {"amd.com/gpu.product-name": "MI300X"})
    items = [node("a"), node("b"), amd, full, pod("nlp/p", "a", 8, user="heron")]
    assert "a job now: up to 4 × MI300X." in ask(items, "me user=heron").out
    assert all("don't apply to MI300X." in ask(items, words).out for words in ("me user=heron -v", "quota nlp"))


def test_an_unseen_user_and_a_cluster_left_out_are_named(ask, gpus):
    run = ask(small_cluster(), "me user=oter")
    assert run.status == 0 and "I have seen no user called oter. Did you mean otter?" in run.out
    assert "This leaves out prod" in gpus("--demo top partition").out


@pytest.mark.slow
def test_stranded_gpus_are_marked_and_the_cards_add_up(gpus):
    assert re.search(r"wrk-4 \(prod\) +6/8 .* 5 UNUSABLE", gpus("--demo nodes").out)
    overview = gpus("--demo").out
    whole, divided = re.search(r"of (\d+) GPUs are free", overview)[1], re.search(r"(\d+) more cards", overview)[1]
    assert f"with {int(whole) + int(divided)} cards" in gpus("--demo nodes").out


def test_reserved_is_not_broken(slurm):
    def health(used, words="health"):
        return slurm(words, nodes=[slurm_records.node("g", used, ["MIXED", "RESERVED"])])

    assert health(4).out.startswith("✅ The one GPU node is healthy.") and health(4, "health -o json").json["out"] == []
    assert "is healthy" in health(1).out and health(1, "health -o json").json["out"][0]["gpus"] == 3


@pytest.mark.slow
@pytest.mark.parametrize("period", ["1 d", "7d", "30 days"])
def test_a_report_s_shares_add_up_and_it_says_how_much_it_saw(gpus, period):
    headline = gpus(f"--demo report {period}").out.splitlines()[0]
    assert sum(map(int, re.findall(r"(\d+)%", headline))) == 100
    assert ("that I observed of the last 30 d" in headline) == (period == "30 days")


def test_the_queue_keeps_slices_and_cards_apart(ask):
    items = [node("n", {GPU: 1, "nvidia.com/mig-1g.10gb": 1}), pod("a/r", "n", {GPU: 1, "nvidia.com/mig-1g.10gb": 1})]
    items += [pod("a/card"), pod("a/slice", gpus={"nvidia.com/mig-1g.10gb": 1})]
    assert re.search(r"2 +1 GPU and 1 slice ", ask(items, "queue").out)


async def test_home_dates_an_incident_from_its_start(timeline):
    bot, _ = await timeline([node("n", ready="Unknown", since=MONDAY - 5 * HOUR)])
    await bot.run(120)
    assert re.search(r"n +down +5 h", await bot.ask("home"))


def test_a_snippet_sets_no_limit_that_could_kill_the_job(ask):
    def resources(words, *more):
        manifest = yaml.safe_load(ask([node("n", labels=A100), *more], f"snippet {words} -o plain").out)
        return manifest["spec"]["containers"][0]["resources"]

    assert resources("2") == {"requests": {"cpu": 2, "memory": "2Gi"}, "limits": {GPU: 2}}
    assert resources("2 mem=9G")["limits"] == {GPU: 2, "memory": "9Gi"}
    assert "memory" in resources("2 ns=a", quota("a", {"limits.memory": "99Gi"}))["limits"]


def test_aliases_may_not_stand_for_too_many_bytes(gpus):
    text = f"kind: List\nbig: &big {'x' * 2**19}\nitems: [{', '.join(['*big'] * 5000)}]\n"
    run = gpus("nodes --file -", stdin=text.encode())
    assert run.status == 2 and "aliases expand to more than 16 MiB" in run.err


def test_a_crashing_sidecar_does_not_make_its_job_broken(ask):
    crashing = {"name": "logs", "restartCount": 9, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
    train = pod("a/p", "n", containers=[container(1), container(name="logs")], status={"containerStatuses": [crashing]})
    assert ask([node("n"), train], "busy -o json").json["holders"][0]["status"] is None
