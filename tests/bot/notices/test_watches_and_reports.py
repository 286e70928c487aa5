import json

import pytest

from bot.errors import InputError
from bot.model import Device
from bot.model.units import DAY, HOUR, MINUTE
from bot.status.accounting import report_of
from tests.support import slurm_records
from tests.support.block_kit import text_of
from tests.support.bots import MONDAY, Upstream
from tests.support.objects import A100, GPU, H100, node, pod, quota

HOG = pod("nlp/hog", "wrk-1", 8)
FULL = [node("wrk-1"), HOG]


async def test_a_watch_needs_two_checks_in_a_row_and_then_ends(slack, timeline):
    bot, cluster = await timeline(FULL)
    assert "expires in 1 d" in await bot.ask("watch 8 h100")
    cluster.remove("hog")
    await bot.run(15)
    cluster.put(HOG)
    await bot.run(MINUTE)
    assert not slack.messages
    cluster.remove("hog")
    await bot.run(10 * MINUTE)
    (message,) = slack.direct("U1")
    assert "8 H100s fit now on wrk-1" in message["text"] and f"{GPU}: 8" in text_of(message)
    assert "no watches" in await bot.ask("watch")


async def test_stale_data_fires_nothing_and_expiry_is_announced(slack, timeline):
    bot, cluster = await timeline([node("wrk-1")])
    await bot.ask("watch 8 for=2h")
    cluster.error = "unreachable"
    await bot.run(3 * HOUR, every=10 * MINUTE)
    assert [message["text"] for message in slack.direct("U1")] == ["Your watch for 8 expired after 2 h."]


async def test_watching_nodes_and_jobs(slack, timeline):
    bot, cluster = await timeline([*FULL, node("wrk-2", cordoned=True), pod("a/mine", None, 8)])
    for words in ("node wrk-1", "node wrk-2", "job mine"):
        await bot.ask(f"watch {words}")
    await bot.run(45)
    assert not slack.direct("U1")
    cluster.remove("hog")
    cluster.put(node("wrk-2"), pod("a/mine", "wrk-2", 8))
    await bot.run(MINUTE)
    told = sorted(message["text"][2:].partition(".")[0] for message in slack.direct("U1"))
    assert told == ["a/mine has started, on wrk-2", "wrk-1 is empty", "wrk-2 is back"]


async def test_a_watch_on_slurm_brings_the_sbatch_line(slack, timeline):
    cluster = Upstream()
    cluster.slurm = {"nodes": [slurm_records.node("g", used=4)]}
    bot, _ = await timeline(config='[[clusters]]\nname = "hpc"\nkind = "slurm"', upstream=cluster)
    await bot.ask("watch 4 a100")
    cluster.slurm = {"nodes": [slurm_records.node("g")]}
    await bot.run(MINUTE)
    assert "--gres=gpu:a100:4" in text_of(slack.direct("U1")[0])


async def on_slurm(timeline, *jobs):
    cluster = Upstream()
    cluster.slurm = {"nodes": [slurm_records.node("g", used=4)], "jobs": [slurm_records.job(1, "g", 4), *jobs]}
    return await timeline(config='[[clusters]]\nname = "hpc"\nkind = "slurm"', upstream=cluster)


async def test_a_watch_on_a_slurm_job_keeps_its_name(slack, timeline):
    bot, cluster = await on_slurm(timeline, slurm_records.pending(42, "gres/gpu:4", name="Fold"))
    assert "when lab/Fold #42 starts" in await bot.ask("watch job fold")
    for name in ("fold", "job Fold", "lab/fold", "42", "#42", "job lab/Fold #42"):
        assert "job lab/Fold #42" in await bot.ask("watch")
        assert "no such watch" in await bot.ask("unwatch job-1")
        assert "stopped watching job lab/Fold #42" in await bot.ask(f"unwatch {name}")
        await bot.ask("watch job 42")
    bot.restart()
    cluster.slurm["jobs"] = [slurm_records.job(42, "g", 4, name="Fold")]
    await bot.run(MINUTE)
    assert "lab/Fold #42 has started, on g." in slack.direct("U1")[0]["text"]


async def test_a_slurm_job_that_can_never_start_is_not_watched(timeline):
    bot, _ = await on_slurm(timeline, slurm_records.pending(42, "gres/gpu:16"))
    with pytest.raises(InputError, match="42 can never start as it is"):
        await bot.ask("watch job 42")


async def test_watches_are_capped_and_personal(timeline):
    bot, _ = await timeline(FULL)
    for cpus in [*range(1, 11), 1]:
        await bot.ask(f"watch 8 cpu={cpus}")
    with pytest.raises(InputError, match="the limit"):
        await bot.ask("watch 8 cpu=11")
    await bot.ask("unwatch", member="U2")
    await bot.ask("unwatch 8 cpu=3")
    assert "You have 9 watches" in await bot.ask("watch")


