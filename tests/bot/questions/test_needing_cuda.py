"""cuda= keeps a request to the nodes whose driver supports that version."""

import json

import pytest
import yaml

from bot.model import clock
from bot.model.cuda import MEASURED_DRIVER, supports
from bot.questions.parsing.grammar import parse
from bot.questions.parsing.job_command import typed_request
from tests.support import slurm_records
from tests.support.objects import A100, H100, node, pod, stamp

RUNTIME, DRIVER = "nvidia.com/cuda.runtime-version", "nvidia.com/cuda.driver-version"


def with_cuda(name, version, model=H100):
    major, minor = version.split(".")
    return node(name, labels={**model, f"{RUNTIME}.major": major, f"{RUNTIME}.minor": minor})


NODES = [with_cuda("a", "11.8"), with_cuda("b", "12.4"), with_cuda("c", "12.10")]


def answer(ask, items, words, *options):
    return json.loads(ask(items, words, *options, "-o", "json").out)


@pytest.mark.parametrize(
    ("labels", "newest", "too_new"),
    [
        ({f"{RUNTIME}.full": "12.4"}, "12.4", "12.5"),
        ({"nvidia.com/cuda.runtime.major": "12", "nvidia.com/cuda.runtime.minor": "9"}, "12.9", "12.10"),
        ({f"{DRIVER}.full": "535.104.05"}, "12.2", "12.3"),
        ({"nvidia.com/cuda.driver.major": "470"}, "11.4", "11.5"),
        ({MEASURED_DRIVER: "580.65.06"}, "13.0", "13.1"),
        ({MEASURED_DRIVER: "550.54.14", f"{RUNTIME}.full": "12.8"}, "12.4", "12.5"),
        ({MEASURED_DRIVER: "700.1", f"{RUNTIME}.full": "15.0"}, "15.0", "15.1"),
    ],
)
def test_the_newest_version_that_a_node_supports(labels, newest, too_new):
    assert (supports(labels, newest), supports(labels, too_new)) == (True, False)


@pytest.mark.parametrize("driver", ["", "unknown", "6.8.5", "700.1"])
def test_a_driver_that_says_nothing_of_a_version(driver):
    assert supports({MEASURED_DRIVER: driver}, "15.0") is None


@pytest.mark.parametrize(("typed", "left"), [("11", "a b c"), ("12", "b c"), ("12.4.1", "b c"), ("12.9", "c")])
def test_only_new_enough_nodes_fit(ask, typed, left):
    assert sorted(row["node"] for row in answer(ask, NODES, f"free 8 cuda={typed}")["fits"]) == left.split()


def test_a_no_names_the_version_needed_and_the_newest_there_is(ask):
    found = answer(ask, NODES, "free 8 cuda=13")
    assert found["verdict"] == "never"
    assert "CUDA 13.0" in found["causes"][0]["text"] and "12.10 at most" in found["causes"][0]["text"]


def test_an_unknown_driver_is_neither_promised_nor_ruled_out(ask):
    items = [*NODES, node("d")]
    found = answer(ask, items, "free 8 cuda=13")
    assert (found["verdict"], found["fits"]) == ("unknown", [])
    assert answer(ask, [*items, pod("x/p", "d", 8)], "free 8 cuda=13")["verdict"] in ("waits", "unknown")
    assert [row["node"] for row in answer(ask, items, "free 8 cuda=12.9")["fits"]] == ["c"]


@pytest.mark.parametrize("resource", ["amd.com/gpu", "gpu.intel.com/i915", "habana.ai/gaudi"])
def test_other_makers_never_have_it(ask, resource):
    found = answer(ask, [node("a", {resource: 8}, {f"{RUNTIME}.full": "12.4"})], "free 1 cuda=12")
    assert found["verdict"] == "never" and "NVIDIA" in found["causes"][0]["text"]


@pytest.mark.parametrize(("model", "verdict"), [("mi250x", "never"), ("a100", "unknown")])
def test_slurm_without_telemetry(slurm, model, verdict):
    nodes = [slurm_records.node("g1") | {"gres": f"gpu:{model}:4", "gres_used": f"gpu:{model}:0"}]
    assert json.loads(slurm("free 1 cuda=12 -o json", nodes=nodes, jobs=[]).out)["verdict"] == verdict


