"""The questions, through the command line."""

import json
import subprocess
import sys

import pytest
import yaml

from tests.support.machine import GPUS
from tests.support.objects import (
    A100,
    GPU,
    H100,
    claim,
    container,
    controller,
    device,
    item,
    node,
    pod,
    quota,
    resource_slice,
    small_cluster,
    workload,
)

CLUSTER = small_cluster()


def fits(run):
    return [fit["node"] for fit in run.json["fits"]]


def misses(run):
    return {miss["node"]: "; ".join(miss["reasons"]) for miss in run.json["near_misses"]}


def test_overview(ask):
    out = ask(CLUSTER, "").out
    assert out.startswith("15 of 36 GPUs are free. A job of 1, 2 or 4 GPUs fits now.")
    assert "wrk-5 is drained and 6 free GPUs are unusable" in out


def test_busy_plain_keeps_its_format(ask):
    assert ask(CLUSTER, "busy -v -o plain").out.splitlines() == [
        "wrk-1: BUSY 8 nlp/big",
        "wrk-2: FREE",
        "wrk-3: BUSY 3 vision/a vision/b",
        "wrk-4: BUSY 2 bio/prep",
        "wrk-5: DRAINED",
    ]
    assert ask(CLUSTER, "-o plain busy WRK-3 wrk-2").out == "wrk-2: FREE\nwrk-3: BUSY 3 vision/a vision/b\n"


def test_free_ranks_and_explains(ask):
    run = ask(CLUSTER, "free 4 -o json")
    assert fits(run) == ["wrk-3", "wrk-2"]
    assert misses(run) == {"wrk-4": "no CPUs left", "wrk-5": "drained: cordoned"}
    assert fits(ask(CLUSTER, "free 4 pack -o json")) == ["wrk-2", "wrk-3"]
    assert fits(ask(CLUSTER, "free 4 80gb -o json")) == fits(ask(CLUSTER, "free 4 H100s -o json")) == ["wrk-3"]
    assert fits(ask([node("c"), node("b", gib=1024), node("a")], "free -o json")) == ["b", "a", "c"]


def test_a_no_says_why_and_what_would_fit(ask):
    items = [node("h1"), node("h2"), node("a1", 8, A100), pod("t/p", "h1", 3), pod("t/q", "h2", 4)]
    status, out, _ = ask(items, "free 8 h100 -v")
    assert status == 0
    assert "9 are free, but no node has more than 5." in out
    assert "with another model: A100 40GB on a1" in out and "with 5 GPUs: H100 80GB on h1" in out


def test_models_match_by_whole_words(ask):
    assert fits(ask(CLUSTER, "free a10 -o json")) == []
    run = ask(CLUSTER, "free h1000")
    assert run.status == 2 and "Did you mean h100" in run.err


def test_several_nodes_must_be_of_one_model(ask):
    assert fits(ask(CLUSTER, "free 4 nodes=2 -o json")) == []
    assert fits(ask([*CLUSTER, node("wrk-6")], "free 4 nodes=2 -o json")) == ["wrk-6", "wrk-3"]


def test_a_taint_s_near_miss_names_the_toleration_that_then_works(ask):
    items = [node("kept", taints=["team=vision", GPU]), node("full", taints=[GPU]), pod("a/p", "full", 8)]
    assert misses(ask(items, "free -o json"))["kept"] == "kept for team=vision (needs tolerate=team=vision)"
    assert fits(ask(items, "free tolerate=team=vision -o json")) == ["kept"]
    assert fits(ask(items, "free tolerate=team=nlp -o json")) == []
    assert fits(ask(items, "free -o json", config='gpu_taints = ["team"]')) == ["kept"]


def test_quota_is_its_own_answer_and_only_the_requests_key_binds(ask):
    hard = {f"requests.{GPU}": 4, f"limits.{GPU}": 1}
    items = [node("n"), quota("nlp", hard, {f"requests.{GPU}": 2})]
    assert fits(ask(items, "free 2 ns=nlp -o json")) == ["n"]
    assert "The GPUs are free, but you would be 2 GPUs over quota" in ask(items, "free 4 ns=nlp").out
    (row,) = ask(items, "quota nlp -o json").json["quotas"]
    assert (row["used"], row["limit"], row["headroom"]) == (2, 4, 2)


