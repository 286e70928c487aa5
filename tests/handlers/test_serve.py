"""The installed `gpus serve` and `gpus doctor`."""

import asyncio
import hashlib
import hmac
import json
import logging
import time
from urllib.parse import urlencode

import pytest

from handlers.server.logs import Formatter
from tests.support.block_kit import text_of
from tests.support.bots import Installed
from tests.support.machine import GPUS, eventually, isolated_environment


@pytest.mark.parametrize(
    ("change", "fix"),
    [
        ({"SLACK_BOT_TOKEN": "xoxb-wrong"}, "refused the bot token"),
        ({"SLACK_APP_TOKEN": "xapp-wrong"}, "connections:write"),
        ({"SLACK_APP_TOKEN": ""}, "SLACK_SIGNING_SECRET"),
    ],
)
@pytest.mark.slow
async def test_bad_tokens_fail_at_start_with_the_fix(slack, tmp_path, change, fix):
    bot = await Installed(tmp_path, "", slack.environment | change, "--demo").start()
    assert await bot.process.wait() == 2
    assert fix in bot.log.read_text() and "wrong" not in bot.log.read_text()


@pytest.mark.slow
async def test_probes_metrics_json_logs_and_a_clean_stop(slack, tmp_path):
    config = 'log_format = "json"\n[[clusters]]\nname = "dead"\nkind = "kubernetes"'
    async with Installed(tmp_path, config, slack.environment) as bot:
        assert "can't read dead" in (await slack.command("busy"))["text"]
        assert (await bot.request("/healthz"))[0] == 200
        assert (await bot.request("/slack/events", "POST"))[0] == 404
        metrics = (await bot.request("/metrics"))[1]
        assert 'gpus_command_seconds_count{question="busy"} 1' in metrics and "gpus_socket_connected 1" in metrics
        assert 'gpus_upstream_errors_total{cluster="dead",source="cluster"} 1' in metrics

        slack.refuse_handshakes = 99
        await slack.drop_sockets()

        async def is_unready():
            return not await bot.is_ready()

        await eventually(is_unready)
        assert (await bot.request("/healthz"))[0] == 200
        assert await bot.stop() == 0
    assert [json.loads(line) for line in bot.log.read_text().splitlines()][-1]["message"] == "Stopped"
    assert "ticket" not in bot.log.read_text()


@pytest.mark.slow
async def test_http_mode_takes_only_fresh_signed_requests_of_a_sane_size(slack, tmp_path):
    environment = slack.environment | {"SLACK_APP_TOKEN": "", "SLACK_SIGNING_SECRET": "sign-me"}
    async with Installed(tmp_path, "", environment, "--demo") as bot:

        async def post(body, secret="sign-me", age=0, stamp=None):
            stamp = stamp or str(int(time.time()) - age)
            signature = hmac.new(secret.encode(), f"v0:{stamp}:{body}".encode(), hashlib.sha256).hexdigest()
            headers = {"X-Slack-Request-Timestamp": stamp, "X-Slack-Signature": f"v0={signature}"}
            headers["Content-Type"] = "application/json" if body[0] == "{" else "application/x-www-form-urlencoded"
            return await bot.request("/slack/events", "POST", data=body, headers=headers)

        command = urlencode(slack.command_payload("free 4"))
        status, answer = await post(command)
        assert status == 200 and "fit now" in json.loads(answer)["text"]
        fresh = urlencode(slack.command_payload("busy")), str(int(time.time()))
        assert [(await post(fresh[0], stamp=fresh[1]))[0] for _ in range(2)] == [200, 401]
        assert await bot.request("/slack/events", "POST", data="ssl_check=1&token=x") == (200, "")
        assert "c123" in (await post('{"type": "url_verification", "challenge": "c123"}'))[1]
        for refused in (post(command, secret="other"), post(command, age=600), post(command, stamp="soon")):
            assert (await refused)[0] == 401
        assert (await bot.request("/slack/events", "POST", data=command))[0] == 401
        assert (await post(command + "x" * 2**20))[0] == 413


