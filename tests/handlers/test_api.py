"""The running bot's API, and its clients: the terminal, kubectl's plugin and an agent."""

import asyncio
import json
import os
import re
from contextlib import asynccontextmanager
from pathlib import Path
from unittest.mock import Mock

import jsonschema
import pytest
from mcp import Client, StdioServerParameters

from bot.errors import InputError
from bot.questions.json_schema import questions_for_programs, schema, schema_of
from tests.support.bots import Demo, Installed, load_config
from tests.support.golden import CONFIG, QUESTIONS
from tests.support.machine import GPUS, free_port, isolated_environment
from tests.support.objects import node, pod

TOKENS = """
[[clusters]]
name = "prod"
kind = "kubernetes"
hide_names = true
[[clusters]]
name = "hpc"
kind = "slurm"
[[api.tokens]]
name = "all"
token_file = "all"
[[api.tokens]]
name = "login-nodes"
token_file = "hpc"
clusters = ["hpc"]
per_minute = 5
"""
VERBS = {question.verb for question in questions_for_programs()}
JOB = json.dumps(pod("a/mine", None, 4))


@asynccontextmanager
async def serving(tmp_path, slack):
    items = [node("wrk-1"), pod("a/secret-name", "wrk-1", 2), pod("b/other", "wrk-1", 1)]
    Path("saved.json").write_text(json.dumps({"kind": "List", "items": items}))
    for name in ("all", "hpc"):
        Path(name).write_text(f"token-of-{name}\n")
    async with Installed(tmp_path, TOKENS, slack.environment, "--file", "saved.json") as bot:
        yield bot


async def run(*argv, program=GPUS, **environment):
    process = await asyncio.create_subprocess_exec(
        program, *argv, env=isolated_environment() | environment, stdout=-1, stderr=-1
    )
    out, err = await process.communicate()
    return process.returncode, re.sub(r"· .*\d+ s( old)?\n", "", out.decode()), err.decode()


@pytest.mark.slow
async def test_a_token_sees_its_clusters_and_changes_nothing(tmp_path, slack):
    async with serving(tmp_path, slack) as bot:

        async def ask(token, words, **body):
            how = {"method": "POST", "json": {"q": words, **body}} if body else {"params": {"q": words}}
            return await bot.request("/v1/ask", headers={"Authorization": f"Bearer token-of-{token}"}, **how)

        status, text = await ask("all", "busy")
        assert status == 200 and len(json.loads(text)["holders"]) == 2 and "secret-name" not in text
        assert json.loads((await ask("all", "free", file=JOB))[1])["verdict"] == "fits"
        for refused in ("mute wrk-1 1h", "watch 4", "iam otter", "who is using wrk-1", "free 0", "me"):
            assert (await ask("all", refused))[0] == 400
        assert (await ask("all", "free", file=5))[0] == 400
        assert "1 MiB" in (await ask("all", "free", file="#" * 2**20))[1]
        assert (await ask("nobody", "busy"))[0] == (await bot.request("/v1/ask?q=busy"))[0] == 401
        limited = [await ask("hpc", "busy cluster=prod") for _ in range(6)]
        assert [status for status, _ in limited] == [400] * 5 + [429] and "wrk-1" not in str(limited)
        assert json.loads((await bot.request("/v1/schema"))[1]) == json.loads(json.dumps(schema()))


@pytest.mark.slow
async def test_days_begin_in_the_zone_of_the_terminal_that_asks(tmp_path, slack):
    async with serving(tmp_path, slack) as bot:
        words = ("--server", f"http://127.0.0.1:{bot.port}", "report", "2020-07")
        _, out, _ = await run(*words, GPUS_TOKEN="token-of-all", TZ="America/St_Johns")
        assert "2020-07 (America/St_Johns)" in out


def test_a_terminal_sends_no_field_that_a_released_server_refuses(gpus, monkeypatch):
    connection = Mock(
        **{"getresponse.return_value": Mock(status=200, read=lambda: b'{"lines":[],"errors":[],"status":0}')}
    )
    monkeypatch.setattr("http.client.HTTPConnection", lambda *_, **__: connection)
    monkeypatch.setenv("GPUS_TOKEN", "token")
    gpus("--server http://127.0.0.1:1 report")
    _, _, body, _ = connection.request.call_args.args
    assert "utc_offset" in json.loads(body) and "time_zone" not in json.loads(body)