async def test_free_applies_the_quota_of_someone_we_know(timeline):
    items = [node("n"), pod("nlp/p", "n", user="otter"), quota("nlp", {f"requests.{GPU}": 2}, {f"requests.{GPU}": 1})]
    bot, _ = await timeline(items, '[people]\notter = "U7"')
    assert "3 GPUs over quota" in await bot.ask("free 4", member="U7")
    assert "fit now" in await bot.ask("free 4", member="U1")
    assert "a job now: up to 1 ×" in await bot.ask("me", member="U7")


@pytest.mark.slow
async def test_the_report_matches_a_history_worked_out_separately(slack, timeline):
    idle = {"workloads": (("bio", "nap"),), "utilization": 0, "peak": 0, "mean": 0, "coverage": 1}
    cluster = Upstream([node("a"), node("b", cpu=3), pod("nlp/run", "a", 5), pod("bio/nap", "b", 2)])
    cluster.devices = [Device(("b",), f"GPU-{n}", **idle) for n in range(2)]
    bot, _ = await timeline(config='[digest]\nchannel = "C2"\nhour = 12', upstream=cluster)
    await bot.run(2 * HOUR - 30, every=30)  # a: 5 used, 3 free. b: 2 idle, 2 free, 4 stranded.
    cluster.put(node("a", ready="False"))
    await bot.run(HOUR + 1, every=60)  # a: 8 out. b: as before.
    cluster.error = "unreachable"
    await bot.run(HOUR, every=60)
    cluster.error = None
    bot.restart()
    cluster.put(node("a"))
    cluster.remove("run")
    await bot.run(HOUR / 2 + 1, every=60)  # a: 8 free. b: as before.

    report = report_of(bot.store.records().gpu_time, ["prod"], MONDAY, MONDAY + 5 * HOUR)
    expected = {"used": 5 * 2, "idle": 2 * 3.5, "free": 3 * 2 + 2 * 3.5 + 8 * 0.5, "stranded": 4 * 3.5, "out": 8}
    assert report.by_model == {"H100 80GB": pytest.approx(expected | {"reserved": 0})}
    assert {team: (h["used"], h["idle"]) for team, h in report.by_team.items()} == {"nlp": (10, 0), "bio": (0, 7)}
    assert report.observed == pytest.approx(3.5 / 5) and MONDAY + 3 * HOUR not in report.by_hour

    await bot.run(DAY + 12 * HOUR, every=HOUR)
    bot.restart()
    await bot.run(MINUTE)
    (digest,) = slack.parents("C2")
    assert "GPU-hours" in digest["text"] and "the rest is a gap" in text_of(digest)
    assert [(upload["thread_ts"], upload["content"][:4]) for upload in slack.uploads] == [(digest["ts"], b"\x89PNG")]


@pytest.mark.slow
def test_the_terminal_writes_the_chart_to_a_file(gpus, tmp_path):
    document = json.loads(gpus("--demo report 2d -o json --chart chart.png").out)
    assert document["models"] and (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
    assert "no history" in gpus("report --slurm").out


async def test_a_watch_for_several_nodes_names_nodes_of_one_model(slack, timeline):
    models = {"a1": A100, "h1": H100, "a2": A100, "h2": H100}
    nodes = [node(name, labels=labels, gib=900 - 100 * n) for n, (name, labels) in enumerate(models.items())]
    bot, _ = await timeline(nodes)
    await bot.ask("watch 8 nodes=2")
    await bot.run(MINUTE)
    assert "2 nodes with 8 GPUs each fit now on a1 and a2." in slack.direct("U1")[0]["text"]


async def test_a_watch_heeds_cuda_and_exclude(slack, timeline):
    def with_cuda(name, version):
        return node(name, labels={**H100, "nvidia.com/cuda.runtime-version.full": version})

    others = [with_cuda("old", "11.8"), with_cuda("unwanted", "12.8"), node("unknown")]
    bot, cluster = await timeline([with_cuda("wrk-1", "12.8"), HOG, *others])
    await bot.ask("watch 8 h100 cuda=12.4 exclude=unwanted")
    await bot.run(2 * MINUTE)
    assert not slack.messages
    cluster.remove("hog")
    await bot.run(2 * MINUTE)
    (message,) = slack.direct("U1")
    assert "8 H100s fit now on wrk-1" in message["text"]
    assert all(f"- {name}" in text_of(message) for name in ("old", "unwanted", "unknown"))