def test_openshift_and_kueue_quotas(ask):
    total = {"hard": {f"requests.{GPU}": "6"}, "used": {f"requests.{GPU}": "5"}}
    flavors = [{"name": "f", "resources": [{"name": GPU, "nominalQuota": 8, "total": 8}]}]
    items = [
        node("n"),
        item("ClusterResourceQuota", "dept", status={"total": total, "namespaces": [{"namespace": "a"}]}),
        item("ClusterQueue", "cq", spec={"resourceGroups": [{"flavors": flavors}]}, status={"flavorsUsage": flavors}),
        item("LocalQueue", "main", "a", spec={"clusterQueue": "cq"}),
    ]
    rows = ask(items, "quota a -o json").json["quotas"]
    assert [(row["name"], row["headroom"], row["binds"]) for row in rows] == [("dept", 1, True), ("queue cq", 0, False)]
    assert (fits(ask(items, "free 1 ns=a -o json")), fits(ask(items, "free 2 ns=a -o json"))) == (["n"], [])


def test_node_names(ask):
    items = [node("a.one.org"), node("b.one.org"), node("b.two.org"), node("cpu", {}, {})]
    assert ask(items, "node A").out.startswith("a.one.org is ready")
    assert "could be b.one.org and b.two.org" in ask(items, "node b").err
    assert ask(items, "node cpu").out.startswith("cpu has no GPUs")
    run = ask(CLUSTER, "node wrk3")
    assert run.status == 2 and "Did you mean wrk-3" in run.err


def test_nodes_lists_room_first_and_broken_last(ask):
    listed = ask([*CLUSTER, node("wrk-0", ready="False")], "nodes -o json").json["nodes"]
    assert [found["name"] for found in listed] == ["wrk-4", "wrk-3", "wrk-2", "wrk-1", "wrk-5", "wrk-0"]
    assert len(ask(CLUSTER, "nodes a100 -o json").json["nodes"]) == 1
    assert len(ask(CLUSTER, "nodes wrk-[12] -o json").json["nodes"]) == 2
    summary = ask(CLUSTER, "nodes summary").out
    assert summary.startswith("The most common node has 8 × H100 80GB, 64 CPUs") and "mixed" in summary


def test_top_and_me(ask):
    groups = ask(CLUSTER, "top -o json").json["groups"]
    assert [(group["name"], group["gpus"]) for group in groups] == [("nlp", 8), ("vision", 3), ("bio", 2)]
    mine = ask(CLUSTER, "me user=otter -o json").json
    assert [holder["name"] for holder in mine["holders"]] == ["a"]
    assert mine["fits_now"] == {"1": True, "2": True, "4": True, "8": False}


def test_the_queue_explains_each_kind_of_wait(ask):
    items = [
        node("full"),
        node("kept", taints=["team=x"]),
        pod("a/hog", "full", 8),
        pod("a/untolerant", None, 2),
        pod("a/huge", None, 16),
        pod("a/picky", None, nodeSelector={"zone": "moon"}),
        pod("a/gated", None, schedulingGates=[{"name": "example.org/approval"}]),
        pod("a/in-kueue", None, schedulingGates=[{"name": "kueue.x-k8s.io/admission"}]),
        pod("a/claimer", None, 0, resourceClaims=[{"name": "g", "resourceClaimName": "c"}]),
        pod("a/cpu-only", None, 0),
        claim("a/c", 3),
        workload("a/w1", [(2, 2)], owners=["in-kueue"]),
        workload("a/w2", [(2, 2)], "insufficient quota for nvidia.com/gpu, request > maximum capacity (2)"),
    ]
    waiting = {
        entry["name"]: (entry["gpus"], entry["explanation"]) for entry in ask(items, "queue -o json").json["waiting"]
    }
    assert waiting == {
        "untolerant": (2, "it needs a toleration to use the nodes marked team=x"),
        "huge": (16, "it asks for more GPUs than any node has"),
        "picky": (1, "the free GPUs aren't on the nodes that it asks for"),
        "gated": (1, "paused until its schedulingGate example.org/approval is removed"),
        "claimer": (3, "no node has gpu.nvidia.com"),
        "in-kueue": (4, "waiting for quota in its Kueue queue"),
        "w2": (4, "asks for more than its Kueue quota can ever give"),
    }
    assert "with a toleration for team=x" in ask(items, "why untolerant").out
    assert "can never start" in ask(items, "why a/huge").out
    assert "isn't queued" in ask(items, "why hog").out