@pytest.mark.slow
async def test_it_is_off_without_a_token(tmp_path, slack):
    async with Installed(tmp_path, "", slack.environment, "--demo") as bot:
        assert (await bot.request("/v1/ask?q=busy", headers={"Authorization": "Bearer "}))[0] == 404


@pytest.mark.slow
async def test_the_terminal_gets_the_same_from_a_server(tmp_path, slack):
    Path("job.json").write_text(JOB)
    async with serving(tmp_path, slack) as bot:
        server = {"GPUS_SERVER": f"http://127.0.0.1:{bot.port}", "GPUS_TOKEN": "token-of-all"}
        for words in (
            "free 4 --language es",
            "busy -o json -n b",
            "free -f job.json",
            "who is using wrk-1",
            "node wrk-9",
            "--explain why is wrk-1 down",
        ):
            here, there = await asyncio.gather(
                run(*words.split(), "--file", "saved.json", "--config", bot.config), run(*words.split(), **server)
            )
            assert here == there and (here[1] or here[2]), words
        plugin = await run("busy", "-n", "b", "-o", "json", program=GPUS.replace("/gpus", "/kubectl-gpus"), **server)
        assert [holder["team"] for holder in json.loads(plugin[1])["holders"]] == ["b"]
        assert (await run("busy", "--watch", **server | {"GPUS_TOKEN": "wrong"}))[0] == 1


def test_a_watch_outlasts_a_restart(gpus, monkeypatch):
    monkeypatch.setenv("GPUS_TOKEN", "secret")
    monkeypatch.setattr("handlers.cli.remote.time.sleep", Mock(side_effect=[None, KeyboardInterrupt]))
    assert gpus("busy --watch --server", f"http://127.0.0.1:{free_port()}").err.count("Can't reach") == 2


def test_a_token_never_leaves_in_the_clear(gpus, monkeypatch):
    monkeypatch.setenv("GPUS_TOKEN", "secret")
    monkeypatch.setattr("socket.create_connection", None)
    for url in ("http://bot.invalid", "http://127.0.0.1.invalid", "http://127.0.0.1@bot.invalid", "bot.invalid"):
        assert "only to loopback" in gpus("busy --server", url).err


@pytest.mark.slow
async def test_an_agent_asks_where_a_job_fits():
    async with Client(
        StdioServerParameters(command=GPUS, args=["--demo", "mcp", "-n", "speech"], env=dict(os.environ))
    ) as client:
        tools = (await client.list_tools()).tools
        assert {tool.name for tool in tools} == VERBS and all(it.annotations.read_only_hint for it in tools)
        typed = await client.call_tool("free", {"gpus": 4.0, "model": "h100", "nodes": 2})
        assert (typed.structured_content["verdict"], typed.structured_content["gpus"]) == ("fits", 8)
        assert (await client.call_tool("free", {"file": JOB})).structured_content["gpus"] == 4
        assert (await client.call_tool("node", {"name": "nowhere"})).is_error
        assert (await client.call_tool("busy", {})).structured_content["jobs"][0]["team"] == "speech"
        assert (await client.call_tool("mute", {"words": "wrk-1"})).is_error


def closed(part):
    """The schema, refusing any key that it doesn't name. A reason's figures vary with its code."""
    if not isinstance(part, dict):
        return part
    inside = {key: closed(value) for key, value in part.items()}
    is_a_row = part.get("title", "").endswith("Row") and part["title"] != "CauseRow"
    return inside | {"additionalProperties": False} if is_a_row else inside


@pytest.mark.slow
async def test_every_pinned_answer_has_its_shape(slack, tmp_path):
    bot, checked = Demo(slack, load_config(tmp_path, CONFIG)), set()
    await bot.run(30)
    for words in (words for words in QUESTIONS if words.split()[0] in VERBS):
        try:
            reply = await bot.reply(words, "UOTTER")
        except InputError:
            continue
        document = json.loads(json.dumps(reply.json()))
        its_schema = jsonschema.Draft202012Validator(closed(schema_of(reply.question)))
        its_schema.validate(document)
        jsonschema.Draft202012Validator(schema()).validate(document)
        nonsense = dict.fromkeys(document, ((7,),)) | {"version": 1, "sources": []}
        assert len(document) == 2 or not its_schema.is_valid(nonsense)
        checked.add(reply.query.verb)
    await bot.close()
    assert checked == VERBS
    jsonschema.Draft202012Validator.check_schema(schema())
