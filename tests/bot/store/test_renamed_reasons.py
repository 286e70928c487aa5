"""A reason that was stored under an old code reads as it did."""

import msgspec
import pytest

from bot.model import Trouble, Unjudged, WaitReason
from bot.store.migrations.renamed_reasons import TROUBLES, UNJUDGED, WAITS
from bot.wording.reasons import in_full
from bot.wording.statuses import trouble_text

RENAMES = {Trouble: TROUBLES, Unjudged: UNJUDGED, WaitReason: WAITS}


def said(struct, **stored):
    reason = msgspec.convert(stored | RENAMES[struct][stored["code"]], struct)
    return trouble_text(reason) if struct is Trouble else in_full(reason)


@pytest.mark.parametrize("struct", RENAMES)
def test_every_old_code_opens_and_has_a_sentence(struct):
    assert all(said(struct, code=code, name="x") for code in RENAMES[struct])


@pytest.mark.parametrize(
    ("struct", "stored", "sentence"),
    [
        (Trouble, {"code": "kubelet_silent"}, "it stopped responding"),
        (Trouble, {"code": "reservation", "detail": "talk", "names": ["otter"]}, "kept for reservation talk (otter)"),
        (Trouble, {"code": "machine_config_failed", "detail": "x"}, "a failed OpenShift machine config update (x)"),
        (Unjudged, {"code": "kueue"}, "I can't check the rules of its Kueue queue"),
        (Unjudged, {"code": "unreadable_cluster", "name": "hpc"}, "I can't read hpc"),
        (Unjudged, {"code": "no_such_priority", "name": "urgent"}, "I can't check urgent"),
        (WaitReason, {"code": "kueue_misconfigured"}, "its Kueue queue is missing or misconfigured"),
        (WaitReason, {"code": "gang_no_queue"}, "its queue doesn't exist"),
        (WaitReason, {"code": "scheduling_gate", "name": "g"}, "paused until its schedulingGate g is removed"),
    ],
)
def test_its_figures_are_kept(struct, stored, sentence):
    assert said(struct, **stored) == sentence