def test_fragmentation_makes_the_headline_and_why_finds_the_smallest_change(ask):
    items = [node("a"), node("b"), pod("t/p", "a", 2), pod("t/q", "b", 2)]
    assert "12 GPUs are free, but no node has 8" in ask([*items, pod("t/big", None, 8)], "").out
    assert "with 511 GiB of memory" in ask([*items, pod("t/fat", None, 1, gib=512)], "why fat").out


class TestManifests:
    def judge(self, ask, *documents, words="free -o json", items=CLUSTER):
        with open("job.yaml", "w") as file:
            yaml.safe_dump_all(documents, file)
        return ask(items, words, "-f", "job.yaml")

    def test_a_template_with_only_limits_a_selector_and_things_we_cannot_judge(self, ask):
        spec = {
            "containers": [{"name": "c", "image": "i", "resources": {"limits": {GPU: 2}}}],
            "nodeSelector": {f"{GPU}.product": A100[f"{GPU}.product"]},
            "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}],
            "affinity": {"podAntiAffinity": {}},
        }
        deployment = controller("Deployment", "d", replicas=3, template={"spec": spec})
        run = self.judge(ask, item("ConfigMap", "c"), deployment)
        assert (next(iter(misses(run))), run.json["unchecked"]) == ("wrk-2", ["pod affinity", "volumes"])
        assert "room for 2 of its 3 pods" in self.judge(ask, deployment, words="free").out

    def test_quota_caps_the_copies_and_kueue_takes_all_or_none(self, ask):
        def job(**meta):
            return controller("Job", "j", meta=meta, parallelism=3, template={"spec": {"containers": [container(2)]}})

        flavors = [{"flavors": [{"name": "f", "resources": [{"name": GPU, "nominalQuota": 4}]}]}]
        items = [node("n"), quota("default", {f"requests.{GPU}": 4, "limits.memory": "1Ti"})]
        items += [
            item("ClusterQueue", "cq", spec={"resourceGroups": flavors}),
            item("LocalQueue", "lq", "a", spec={"clusterQueue": "cq"}),
        ]
        out = self.judge(ask, job(), items=items, words="free -v").out
        assert "room for 2 of its 3 pods" in out and "Its quota counts memory limit" in out
        queued = job(labels={"kueue.x-k8s.io/queue-name": "lq"})
        assert "2 GPUs over quota" in self.judge(ask, queued, items=items, words="free ns=a").out

    def test_a_real_pod_tolerates_only_what_it_lists(self, ask):
        items = [node("n", labels=H100, taints=[GPU])]
        assert "needs a toleration" in misses(self.judge(ask, pod("a/p"), items=items))["n"]
        assert fits(self.judge(ask, pod("a/p", tolerations=[{"operator": "Exists"}]), items=items)) == ["n"]

    @pytest.mark.parametrize(
        ("documents", "cause"),
        [
            ([item("Service", "s")], "holds no Pod"),
            ([pod("a/p", None, 0)], "no GPUs"),
            ([pod("a/p"), pod("b/q")], "several namespaces"),
        ],
    )
    def test_refusals(self, ask, documents, cause):
        run = self.judge(ask, *documents)
        assert run.status == 2 and cause in run.err


def test_hidden_names_appear_nowhere(ask):
    items = [node("n"), pod("a/secret-run", "n"), pod("a/secret-wait", None, 8, status={"nominatedNodeName": "n"})]
    for words in ("busy", "busy -o json", "node n", "queue", "idle -o json", "free", "why secret-wait"):
        run = ask(items, words, config="hide_names = true")
        assert run.status == 0 and "secret" not in run.out and "a/job-" in run.out.replace('"job-', "a/job-")


def test_cluster_text_cannot_reach_the_terminal_as_an_escape(ask):
    items = [node("n", ready="False", message="\x1b]0;x\x07[bold]\u202e"), pod("a/p", "n", user="\x1b[2J\nroot")]
    for words in ("node n", "health", "busy", "top user"):
        assert not set(ask(items, words).out) & {"\x1b", "\x07", "\u202e"}


