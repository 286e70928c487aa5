"""Seeded jobs in a real Prometheus: every stall is found, and nothing else is called one."""

import random
import time

import pytest

from tests.support.objects import node, pod, stamp
from tests.support.prometheus import running_prometheus

SPINS, WORKS, RESTS = "spins", "works", "rests"


def scenarios(dice):
    """By name: whether it is a stall, its age in minutes, and what member number N did so many minutes ago."""
    hung, brief = dice.randrange(18, 60), dice.randrange(2, 12)

    def one_rests_for(minutes):
        return lambda n, ago: WORKS if ago > minutes else RESTS if n == 1 else SPINS

    return {
        "one-idle": (True, 170, one_rests_for(hung)),
        "all-spin": (True, 170, lambda n, ago: WORKS if ago > hung else SPINS),
        "healthy": (False, 170, lambda n, ago: WORKS),
        "checkpoint": (False, 170, one_rests_for(brief)),
        "checkpoints": (False, 170, lambda n, ago: one_rests_for(brief)(n, ago % 14)),
        "short-barrier": (False, 170, lambda n, ago: WORKS if ago > brief else SPINS),
        "start-up": (False, 25, lambda n, ago: None if ago > 25 else RESTS if n == 1 else SPINS),
        "long-start-up": (False, 50, lambda n, ago: WORKS if ago > 52 else RESTS if n == 1 else SPINS),
        "evaluation": (False, 170, lambda n, ago: WORKS if ago > hung or n == 0 else RESTS),
        "others-wait-for-one": (False, 170, lambda n, ago: WORKS if ago > hung or n == 0 else SPINS),
        "pipeline": (False, 170, lambda n, ago: WORKS if (ago + n) % 4 == 0 else RESTS if n == 1 else SPINS),
        "gap": (False, 170, lambda n, ago: None if n == 1 and 3 < ago < 12 else one_rests_for(hung)(n, ago)),
        "silent": (False, 170, lambda n, ago: None if n == 1 and ago < hung else WORKS if ago > hung else SPINS),
        "all-idle": (False, 170, lambda n, ago: WORKS if ago > hung else RESTS),
    }


@pytest.fixture
def jobs():
    dice = random.Random(0)
    return {f"{name}-{n}": (*case, dice.choice([3, 4])) for n in range(3) for name, case in scenarios(dice).items()}


def history(jobs, now):
    dice, lines = random.Random(1), {"GPU_UTIL": [], "POWER_USAGE": []}
    for name, (_, _, doing, members) in jobs.items():
        for n in range(members):
            labels = f'UUID="GPU-{name}-{n}",gpu="0",Hostname="{name}-{n}",namespace="a",pod="{name}-{n}"'
            for ago in range(170, -1, -1):
                if what := doing(n, ago):
                    readings = {
                        WORKS: (dice.choice([100, 100, 99, 96]), dice.randrange(450, 690)),
                        SPINS: (dice.choice([100, 100, 99]), dice.randrange(110, 150)),
                        RESTS: (0, dice.randrange(70, 120)),
                    }
                    for metric, value in zip(lines, readings[what], strict=True):
                        lines[metric].append(f"DCGM_FI_DEV_{metric}{{{labels}}} {value} {now - 60 * ago}")
    return "\n".join([*lines["GPU_UTIL"], *lines["POWER_USAGE"], "# EOF\n"])


def test_stalls_and_only_stalls(jobs, ask, tmp_path):
    now, items = int(time.time()), []
    for name, (_, age, _, members) in jobs.items():
        meta, status = {"ownerReferences": [{"kind": "Job", "name": name}]}, {"startTime": stamp(now - 60 * age)}
        for n in range(members):
            items += [node(f"{name}-{n}", 1), pod(f"a/{name}-{n}", f"{name}-{n}", meta=meta, status=status)]
    with running_prometheus(tmp_path, history(jobs, now)) as url:
        found = {}
        for name in jobs:
            members = ask(items, f"job {name} -o json", config=f'prometheus = "{url}"').json["members"]
            assert any(member["activity"] != "unknown" for member in members)
            found[name] = [member["name"] for member in members if member["activity"] == "stalled"]
    assert {name for name, stalled in found.items() if stalled} == {name for name, case in jobs.items() if case[0]}
    assert found["one-idle-0"] == ["one-idle-0-1"]
