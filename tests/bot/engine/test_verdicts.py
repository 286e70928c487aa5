"""Verdicts, causes, remedies and placements, through the command line."""

import time

import pytest
import yaml

from tests.support import slurm_records as slurm_
from tests.support.objects import A100, GPU, container, controller, node, pod, quota, workload
from tests.support.slurm_records import pending, reservation, wrapped

SLICE = "nvidia.com/mig-1g.10gb"
TWO_NODES = [node("a"), node("b")]


def codes(document):
    return [cause["code"] for cause in document["causes"]]


@pytest.fixture
def manifest(ask):
    def run(document, items, *options):
        with open("job.yaml", "w") as file:
            yaml.safe_dump(document, file)
        return ask(items, "free -f job.yaml", *options)

    return run


def batch_job(parallelism, gpus, **spec):
    template = {"spec": {"containers": [container(gpus, 1, 1)], **spec}}
    return controller("Job", "j", parallelism=parallelism, template=template)


def test_a_yes_has_a_place_for_every_member(ask, manifest):
    typed = ask(TWO_NODES, "free 8 nodes=2 -o json").json
    assert (typed["verdict"], typed["gpus"], typed["causes"], typed["remedies"]) == ("fits", 16, [], [])
    assert typed["placement"] == [
        {"cluster": "kubernetes", "node": name, "role": "main", "members": 1} for name in "ab"
    ]
    sharing = manifest(batch_job(3, 4), TWO_NODES, "-o", "json").json
    assert [(place["node"], place["members"]) for place in sharing["placement"]] == [("a", 2), ("b", 1)]


def test_a_job_that_starts_only_in_part_is_no_yes(manifest):
    partly = manifest(batch_job(4, 4), [*TWO_NODES, pod("t/p", "a", 1)], "-o", "json").json
    assert (partly["verdict"], partly["room"], partly["copies"], partly["placement"]) == ("waits", 3, 4, [])
    assert (partly["fits"], [miss["node"] for miss in partly["near_misses"]]) == ([], ["b", "a"])
    assert manifest(batch_job(5, 4), TWO_NODES, "-o", "json").json["verdict"] == "never"


@pytest.mark.parametrize("pod_sets", [[(4, 8)], [(1, 8), (3, 8)], [(2, 8), (1, 4)]], ids=str)
def test_a_kueue_workload_larger_than_the_cluster_can_never_start(ask, pod_sets):
    items = [*TWO_NODES, workload("t/big", pod_sets)]
    document = ask(items, "why big -o json").json
    assert (document["verdict"], document["placement"]) == ("never", [])
    assert document["gpus"] == sum(count * gpus for count, gpus in pod_sets)
    assert "free now" not in ask(items, "why big").out


def test_a_workload_that_kueue_holds_waits_however_much_room_there_is(ask):
    document = ask([*TWO_NODES, workload("t/w", [(1, 8), (1, 4)])], "why w -o json").json
    assert (document["verdict"], codes(document)) == ("waits", ["at_limit"])


def test_every_cause_that_binds_is_named_the_hardest_first(ask):
    items = [*TWO_NODES, quota("t", {f"requests.{GPU}": 100}, {f"requests.{GPU}": 95})]
    document = ask(items, "free 3 nodes=8 ns=t -o json").json
    assert (document["verdict"], codes(document)) == ("never", ["too_few_members", "over_quota"])
    assert {key: document["causes"][1][key] for key in ("limit", "used", "asked")} == {
        "limit": 100,
        "used": 95,
        "asked": 24,
    }
    full = [*items, pod("t/p", "a", 8), pod("t/q", "b", 8)]
    assert codes(ask(full, "free 8 ns=t -o json").json) == ["too_few_free", "over_quota"]


@pytest.mark.parametrize(
    ("words", "changes", "verdict"),
    [
        ("9", {}, "never"),
        ("cpu=65", {}, "never"),
        ("mem=513G", {}, "never"),
        ("a100", {}, "never"),
        ("1", {"cordoned": True}, "waits"),
        ("1", {"ready": "False"}, "waits"),
        ("8", {"healthy": 7}, "waits"),
        ("1", {"cordoned": True, "taints": ["team=x"]}, "never"),
    ],
)
def test_never_is_what_no_ending_job_and_no_repair_would_change(ask, words, changes, verdict):
    items = [node("n", **changes), node("amd", {SLICE: 1}, {})]
    assert ask(items, f"free {words} -o json").json["verdict"] == verdict


REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@pytest.mark.parametrize(
    ("spec", "verdict"),
    [
        (
            {"volumes": [{"name": "v", "emptyDir": {}}, {"name": "c", "configMap": {}}, {"name": "s", "secret": {}}]},
            "fits",
        ),
        ({"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{}]}}}, "fits"),
        ({"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}]}, "fits"),
        ({"runtimeClassName": "nvidia"}, "fits"),
        ({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}, "unknown"),
        ({"schedulerName": "volcano"}, "unknown"),
    ],
)
def test_a_tick_with_a_footnote_is_not_a_yes(manifest, spec, verdict):
    document = manifest(batch_job(2, 8, **spec), TWO_NODES, "-o", "json").json
    assert (document["verdict"], bool(document["placement"])) == (verdict, verdict == "fits")
    assert (len(document["fits"]), len(document["near_misses"])) == ((2, 0) if verdict == "fits" else (0, 2))
    headline = manifest(batch_job(2, 8, **spec), TWO_NODES).out.splitlines()[0]
    assert headline.startswith("✅") if verdict == "fits" else "can't be sure. I can't check" in headline


BY_NAME = {"matchExpressions": [{"key": "job-name", "operator": "Exists"}]}


@pytest.mark.parametrize(
    ("term", "said"),
    [
        ({"labelSelector": BY_NAME, "matchLabelKeys": ["job-name"]}, "matchLabelKeys[job-name] is used twice"),
        ({"labelSelector": {}, "matchLabelKeys": ["a"], "mismatchLabelKeys": ["a"]}, "matchLabelKeys[a] is used twice"),
        ({"matchLabelKeys": ["job-name"]}, "labelSelector is missing"),
        ({"labelSelector": BY_NAME, "mismatchLabelKeys": ["job-name"]}, ""),
        ({"labelSelector": {"matchLabels": {"absent": "x"}}, "matchLabelKeys": ["absent"]}, ""),
    ],
)
def test_label_keys_that_the_api_server_refuses(manifest, term, said):
    apart = {"podAntiAffinity": {REQUIRED: [{"topologyKey": "kubernetes.io/hostname", **term}]}}
    document = manifest(batch_job(2, 8, affinity=apart), TWO_NODES, "-o", "json").json
    assert document["verdict"] == ("never" if said else "fits")
    assert all(said in cause["text"] for cause in document["causes"])


def test_what_could_only_make_it_harder_leaves_a_no_a_no(manifest):
    claim = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
    assert manifest(batch_job(1, 9, volumes=claim), TWO_NODES, "-o", "json").json["verdict"] == "never"


def test_a_runtime_class_may_bring_the_missing_toleration(manifest):
    tainted = [node("n", taints=[GPU])]
    assert manifest(batch_job(1, 1), tainted, "-o", "json").json["verdict"] == "never"
    document = manifest(batch_job(1, 1, runtimeClassName="kata"), tainted, "-o", "json").json
    assert (document["verdict"], document["fits"]) == ("unknown", [])


def test_80gb_is_not_promised_where_the_memory_is_unknown(ask):
    document = ask([node("bare", labels={})], "free 80gb -o json").json
    assert (document["verdict"], document["fits"], codes(document)) == ("unknown", [], ["gpu_memory"])


def test_a_pod_s_second_gpu_resource_counts(manifest):
    wants_both = pod("t/p", None, {GPU: 1, SLICE: 2})
    items = [node("n", {GPU: 4, SLICE: 2})]
    assert manifest(wants_both, items, "-o", "json").json["verdict"] == "fits"
    for obstacle in (pod("t/q", "n", {SLICE: 1}), quota("t", {f"requests.{SLICE}": 2}, {f"requests.{SLICE}": 1})):
        document = manifest(wants_both, [*items, obstacle], "-o", "json").json
        assert (document["verdict"], document["fits"]) == ("waits", [])


def test_a_job_may_not_run_into_a_reservation(slurm):
    now = int(time.time())
    reply = {"nodes": [slurm_.node("g")], "reservations": [reservation("m", "g", now + 7230, now + 9000, "MAINT")]}
    assert slurm("free time=2h -o json", **reply).json["verdict"] == "fits"
    document = slurm("free time=121m -o json", **reply).json
    assert (document["verdict"], document["fits"], codes(document)) == ("waits", [], ["runs_into_reservation"])
    assert [remedy["command"] for remedy in document["remedies"]] == ["free 1 time=1h30m"]


def test_a_node_that_waiting_jobs_may_claim_is_sure_only_for_a_job_that_ends_first(slurm):
    planned = pending(1, "gres/gpu:4", node_count=wrapped(2), start_time=wrapped(int(time.time()) + 8 * 3600 + 30))
    reply = {"nodes": [slurm_.node("g"), slurm_.node("h", used=4)], "jobs": [planned]}
    document = slurm("free 3 time=12h -o json", **reply).json
    assert (document["verdict"], codes(document)) == ("unknown", ["planned"])
    assert [remedy["command"] for remedy in document["remedies"]] == ["free 3 time=7h"]
    assert slurm("free 3 time=7h55m -o json", **reply).json["verdict"] == "fits"
    too_big_for_it = reply | {"jobs": [planned | {"tres_per_node": "gres/gpu:8"}]}
    assert slurm("free 3 time=12h -o json", **too_big_for_it).json["verdict"] == "fits"


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ({"jobs": {"active": 1}}, "1"),
        ({"tres": {"total": [{"type": "cpu", "count": 24}]}}, "cpu=9"),
        ({"tres": {"total": [{"type": "mem", "count": 102400}]}}, "mem=37G"),
    ],
)
def test_running_jobs_count_against_slurm_s_limits(slurm, limit, words):
    reply = {"nodes": [slurm_.node("g"), slurm_.node("h", used=1)]}
    reply["associations"] = [{"account": "lab", "user": "otter", "max": limit}]
    running = slurm_.job(1, "h", 1, tres_alloc_str="cpu=16,mem=64G,node=1")
    assert slurm(f"free {words} user=otter -o json", **reply).json["verdict"] == "fits"
    document = slurm(f"free {words} user=otter -o json", **reply, jobs=[running]).json
    assert (document["verdict"], codes(document)) == ("waits", ["over_quota"])


@pytest.mark.parametrize(
    ("partition", "sizes"),
    [({"minimums": {"nodes": 2}}, []), ({"maximums": {"cpus_per_node": wrapped(2)}}, ["1", "2"])],
)
def test_the_overview_obeys_a_partition_s_limits(slurm, partition, sizes):
    reply = {
        "nodes": [slurm_.node("a"), slurm_.node("b")],
        "partitions": [{"name": "main", "state": "UP", **partition}],
    }
    assert [size for size, fits in slurm("-o json", **reply).json["fits_now"].items() if fits] == sizes


def test_at_the_latest_waits_for_nodes_of_one_model(slurm):
    now = int(time.time())
    nodes = [slurm_.node("a1", used=4), slurm_.node("a2", used=4)]
    nodes.append(slurm_.node("h", gres="gpu:h100:4", gres_used="gpu:h100:4(IDX:0-3)"))
    ends = {"a1": 30, "h": 40, "a2": 50}
    jobs = [slurm_.job(hours, name, 4, end_time=wrapped(now + hours * 3600)) for name, hours in ends.items()]
    when = time.strftime("%a %d %b %H:%M", time.localtime(now + 50 * 3600))
    assert f"on a1 and a2 by {when} at the latest" in slurm("free 4 nodes=2 -v", nodes=nodes, jobs=jobs).out


def test_a_real_slurm_job_may_mix_models_and_typed_words_may_not(slurm):
    nodes = [slurm_.node("a"), slurm_.node("h", gres="gpu:h100:4", gres_used="")]
    assert slurm("free 4 nodes=2 -o json", nodes=nodes).json["verdict"] == "never"
    jobs = [pending(1, "gres/gpu:4", node_count=wrapped(2))]
    assert slurm("why 1 -o json", nodes=nodes, jobs=jobs).json["verdict"] == "fits"


@pytest.mark.parametrize(
    ("reason", "verdict"), [("JobHeldUser", "waits"), ("Priority", "waits"), ("DependencyNeverSatisfied", "never")]
)
def test_a_held_job_does_not_fit_on_free_hardware(slurm, reason, verdict):
    jobs = [pending(1, "gres/gpu:2", state_reason=reason)]
    document = slurm("why 1 -o json", nodes=[slurm_.node("g")], jobs=jobs).json
    assert (document["verdict"], document["remedies"], document["placement"]) == (verdict, [], [])


def test_a_remedy_for_a_real_pod_is_typed_where_the_grammar_can_say_it(ask):
    model = {f"{GPU}.product": A100[f"{GPU}.product"]}
    items = [node("a", 4, A100), pod("t/p", "a"), node("z", labels={"zone": "b"}), pod("t/q", "z", 6)]
    items += [pod("t/by-model", None, 4, nodeSelector=model), pod("t/by-zone", None, 3, nodeSelector={"zone": "b"})]
    assert [it["command"] for it in ask(items, "why by-model -o json").json["remedies"]] == ["free 3 a100 cpu=1 mem=1G"]
    by_zone = ask(items, "why by-zone -o json").json["remedies"]
    assert [remedy["command"] for remedy in by_zone] == ["free 3 cpu=1 mem=1G", None]


MIXED = {"gres": "gpu:a100:2,gpu:v100:2", "gres_used": ""}


@pytest.mark.parametrize("small", ["a", "z"])
def test_a_claim_holds_on_every_node_that_is_large_enough(slurm, small):
    nodes = [slurm_.node(small, gres="gpu:a100:1"), slurm_.node("m"), slurm_.node("mixed", **MIXED)]
    reply = {"nodes": nodes, "jobs": [pending(1, "gres/gpu:4")]}
    assert slurm("free 2 -o json", **reply).json["verdict"] == "unknown"
    assert [place["node"] for place in slurm("free 1 -o json", **reply).json["placement"]] == [small]


@pytest.mark.parametrize(
    ("asks", "used", "verdict"),
    [
        ({"tres_per_job": "gres/gpu:4"}, 4, "waits"),
        ({"tres_per_job": "gres/gpu:8"}, 0, "fits"),
        ({"tres_per_task": "gres/gpu:1", "tasks": wrapped(8)}, 0, "fits"),
        ({"tres_per_job": "gres/gpu:8", "max_nodes": wrapped(1)}, 0, "never"),
        ({"tres_per_job": "gres/gpu:9"}, 0, "never"),
    ],
)
def test_a_total_of_gpus_may_be_spread_over_more_nodes(slurm, asks, used, verdict):
    reply = {"nodes": [slurm_.node("a", used), slurm_.node("b", used)], "jobs": [pending(1, None, **asks)]}
    reply["partitions"] = [{"name": "main", "state": "UP", "maximums": {"nodes": wrapped(2)}}]
    assert slurm("why 1 -o json", **reply).json["verdict"] == verdict


def test_a_quota_on_one_model_leaves_the_node_s_other_model(slurm):
    none = {"tres": {"total": [{"type": "gres", "name": "gpu:a100", "count": 0}]}}
    reply = {"nodes": [slurm_.node("g", **MIXED)], "associations": [{"account": "lab", "user": "otter", "max": none}]}
    assert [fit["model"] for fit in slurm("free user=otter -o json", **reply).json["fits"]] == ["v100"]


@pytest.mark.parametrize("reason", ["InvalidAccount", "BadConstraints", "Licenses"])
def test_no_remedy_is_offered_for_what_no_change_of_shape_would_lift(slurm, reason):
    run = slurm("why 1", nodes=[slurm_.node("g", used=2)], jobs=[pending(1, "gres/gpu:4", state_reason=reason)])
    assert "hasn't started" in run.out and "fit" not in run.out


def test_a_job_with_a_reservation_may_use_a_partition_that_needs_one(slurm):
    reply = {
        "nodes": [slurm_.node("g")],
        "partitions": [{"name": "main", "state": "UP", "flags": ["reservation_required"]}],
    }
    assert slurm("free -o json", **reply).json["verdict"] == "never"
    jobs = [pending(1, "gres/gpu:1", resv_name="course")]
    assert slurm("why 1 -o json", **reply, jobs=jobs).json["verdict"] == "unknown"


def test_fewer_nodes_are_offered_above_a_partition_s_minimum(slurm):
    reply = {
        "nodes": [slurm_.node(name) for name in "abc"],
        "partitions": [{"name": "main", "state": "UP", "minimums": {"nodes": 3}}],
    }
    assert [it["command"] for it in slurm("free 4 nodes=6 -o json", **reply).json["remedies"]] == ["free 4 nodes=3"]


def test_a_job_of_several_nodes_meets_the_taints_of_them_all(ask):
    items = [node("a", taints=["team=a"]), node("b", taints=["team=b"])]
    assert [cause["taint"]["value"] for cause in ask(items, "free 8 nodes=2 -o json").json["causes"]] == ["a", "b"]
    spec = yaml.safe_load(ask(items, "snippet 8 nodes=2 tolerate=team -o plain").out)["spec"]["template"]["spec"]
    assert [toleration["value"] for toleration in spec["tolerations"]] == ["a", "b"]


@pytest.mark.slow
def test_room_for_a_manifest_s_pods_counts_on_any_cluster(gpus):
    with open("job.yaml", "w") as file:
        yaml.safe_dump(batch_job(2, 8, tolerations=[{"key": GPU, "operator": "Exists"}]), file)
    document = gpus("--demo free -f job.yaml -o json").json
    assert (document["verdict"], document["room"], document["copies"]) == ("waits", 1, 2)
