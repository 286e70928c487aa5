import pytest

from bot.model.clock import SteadyClock


class Machine:
    def __init__(self):
        self.uptime, self.offset = 0, 1_000_000
        self.clock = SteadyClock(lambda: self.uptime + self.offset, lambda: self.uptime)


@pytest.mark.parametrize("step", [-120, 120, -86400])
def test_setting_the_wall_clock_changes_no_age(step):
    machine = Machine()
    before = machine.clock()
    machine.offset += step
    machine.uptime += 20
    assert machine.clock() - before == pytest.approx(20, abs=1)


def test_it_comes_round_to_the_wall_clock_and_follows_a_sleep_at_once():
    machine = Machine()
    machine.offset -= 120
    machine.uptime += 3600
    assert machine.clock() == machine.uptime + machine.offset
    machine.offset += 8 * 3600
    assert machine.clock() == machine.uptime + machine.offset
