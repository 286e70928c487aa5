"""Accelerators that no NVIDIA label describes, and cards that are shared by memory."""

import json

import pytest
import yaml

from tests.support.objects import GPU, H100, container, node, pod

TYPE = "node.kubernetes.io/instance-type"
NEURON, CORES = "aws.amazon.com/neuron", "aws.amazon.com/neuroncore"


def only_node(ask, *items, config=None):
    (found,) = ask(list(items), "nodes -o json", config=config).json["nodes"]
    return found


def counts(found):
    return [(pool["kind"], pool["total"], pool["held"], pool["free"]) for pool in found["pools"]]


def verdict(ask, items, words):
    return ask(items, f"{words} -o json").json["verdict"]


def manifest_verdict(ask, items, manifest):
    with open("job.json", "w") as file:
        json.dump(manifest, file)
    return verdict(ask, items, "free -f job.json")


@pytest.mark.parametrize(
    ("instance", "model", "cards", "gb"),
    [
        ("Standard_NC6s_v3", "V100", 1, 16),
        ("Standard_NC64as_T4_v3", "T4", 4, 16),
        ("Standard_ND96amsr_A100_v4", "A100", 8, 80),
        ("g5.16xlarge", "A10G", 1, 24),
        ("g5.12xlarge", "A10G", 4, 24),
        ("ml.p4d.24xlarge", "A100", 8, 40),
        ("p6-b200.48xlarge", "B200", 8, 180),
        ("g2-standard-32", "L4", 1, 24),
        ("a3-highgpu-4g", "H100", 4, 80),
        ("BM.GPU.L40S.4", "L40S", 4, 48),
    ],
)
def test_an_instance_type_gives_the_model_and_the_count(ask, instance, model, cards, gb):
    labels = {TYPE: instance}
    (pool,) = only_node(ask, node("n", cards, labels))["pools"]
    assert (pool["kind"], pool["model"], pool["free"], pool["memory_mib"]) == ("whole", model, cards, gb * 1024)
    assert f"{TYPE}: {instance}" in ask([node("n", cards, labels)], f"snippet {model}").out

    (out,) = ask([node("n", {}, labels)], "health -o json").json["out"]
    assert out["gpus"] == cards and "device plugin is probably missing" in out["reason"]


def test_other_counts_than_the_instance_type_s_are_lost_cards_or_shares(ask):
    labels = {TYPE: "p5.48xlarge"}
    assert "has lost 1 of its 8" in only_node(ask, node("n", 7, labels))["faults"][0]
    assert counts(only_node(ask, node("n", 32, labels))) == [("shared", 32, 0, 32)]
    assert ask([node("n", {}, {TYPE: "m5.large"})], "health").out.startswith("There are no GPU nodes")


@pytest.mark.parametrize(
    ("labels", "largest_yes"),
    [
        ({f"{GPU}.product": "NVIDIA-GH200-480GB"}, 96),
        ({f"{GPU}.product": "NVIDIA-GH200-480GB", f"{GPU}.memory": "97871"}, 96),
        ({f"{GPU}.product": "NVIDIA-GH200-144G-HBM3e"}, 144),
        ({f"{GPU}.memory": "22528"}, 24),
        ({f"{GPU}.memory": "80896"}, 80),
        ({f"{GPU}.memory": "11264"}, 11),
        ({TYPE: "g6e.xlarge", "karpenter.k8s.aws/instance-gpu-memory": "183105"}, 48),
    ],
)
def test_a_card_s_memory(ask, labels, largest_yes):
    items = [node("n", 1, labels)]
    assert [verdict(ask, items, f"free {gb}gb") for gb in (largest_yes, largest_yes + 1)] == ["fits", "never"]


@pytest.mark.parametrize(
    ("resources", "labels", "word", "kind"),
    [
        ({"google.com/tpu": 4}, {"cloud.google.com/gke-tpu-accelerator": "tpu-v6e-slice"}, "v6e", "whole"),
        ({"google.com/tpu": 4}, {}, "tpu", "whole"),
        ({"huawei.com/Ascend910B2": 4, "huawei.com/Ascend910B2-memory": 262144}, {}, "ascend", "whole"),
        ({"nvidia.com/TU104GL_Tesla_T4": 4}, {}, "t4", "whole"),
        ({"nvidia.com/GH100_H100_SXM5_80GB": 4, "nvidia.com/GH100_H100_NVSwitch": 4}, {}, "h100", "whole"),
        ({"nvidia.com/GRID_T4-1Q": 4}, {}, "t4 shared", "shared"),
        ({"volcano.sh/gpu-number": 4, "volcano.sh/gpu-memory": 64000}, {}, "", "whole"),
        ({NEURON: 4, "aws.amazon.com/neurondevice": 4, CORES: 8}, {}, "neuron", "whole"),
    ],
)
def test_other_accelerators_count_once(ask, resources, labels, word, kind):
    items = [node("n", resources, labels), pod("a/p", "n", {next(iter(resources)): 1})]
    assert counts(only_node(ask, *items)) == [(kind, 4, 1, 3)]
    assert [verdict(ask, items, f"free {gpus} {word}") for gpus in (3, 4)] == ["fits", "waits"]
    assert ask(items, "nodes -o json").json["sources"][0]["warnings"] == []


def test_neuron_cores_and_devices_are_the_same_hardware(ask):
    items = [node("n", {NEURON: 4, "aws.amazon.com/neurondevice": 4, CORES: 8}, {})]
    items += [pod(f"a/core-{n}", "n", {CORES: 1}) for n in range(2)]
    items.append(pod("a/old-name", "n", {"aws.amazon.com/neurondevice": 1}))
    assert counts(only_node(ask, *items)) == [("whole", 4, 2, 2)]
    asking = [manifest_verdict(ask, items, pod("a/w", gpus={CORES: cores})) for cores in (4, 5, 9)]
    assert asking == ["fits", "waits", "never"]