@pytest.mark.slow
def test_width_is_obeyed(gpus):
    for words in ("busy", "health", "queue", "free 4"):
        assert max(map(len, gpus(f"{words} --demo --width 60").out.splitlines())) <= 60


@pytest.mark.slow
def test_the_demo_answers_across_both_schedulers(gpus):
    assert {fit["cluster"] for fit in gpus("--demo free 4 -o json").json["fits"]} == {"prod", "hpc"}
    assert gpus("--demo free cluster=hcp").err.startswith("gpus: I know no cluster called hcp. Did you mean hpc?\n")


@pytest.mark.slow
def test_watch_keeps_answering():
    argv = [GPUS, "--demo", "--watch", "--interval", "100ms", "-o", "json", "free", "4"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as process:
        answers = [json.loads(process.stdout.readline()) for _ in range(3)]
        process.terminate()
    assert all(answer["fits"] for answer in answers)


def test_a_question_imports_only_what_it_needs(tmp_path):
    (tmp_path / "slurm.json").write_text('{"nodes": [{"name": "g", "state": "idle", "gres": "gpu:1"}]}')
    code = "import sys; from handlers.cli import main; main(['--file', 'slurm.json']); print(*sys.modules)"
    modules = set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split())
    assert "bot.questions.dispatcher" in modules
    assert not modules & {"slack_bolt", "matplotlib", "kubernetes", "aiohttp", "rich", "yaml"}


def test_asking_a_server_imports_no_event_loop():
    code = "import sys; from handlers.cli import main; main(['--server', 'http://127.0.0.1:1']); print(*sys.modules)"
    modules = set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split())
    assert "handlers.cli.remote" in modules and "asyncio" not in modules


def test_what_may_be_held_by_something_unreadable_is_not_offered(ask):
    assert fits(ask([node("a"), node("b"), pod("t/bad", "a", 8, cpu="lots")], "free -o json")) == ["b"]
    claimer = pod("t/p", "n", 0, resourceClaims=[{"name": "g", "resourceClaimName": "unsaved"}])
    run = ask([node("n", {}, {}), resource_slice("n", [device("gpu-0")]), claimer], "free -o json")
    assert fits(run) == [] and "no resourceclaims were saved" in run.json["sources"][0]["warnings"][0]


@pytest.mark.slow
def test_names_are_matched_in_any_case_and_pick_their_cluster(gpus):
    assert "over quota" in gpus("--demo free 4 ns=NLP").out
    assert {fit["cluster"] for fit in gpus("--demo free 1 account=Climate -o json").json["fits"]} == {"hpc"}
    assert gpus("--demo me user=OTTER -o json").json["holders"]
    assert "over quota" in gpus("--demo free 4 user=heron").out
    assert gpus("--demo free qos=nope").status == gpus("--demo quota vison").status == 2
    assert len(gpus("--demo nodes gpu[01-02] -o json").json["nodes"]) == 2
    assert len(gpus("--demo busy gpu[01-02,05] -o plain").out.splitlines()) == 3


def test_a_no_keeps_prose_out_of_a_snippet_s_pipe_and_counts_nodes(ask):
    assert ask(CLUSTER, "snippet 16 -o plain")[:2] == (0, "")
    assert "Only 1 node has 8 free" in ask([node("n"), node("m"), pod("a/p", "m")], "free 8 nodes=2").out


def test_a_fit_says_what_it_did_and_did_not_find(ask):
    items = [node("n", conditions=[{"type": "GpuMemWatch", "status": "True"}]), quota("a", {"pods": 9})]
    out = ask(items, "free ns=b -v").out
    assert "n has a GPU fault" in out and "I see no quota for b" in out


def test_why_says_never_only_when_it_is_sure(ask):
    hami = node("n", 10, annotations={"hami.io/node-nvidia-register": "[{}]"})
    assert "never" not in ask([hami, pod("a/w")], "why w").out
    assert "never" in ask([node("n", cordoned=True, taints=[GPU]), pod("a/w")], "why w").out
    assert "is free now" in ask([node("n"), pod("a/w", None, 8, status={"nominatedNodeName": "n"})], "why w").out