@pytest.mark.slow
async def test_a_revoked_token_shows_in_the_probes_the_metrics_and_the_answers(slack, tmp_path):
    config = '[notices]\nchannel = "CNOTICES"\ncheck_every = "50ms"\nconfirm_after = "0s"'
    slack.errors["chat.postMessage"] = "token_revoked"
    async with Installed(tmp_path, config, slack.environment, "--demo") as bot:

        async def is_owned_up_to():
            return "gpus_can_post 0" in (await bot.request("/metrics"))[1]

        await eventually(is_owned_up_to)
        for probe in ("/healthz", "/readyz"):
            status, body = await bot.request(probe)
            assert status == 200 and body.startswith("I can't post notices: token_revoked")
        assert "I can't post notices" in str(await slack.command("busy"))


@pytest.mark.slow
async def test_a_move_to_enterprise_grid_is_waited_out_at_start(slack, tmp_path):
    slack.errors["auth.test"] = "team_added_to_org"
    bot = await Installed(tmp_path, "", slack.environment, "--demo").start()
    await eventually(lambda: "team_added_to_org" in bot.log.read_text())
    assert await bot.stop() == 0


def test_logs_hold_no_secret():
    text = "xoxb-1-abc s1gn https://hooks.slack.com/commands/T/1/k wss://x/?ticket=t Bearer abc https://u:pw@host/"
    line = Formatter("plain", ["s1gn"]).format(logging.makeLogRecord({"msg": text}))
    assert line.endswith("[redacted] " * 4 + "Bearer [redacted] https://[redacted]@host/")


@pytest.mark.slow
async def test_the_doctor_goes_on_after_each_failure_and_says_how_to_fix_it(slack, tmp_path):
    (tmp_path / "gpus.db").write_text("not a database " * 20)
    (tmp_path / "c.toml").write_text('[notices]\nchannel = "CAWAY"\n[[clusters]]\nname = "dead"\nkind = "kubernetes"')
    slack.scopes.remove("files:write")
    environment = isolated_environment() | slack.environment
    doctor = await asyncio.create_subprocess_exec(GPUS, "doctor", "--config", "c.toml", env=environment, stdout=-1)
    lines = (await doctor.communicate())[0].decode().splitlines()
    failures = {line[6:].partition(":")[0]: lines[n + 1] for n, line in enumerate(lines) if line.startswith("FAIL")}
    assert list(failures) == ["dead", "state file", "Slack scopes", "Slack channel CAWAY"]
    assert all(fix.startswith("      ") for fix in failures.values())
    assert "ok    Slack app token: accepted" in lines and doctor.returncode == 1
    assert not slack.messages


@pytest.mark.slow
async def test_stopping_loses_no_question(tmp_path, slack):
    async with Installed(tmp_path, "[slack]\ncommands_per_minute = 1000\n", slack.environment, "--demo") as bot:
        slack.goodbye_takes, asked, sent = 0.3, [], []

        async def ask():
            if slack.connected:  # it may have gone since this task was made
                sent.append("free 4")
                await slack.command("free 4")

        bot.process.terminate()
        while slack.connected:
            asked.append(asyncio.create_task(ask()))
            await asyncio.sleep(0.03)
        acknowledgements = await asyncio.gather(*asked, return_exceptions=True)
        assert await bot.stop() == 0
    assert any(isinstance(it, TimeoutError) for it in acknowledgements), "some must have crossed its goodbye"
    assert sum("fit now" in text_of(message) for message in slack.private) == len(sent)


def test_the_doctor_names_all_that_is_wrong_or_missing_at_once(gpus, tmp_path):
    wrong = """cache_tll = "1s"
        notices = { channel = "#gpus", admins = ["otter"] }
        clusters = [{ name = "a b", kind = "slurm" }, { name = "b", kind = "slurm", hide_name = true }]"""
    (tmp_path / "c.toml").write_text(wrong)
    said = gpus("doctor --config c.toml").out
    for place in (
        "cache_tll",
        "notices.channel",
        "notices.admins",
        "clusters[0].name",
        "clusters[1]: unknown",
        "SLACK_BOT",
        "SLACK_APP",
    ):
        assert place in said
    assert "6 checks failed" in said and "warn" not in said

    (tmp_path / "c.toml").write_text('[[api.tokens]]\nname = "login"\ntoken_file = "absent"')
    said = gpus("doctor --demo --config c.toml").out
    assert "FAIL  API login" in said and "warn  notices" in said and "warn  people" in said
