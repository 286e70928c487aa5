"""A job's busy GPUs are counted one by one, and reserved GPUs are not called out of service."""

import pytest

from bot.model import Device
from bot.model.units import DAY, HOUR
from bot.store import history
from tests.support.bots import MONDAY, Upstream
from tests.support.objects import node, pod

RESERVED = node("kept", taints=["team=bio"])


@pytest.mark.parametrize(
    ("levels", "activity", "busy", "said"),
    [
        ([88, *[0] * 7], "partly busy", 1, "1 of 8 GPUs is busy.\n"),
        ([20, *[0] * 7], "partly busy", 1, "1 of 8 GPUs is busy.\n"),
        ([90, 90], "partly busy", 2, "2 of 8 GPUs are busy. I have no readings of 6."),
        ([90] * 8, "busy", 8, "train, busy"),
        ([0] * 8, "idle", 0, "train, idle"),
        ([], "unknown", None, "train\n"),
    ],
)
async def test_a_job_s_busy_gpus(timeline, levels, activity, busy, said):
    cluster = Upstream([node("wrk-1"), pod("a/train", "wrk-1", 8)])
    cluster.devices = [
        Device(("wrk-1",), f"GPU-{n}", workloads=(("a", "train"),), utilization=level) for n, level in enumerate(levels)
    ]
    bot, _ = await timeline(upstream=cluster)
    (member,) = (await bot.reply("job train")).json()["members"]
    assert (member["activity"], member["gpus_busy"]) == (activity, busy) and said in await bot.ask("job train")


@pytest.mark.slow
async def test_reserved_hours_stand_apart_and_add_up_with_older_history(timeline):
    bot, _ = await timeline([RESERVED, node("closed", 4, cordoned=True), pod("bio/own", "kept", 2)])
    await bot.store.save(history.add("prod", MONDAY - DAY, MONDAY - DAY + HOUR, {("out", "H100 80GB", ""): 10}))
    await bot.run(HOUR, every=15)
    reply = await bot.reply("report 7d")
    (row,) = reply.json()["models"]
    assert [row[key] for key in ("used", "reserved", "out")] == pytest.approx([2, 6, 14], abs=0.1)
    assert "27% reserved" in await bot.ask("report 7d")

    header, by_model, by_team = reply.result.spreadsheet()
    assert (
        ",".join(header)
        == "start,end,by,name,used,idle,free,stranded,out,held_cost,idle_cost,currency,observed,reserved"
    )
    assert by_model[-2] == by_team[-2] == reply.json()["observed"] == pytest.approx(2 / 169, abs=0.001)
    assert (round(by_model[-1]), by_team[-1]) == (6, None)


def test_the_map_tells_reserved_from_out(ask):
    items = [RESERVED, node("closed", cordoned=True), pod("bio/own", "kept", 2)]
    rows = ask(items, "map -o json").json["map"]
    assert {row["node"]: (row["reserved"], row["out"]) for row in rows} == {"kept": (6, 0), "closed": (0, 8)}
    assert "##rrrrrr" in ask(items, "map --chart map.png").out
