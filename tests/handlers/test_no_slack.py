"""`--no-slack`, for the installed `gpus serve`, `gpus doctor` and `gpus init`."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from bot.store import Store
from tests.support.bots import Installed
from tests.support.machine import eventually

CONFIG = """[notices]
channel = "CNOTICES"
check_every = "200ms"
confirm_after = "0s"
[[api.tokens]]
name = "ci"
token_file = "token"
"""


@pytest.mark.slow
async def test_it_records_and_serves_without_a_call_to_slack_and_keeps_all_for_later(slack, tmp_path):
    Path("token").write_text("s3cret")

    async def ask(bot, words):
        _, body = await bot.request("/v1/ask", params={"q": words}, headers={"Authorization": "Bearer s3cret"})
        return json.loads(body)

    def kept():
        with closing(Store.read_only(f"{tmp_path}/state.db")) as store:
            records, names = store.records(), list(store.clusters)
            seconds = sum(it.seconds for it in records.gpu_time("model", names, 0, 2**32, None))
            return seconds, set(store.incidents), {run.id for name in names for run in store.unfinished_runs(name)}

    async with Installed(tmp_path, CONFIG, slack.environment, "--demo", "--no-slack") as bot:
        await eventually(lambda: all(kept()), 60)
        assert (await ask(bot, "report"))["models"]
        assert [await bot.request(probe) for probe in ("/healthz", "/readyz")] == [(200, "ok\n")] * 2
        assert (await bot.request("/slack/events", "POST"))[0] == 404
        _, metrics = await bot.request("/metrics")
        assert "gpus_free{" in metrics and "gpus_leader 1" in metrics and "gpus_can_post" not in metrics
        assert await bot.stop() == 0
    assert not slack.calls and not slack.connected

    seconds, incidents, _ = kept()
    async with Installed(tmp_path, CONFIG, slack.environment, "--demo"):
        await eventually(lambda: any("need attention" in it["text"] for it in slack.parents()), 60)
        await eventually(lambda: kept()[0] > seconds)
        assert kept()[1] >= incidents


@pytest.mark.slow
async def test_missing_tokens_are_an_error_that_names_the_flag(tmp_path):
    bot = await Installed(tmp_path, "", {}, "--demo").start()
    assert await bot.process.wait() == 2
    assert "SLACK_BOT_TOKEN" in bot.log.read_text() and "--no-slack" in bot.log.read_text()


def test_the_doctor_names_the_flag_and_takes_it(gpus):
    without = gpus("doctor --demo")
    assert without.status == 1 and "add --no-slack" in without.out
    with_it = gpus("doctor --demo --no-slack")
    assert with_it.status == 0 and "Slack: not used" in with_it.out and "[notices]" not in with_it.out


def test_init_says_how_to_go_on_and_looks_up_no_channel(gpus):
    refused = gpus("init --slurm --no-slack --channel notices")
    assert refused.status == 2 and "Give its ID" in refused.err and not Path("gpus.toml").exists()
    said = gpus("init --slurm --no-slack").out
    assert "gpus doctor --config gpus.toml --no-slack" in said and "gpus serve --config gpus.toml --no-slack" in said
    assert "serve --config other.toml --no-slack" in gpus("init --slurm --config other.toml").out
