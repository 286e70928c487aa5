"""The engine's loops let a slow question be found out."""

import pytest

from bot.model.allowance import Allowance, stop_if_spent, unstoppable
from bot.model.pace import NotQuick, if_quick


def test_only_a_questions_own_work_is_given_up():
    with Allowance().spending():
        with unstoppable():
            if_quick(0, stop_if_spent)
        with pytest.raises(NotQuick):
            if_quick(0, stop_if_spent)
        stop_if_spent()