@pytest.mark.parametrize("resource", ["cambricon.com/mlu", "furiosa.ai/rngd", "acme.example/npu", "aliyun.com/gpu-mem"])
def test_an_unknown_accelerator_is_named_with_the_line_that_counts_it(ask, resource):
    items = [node("n", {resource: 2, "rdma/hca": 1, "vpc.amazonaws.com/efa": 4}, {}), pod("a/p", "n", 0)]
    (warning,) = ask(items, "nodes -o json").json["sources"][0]["warnings"]
    line = f'resources = {{ "{resource}" = "whole" }}'
    assert line in warning
    assert counts(only_node(ask, *items, config=line)) == [("whole", 2, 0, 2)]
    ignored = ask(items, "nodes -o json", config=line.replace("whole", "ignore")).json
    assert (ignored["nodes"], ignored["sources"][0]["warnings"]) == ([], [])


HAMI = (
    "hami.io/node-nvidia-register",
    "hami.io/vgpu-devices-allocated",
    GPU,
    "nvidia.com/gpumem",
    "nvidia.com/gpucores",
)
VOLCANO = (
    "volcano.sh/node-vgpu-register",
    "volcano.sh/vgpu-ids-new",
    "volcano.sh/vgpu-number",
    "volcano.sh/vgpu-memory",
    "volcano.sh/vgpu-cores",
)
REGISTERS = [
    (HAMI, json.dumps([{"id": card, "count": 10, "devmem": 24576, "type": "A10", "health": True} for card in "ab"])),
    (HAMI, "a,10,24576,100,NVIDIA-NVIDIA A10,0,true:b,10,24576,100,NVIDIA-NVIDIA A10,0,true:"),
    (VOLCANO, "a,10,24576,NVIDIA-NVIDIA A10,true:b,10,24576,NVIDIA-NVIDIA A10,true,hami-core:"),
]


@pytest.mark.parametrize(("names", "register"), REGISTERS)
@pytest.mark.parametrize(
    ("cards", "mib", "cores", "expected"),
    [
        (2, 4576, 0, "fits"),
        (2, 4577, 0, "waits"),
        (1, 24576, 100, "fits"),
        (2, 1, 60, "waits"),
        (3, 1, 0, "never"),
        (1, 30000, 0, "never"),
    ],
)
def test_slots_are_judged_by_the_cards_behind_them(ask, names, register, cards, mib, cores, expected):
    node_key, pod_key, slots, memory, compute = names
    items = [
        node("n", {slots: 20}, {}, annotations={node_key: register}),
        pod("a/p", "n", {slots: 1}, meta={"annotations": {pod_key: "a,NVIDIA,20000,50:;"}}),
    ]
    assert only_node(ask, *items)["cards"] == 2
    assert manifest_verdict(ask, items, pod("a/w", gpus={slots: cards, memory: mib, compute: cores})) == expected
    assert [verdict(ask, items, f"free {words}") for words in ("1", "2", "2 shared 4gb", "2 shared 5gb")] == [
        "fits",
        "waits",
    ] * 2
    limits = yaml.safe_load(ask(items, "snippet shared 4gb -o plain").out)["spec"]["containers"][0]["resources"][
        "limits"
    ]
    assert limits == {slots: 1, memory: 4096}
    assert "4 of 24 GB and 24 of 24 GB" in ask(items, "node n").out


def test_volcano_slots_without_a_register_promise_nothing(ask):
    items = [node("n", {"volcano.sh/vgpu-number": 80, "volcano.sh/vgpu-memory": 655000}, {})]
    assert only_node(ask, *items)["cards"] == 8
    assert verdict(ask, items, "free shared") == "unknown"


def kai_pod(label, on=None, groups=(), **annotations):
    labels = {f"runai-gpu-group/{group}": group for group in groups}
    annotations = {key.replace("_", "-"): value for key, value in annotations.items()}
    return pod(label, on, containers=[container(0, 1, 1)], meta={"labels": labels, "annotations": annotations})


def test_kai_fractions_belong_to_who_asked_and_are_judged_by_memory(ask):
    reservations = [pod(f"kai/reserve-{it}", "n", meta={"labels": {"runai-gpu-group": it}}) for it in "ab"]
    train = kai_pod("nlp/train", "n", "ab", gpu_fraction="0.75", gpu_fraction_num_devices="2")
    items = [node("n", 2, H100), *reservations, train]
    assert [(it["name"], it["gpus"]) for it in ask(items, "top -o json").json["groups"]] == [("nlp", 2)]
    asked = [{"gpu_memory": "20000"}, {"gpu_fraction": "0.25"}, {"gpu_memory": "21000"}, {"gpu_memory": "90000"}]
    assert [manifest_verdict(ask, items, kai_pod("a/w", **it)) for it in asked] == ["fits", "fits", "waits", "never"]
    assert verdict(ask, items, "free 1") == "waits"
    assert manifest_verdict(ask, [node("n", 1, {})], kai_pod("a/w", gpu_memory="1")) == "unknown"


def test_slots_on_cards_of_two_models_promise_neither(ask):
    register = "a,10,81920,100,NVIDIA-A100,0,true:b,10,15360,100,NVIDIA-T4,0,true:"
    full = pod("a/p", "n", meta={"annotations": {HAMI[1]: "a,NVIDIA,81920,100:;"}})
    assert verdict(ask, [node("n", 20, {}, annotations={HAMI[0]: register}), full], "free shared a100") == "unknown"
