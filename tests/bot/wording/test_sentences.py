"""Every code has its sentence, and the quota table its right cells."""

import re
from typing import get_args, get_type_hints

import pytest

from bot.model import Requirement, Taint, Trouble, Unjudged, WaitReason, statuses
from bot.model.reasons import Blocker, Obstacle
from bot.questions.search import Cause
from bot.wording.reasons import in_brief, in_full, on_node
from bot.wording.statuses import trouble_text
from tests.support.objects import GPU, node, quota

SAMPLES = {int: 2, float: 90.0, str: "x", bool: True, Taint: Taint("k"), Requirement: Requirement("k")}
SAMPLES[Blocker] = Blocker("n", ("a/p",), 1, "ready")
SAMPLES[Trouble] = Trouble("cordoned")


def sample_of(annotation):
    if annotation in SAMPLES:
        return SAMPLES[annotation]
    first = get_args(annotation)[0]
    if isinstance(first, str):
        return first
    return (sample_of(first),) if Ellipsis in get_args(annotation) else sample_of(first)


REASONS = [
    *(kind(*map(sample_of, get_type_hints(kind).values())) for kind in Obstacle.__subclasses__()),
    *(Unjudged(code, "x") for code in get_args(statuses.UnjudgedCode)),
    *(WaitReason(code, "x", limit=statuses.Limit("qos", "gpu")) for code in get_args(statuses.WaitCode)),
]


def test_every_reason_has_its_sentences_and_its_json():
    for reason in REASONS:
        assert on_node(reason) and in_brief(reason)
        row = Cause(None, reason).json()
        assert re.fullmatch("[a-z_]+", row["code"]) and row["text"] == in_full(reason)


@pytest.mark.parametrize("code", get_args(statuses.TroubleCode))
def test_every_trouble_has_its_words_and_upstream_s_braces_stay_text(code):
    assert trouble_text(Trouble(code, "{names} {0}"))
    assert trouble_text(Trouble("quoted", "{names} {0}")) == "{names} {0}"


def test_the_quota_table_cell_by_cell(ask):
    hard = {f"requests.{GPU}": 10, "requests.memory": "8Gi", "requests.cpu": 16, "pods": 5}
    used = {f"requests.{GPU}": 3, "requests.memory": "512Mi", "requests.cpu": "1500m", "pods": 1}
    out = ask([node("n"), quota("nlp", hard, used)], "quota nlp").out
    rows = [re.split(r"\s{2,}", line) for line in out.splitlines() if line.startswith("nlp  ")]
    assert sorted(rows, key=lambda row: row[2]) == [
        ["nlp", "█░░░░", "0.5/8 GiB", "7.5", "nlp/gpus"],
        ["nlp", "█░░░░", "1.5/16 CPUs", "14", "nlp/gpus"],
        ["nlp", "█░░░░", "1/5 pods", "4", "nlp/gpus"],
        ["nlp", "██░░░", "3/10 GPUs", "7", "nlp/gpus"],
    ]
