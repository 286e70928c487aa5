"""The engine's loops let a slow question be found out, and long work pauses for a quick one."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from bot.model import Snapshot, pace
from bot.model.allowance import Allowance, checkpoint, unstoppable
from bot.model.pace import NotQuick, if_quick
from bot.model.per_snapshot import once_per_snapshot
from bot.sources.slurm.profile import PROFILE


def test_only_a_questions_own_work_is_given_up():
    with Allowance().spending():
        with unstoppable():
            if_quick(0, checkpoint)
        with pytest.raises(NotQuick):
            if_quick(0, checkpoint)
        checkpoint()
    with pytest.raises(NotQuick):
        if_quick(0, checkpoint)


def test_what_is_worked_out_for_everyone_makes_no_question_slow(monkeypatch):
    cpu = [0]
    monkeypatch.setattr(pace.time, "thread_time", lambda: cpu[0])

    def take_a_second(_=None):
        cpu[0] += 1

    def question(work):
        checkpoint()
        work()
        checkpoint()

    for_everyone = once_per_snapshot(take_a_second)
    if_quick(0.5, lambda: question(lambda: for_everyone(Snapshot(PROFILE, 0))))
    with pytest.raises(NotQuick):
        if_quick(0.5, lambda: question(take_a_second))


def test_long_work_pauses_only_while_a_quick_question_is_answered(monkeypatch):
    pauses = []
    monkeypatch.setattr(pace.time, "sleep", pauses.append)

    def in_the_background(work):
        with ThreadPoolExecutor(1) as thread:
            thread.submit(work).result()

    def for_a_watch():
        with Allowance(math.inf).spending():
            checkpoint()

    def for_everyone():
        with unstoppable():
            checkpoint()

    in_the_background(checkpoint)
    if_quick(1, checkpoint)
    if_quick(1, lambda: in_the_background(for_everyone))
    assert not pauses
    if_quick(1, lambda: in_the_background(checkpoint))
    if_quick(1, lambda: in_the_background(for_a_watch))
    assert len(pauses) == 2
