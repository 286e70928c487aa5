"""The engine's loops let a slow question be found out, and long work pauses for a quick one."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from bot.model import pace
from bot.model.allowance import Allowance, stop_if_spent, unstoppable
from bot.model.pace import NotQuick, if_quick


def test_only_a_questions_own_work_is_given_up():
    with Allowance().spending():
        with unstoppable():
            if_quick(0, stop_if_spent)
        with pytest.raises(NotQuick):
            if_quick(0, stop_if_spent)
        stop_if_spent()


def test_long_work_pauses_only_while_a_quick_question_is_answered(monkeypatch):
    pauses = []
    monkeypatch.setattr(pace.time, "sleep", pauses.append)

    def in_the_background(work):
        with ThreadPoolExecutor(1) as thread:
            thread.submit(work).result()

    def for_everyone():
        with unstoppable():
            stop_if_spent()

    in_the_background(stop_if_spent)
    if_quick(1, stop_if_spent)
    if_quick(1, lambda: in_the_background(for_everyone))
    assert not pauses
    if_quick(1, lambda: in_the_background(stop_if_spent))
    assert len(pauses) == 1
