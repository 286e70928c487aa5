"""Every code has its sentence, and the quota table its right cells."""

import ast
import re
from pathlib import Path
from typing import get_args, get_type_hints

import pytest

import bot
from bot.model import Requirement, Taint, Trouble, Unjudged, WaitReason, statuses
from bot.model.reasons import Blocker, Obstacle
from bot.questions.search import Cause
from bot.wording.reasons import in_brief, in_full, on_node
from bot.wording.statuses import CONSTRAINTS, DOUBTS, TROUBLES, WAITS, trouble_text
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


def cases_of(sentences):
    return {(case, "") if isinstance(case, str) else case for case in sentences}


CASES = {
    "Trouble": cases_of(TROUBLES),
    "Unjudged": cases_of([*CONSTRAINTS, *DOUBTS]),
    "WaitReason": cases_of(WAITS),
}
REASONS = [
    *(kind(*map(sample_of, get_type_hints(kind).values())) for kind in Obstacle.__subclasses__()),
    *(Unjudged(code, "x", about=about) for code, about in CASES["Unjudged"]),
    *(WaitReason(code, about, "x", limit=statuses.Limit("qos", "gpu")) for code, about in CASES["WaitReason"]),
]


def test_every_reason_has_its_sentences_and_its_json():
    for reason in REASONS:
        assert on_node(reason) and in_brief(reason)
        row = Cause(None, reason).json()
        assert re.fullmatch("[a-z_]+", row["code"]) and row["text"] == in_full(reason)


@pytest.mark.parametrize("struct", CASES)
def test_the_sentences_have_every_code_and_every_about_and_no_other(struct):
    fields = get_type_hints(getattr(statuses, struct))
    assert {code for code, _ in CASES[struct]} == set(get_args(fields["code"]))
    assert {about for _, about in CASES[struct]} == set(get_args(fields["about"]))


def reasons_spelt_out_in(path):
    for call in ast.walk(ast.parse(path.read_text())):
        if isinstance(call, ast.Call) and (struct := getattr(call.func, "id", "")) in CASES:
            given = dict(zip(getattr(statuses, struct).__struct_fields__, call.args, strict=False))
            given |= {keyword.arg: keyword.value for keyword in call.keywords}
            code, about = given.get("code"), given.get("about", ast.Constant(""))
            if isinstance(code, ast.Constant) and isinstance(about, ast.Constant):
                yield struct, (code.value, about.value)


def test_the_source_gives_no_code_an_about_that_has_no_sentence():
    """The types check each of the two, but not the pair."""
    given = [reason for path in Path(bot.__file__).parent.rglob("*.py") for reason in reasons_spelt_out_in(path)]
    assert {struct for struct, _ in given} == CASES.keys()
    assert [(struct, case) for struct, case in given if case not in CASES[struct]] == []


def test_every_trouble_has_its_words_and_upstream_s_braces_stay_text():
    assert all(trouble_text(Trouble(code, "{names} {0}", about=about)) for code, about in CASES["Trouble"])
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