@pytest.mark.parametrize("verb", ["free", "when"])
@pytest.mark.parametrize("cluster", ["prod", "hpc"])
@pytest.mark.slow
def test_telemetry_tells_the_driver(gpus, verb, cluster):
    assert "✅" in gpus(f"{verb} 1 cuda=12.8 cluster={cluster}", "--demo").out
    assert "12.8 at most" in gpus(f"{verb} 4 cuda=13 cluster={cluster}", "--demo").out


def likely(run):
    return json.loads(run.out)["forecasts"][0]["likely"]


@pytest.mark.slow
def test_a_forecast_goes_by_the_drivers_in_telemetry(gpus):
    request = "when 4 nodes=3 time=1h cluster=hpc -o json"
    assert likely(gpus(f"{request} cuda=12.8", "--demo"))[:13] == likely(gpus(request, "--demo"))[:13]


def test_a_forecast_counts_on_no_unknown_driver(ask):
    started = {"startTime": stamp(clock.now())}
    hours = {"a": 1, "b": 9, "c": 5}
    items = [with_cuda("a", "11.8"), with_cuda("b", "12.4"), node("c")]
    items += [pod(f"x/{it}", it, 8, status=started, activeDeadlineSeconds=hours[it] * 3600) for it in hours]
    assert likely(ask(items, "when 8 cuda=12 -o json")) == likely(ask(items, "when 8 exclude=a,c -o json"))
    assert likely(ask(items, "when 8 exclude=a,c -o json")) > likely(ask(items, "when 8 exclude=a -o json"))


@pytest.mark.parametrize("typed", ["550", "latest", "12.x", "0", "-12", "12,4", "12.4.1.1"])
def test_a_bad_version_is_refused(ask, typed):
    assert "like cuda=12.4" in ask(NODES, f"free 8 cuda={typed}").err


def test_no_remedy_lets_an_old_driver_back_in(ask):
    items = [*NODES, with_cuda("d", "11.8", A100), with_cuda("e", "13.0", A100), pod("x/p", "c", 4)]
    remedies = answer(ask, items, "free 8 h100 cuda=12.9")["remedies"]
    assert [it["command"] for it in remedies] == ["free 8 cuda=12.9", "free 4 h100 cuda=12.9"]


@pytest.mark.parametrize(("words", "left"), [("cuda=12", "b c"), ("exclude=c", "a b"), ("cuda=12 exclude=b", "c")])
def test_beside_a_file(ask, tmp_path, words, left):
    spec = {"containers": [{"name": "main", "image": "x", "resources": {"limits": {"nvidia.com/gpu": 8}}}]}
    manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec}
    (tmp_path / "job.json").write_text(json.dumps(manifest))
    assert sorted(row["node"] for row in answer(ask, NODES, f"free {words}", "-f", "job.json")["fits"]) == left.split()


def test_a_request_keeps_its_words():
    request = "free 2 h100 tasks=200 exclude=a cuda=12.4"
    assert str(typed_request(parse(request).job)) == request


@pytest.mark.parametrize(
    ("others", "kind"),
    [([], "matchExpressions"), ([node("d", labels={**H100, f"{DRIVER}.full": "580.1"})], "matchFields")],
)
def test_a_snippet_goes_by_labels_only_if_they_pick_the_right_nodes(ask, tmp_path, others, kind):
    items = [*NODES, node("unknown"), *others]
    snippet = ask(items, "snippet 8 cuda=12.5", "-o", "plain").out
    affinity = yaml.safe_load(snippet)["spec"]["affinity"]["nodeAffinity"]
    assert list(affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"][0]) == [kind]
    (tmp_path / "job.yaml").write_text(snippet)
    fits = answer(ask, items, "free", "-f", "job.yaml")["fits"]
    assert sorted(row["node"] for row in fits) == ["c", *(it["metadata"]["name"] for it in others)]


def test_a_remedy_keeps_the_number_of_tasks(ask):
    remedies = answer(ask, [node("a"), pod("x/p", "a", 4)], "free 8 tasks=20")["remedies"]
    assert [it["command"] for it in remedies] == ["free 4 tasks=20"]
