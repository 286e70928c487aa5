"""Every question and notice on the demo at a fixed time. `make golden` renews the files: review their diff."""

import json
import re
from pathlib import Path

import pytest

from bot.errors import InputError, UpstreamError
from bot.model.units import HOUR, MINUTE
from handlers.printing import terminal
from handlers.slack import blocks
from tests.support.bots import MONDAY, Demo, demo_with_a_past, load_config
from tests.support.golden import CONFIG, CONVERSATION, OWNER, QUESTIONS, STRANGER

GOLDEN = Path(__file__).parent / "golden"


@pytest.fixture
def compare(request):
    def with_golden(name, text):
        path = GOLDEN / f"{re.sub(r'[^a-z0-9]+', '-', name)}.txt"
        if request.config.getoption("--renew-golden"):
            path.write_text(text)
        assert path.exists(), "run `make golden`"
        assert text == path.read_text(), "if the change is meant, run `make golden`"

    return with_golden


@pytest.fixture
async def demo(slack, tmp_path):
    bot = Demo(slack, load_config(tmp_path, CONFIG))
    yield bot
    await bot.close()


def rows(document):
    """JSON with a line for each key and each row, so that a diff shows just what changed."""
    lines = []
    for key, value in document.items():
        if isinstance(value, list) and value:
            lines += [f"{key}:", *(f"  {json.dumps(row, ensure_ascii=False)}" for row in value)]
        else:
            lines.append(f"{key}: {json.dumps(value, ensure_ascii=False)}")
    return lines


async def exchange(bot, words, member):
    try:
        reply = await bot.reply(words, member)
    except InputError as error:
        return f"> {words}\n\n{error}\n"
    surface = "home" if words == "home" else "private"
    sections = [
        [f"> {words}"],
        [terminal.text(reply)],
        ["# JSON", *rows(json.loads(json.dumps(reply.json())))],
        ["# Block Kit", *rows(blocks.classic(blocks.message(reply, surface, "/gpus")))],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def _first_of_each_verb_is_quick(questions):
    seen = set()
    for words in questions:
        verb = words.partition(" ")[0]
        yield pytest.param(words, marks=[pytest.mark.slow] if verb in seen else [])
        seen.add(verb)


@pytest.mark.parametrize("words", list(_first_of_each_verb_is_quick(QUESTIONS)))
async def test_questions(slack, tmp_path, compare, words):
    bot = await demo_with_a_past(slack, load_config(tmp_path, CONFIG))
    await bot.check()
    compare(words, await exchange(bot, words, STRANGER))
    await bot.close()


async def test_a_conversation_that_changes_things(demo, compare):
    await demo.run(20)
    compare("conversation", "\n".join([await exchange(demo, words, OWNER) for words in CONVERSATION]))


async def heard(bot, seconds):
    """Every post and edit, in order."""
    shown = {message["ts"]: message["blocks"] for message in bot.slack.messages}
    lines = []
    for _ in range(seconds // 5):
        await bot.run(5)
        for message in bot.slack.messages:
            if shown.get(message["ts"]) != message["blocks"]:
                what = "edit" if message["ts"] in shown else "reply" if message.get("thread_ts") else "post"
                lines.append(f"# {bot.now - MONDAY:.0f} s: {what} in {message['channel']}")
                lines += [*rows({"text": message["text"], "blocks": message["blocks"]}), ""]
                shown[message["ts"]] = message["blocks"]
    return "\n".join(lines)


async def test_notices_at_a_first_start(demo, compare):
    compare("notices at a first start", await heard(demo, 2 * MINUTE))


async def test_notices_of_known_clusters(demo, compare):
    """What a first start puts in one summary comes singly here."""
    for name in ("prod", "hpc"):
        await demo.store.save(demo.store.clusters.put(name, MONDAY - HOUR))
    told = [await heard(demo, 2 * MINUTE)]
    for hours in (25, 49, 53):  # the maintenance draws near, begins and ends
        demo.now = MONDAY + hours * HOUR + 2 * MINUTE
        told.append(await heard(demo, 30))
    compare("notices of known clusters", "\n".join(told))


async def test_watches_that_end(slack, tmp_path, compare):
    bot = Demo(slack, load_config(tmp_path, '[notices]\ncheck_every = "5s"'), now=MONDAY + 30)
    for words in ("watch 8 h100", "watch node wrk-6", "watch job train-42 for=1m"):
        await bot.ask(words)
    compare("notices of watches", await heard(bot, 90))
    await bot.close()


async def test_an_unreadable_cluster_and_the_digest(slack, tmp_path, compare, monkeypatch):
    async def refuse(scope):
        raise UpstreamError("connection refused")

    config = """
    [notices]
    check_every = "5s"
    confirm_after = "2s"
    recover_after = "10s"
    routes = [{ channel = "CNOTICES", kinds = ["blind"] }]
    [digest]
    channel = "C2"
    hour = 0
    """
    bot = await demo_with_a_past(slack, load_config(tmp_path, config))
    await bot.store.save(bot.store.clusters.put("prod", MONDAY - HOUR))
    told = [await heard(bot, 5)]
    with monkeypatch.context() as patched:
        patched.setattr(bot.dispatcher.collectors[1].source, "fetch", refuse)
        told += [await heard(bot, 40), await exchange(bot, "free 4 cluster=hpc", STRANGER)]
    told.append(await heard(bot, 30))
    compare("notices of blindness and the digest", "\n".join(told))
    await bot.close()
