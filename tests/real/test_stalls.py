"""Written-out jobs in a real Prometheus: those that hang are found, and nothing else is called a stall."""

import time

from tests.support.prometheus import running_prometheus
from tests.support.stall_stories import STORIES, objects_of, readings_of, stalled_members_of


def history(now):
    utilisation, power = [], []
    for name in STORIES:
        for member, at, percent, watts in readings_of(name, now):
            labels = f'UUID="GPU-{member}",gpu="0",Hostname="{member}",namespace="a",pod="{member}"'
            utilisation.append(f"DCGM_FI_DEV_GPU_UTIL{{{labels}}} {percent} {at}")
            power.append(f"DCGM_FI_DEV_POWER_USAGE{{{labels}}} {watts} {at}")
    return "\n".join([*utilisation, *power, "# EOF\n"])


def test_stalls_and_only_stalls(ask, tmp_path):
    now = int(time.time())
    items = [it for name in STORIES for it in objects_of(name, now)]
    found = {}
    with running_prometheus(tmp_path, history(now)) as url:
        for name in STORIES:
            members = ask(items, f"job {name} -o json", config=f'prometheus = "{url}"').json["members"]
            assert any(member["activity"] != "unknown" for member in members)
            found[name] = [member["name"] for member in members if member["activity"] == "stalled"]
    assert found == {name: stalled_members_of(name) for name in STORIES}
