"""Tables at 390 px, and the words around them."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from msgspec import structs

from bot import languages
from bot.errors import InputError
from bot.model import Job, Shape
from bot.wording.columns import align, is_numeric, width_of
from handlers.printing import terminal
from handlers.slack import blocks, elements
from tests.support.block_kit import labels_of, text_of
from tests.support.bots import MONDAY, demo_with_a_past, load_config
from tests.support.golden import CONFIG, OWNER, QUESTIONS
from tests.support.objects import GPU, item, node, pod
from tests.support.queues import KUEUE

OUR_OWN_WORDS = re.compile(r"strand|worst tenth|fragmentation|capable|headroom|offender|representative|\d\? ", re.I)
WRAPS_AT, PADDING = 21, 2.5  # in characters, in Slack's own table


@pytest.fixture
async def demo(slack, tmp_path):
    bot = await demo_with_a_past(slack, load_config(tmp_path, CONFIG), now=MONDAY + 21 * 60)
    await bot.check()
    yield bot
    await bot.close()


async def message_for(bot, words):
    return blocks.message(await bot.reply(words, OWNER), "private", "/gpus")


def native_rows(message):
    tables = [block for block in message.get(blocks.WITH_A_TABLE, ()) if block["type"] == "table"]
    return [[cell["text"] for cell in row] for table in tables for row in table["rows"]]


def check_tables(message, words):
    columns = list(zip(*native_rows(message), strict=True))
    widths = [max(map(width_of, column)) for column in columns]
    seen_at_once = widths if len(widths) > 3 else widths[:2]  # a third may be words that wrap
    assert sum(min(width, WRAPS_AT) + PADDING for width in seen_at_once) <= elements.PHONE_COLUMNS + PADDING, words
    if columns and is_numeric(columns[0][1:]):
        assert is_numeric(columns[-1][1:]) or not columns[-1][0].strip("–"), f"{words}: its names come last"
    if not words.startswith(("snippet", "when", "why")):  # whose code is to be copied
        for code in re.findall(r"(?s)```\n(.*?)\n```", text_of(blocks.classic(message))):
            assert max(map(width_of, code.splitlines())) <= elements.PHONE_COLUMNS, f"{words}\n{code}"


@pytest.mark.slow
@pytest.mark.parametrize("code", languages.available())
async def test_every_answer_reads_on_a_phone(demo, code):
    for words in (*QUESTIONS, "nodes partitions", "nodes -v", "busy -v", "health -v", "report -v", "demand -v"):
        try:
            with languages.speaking(code):
                reply = await demo.reply(words, OWNER)
        except InputError:
            continue
        assert reply.language == code
        message = blocks.message(reply, "private", "/gpus")
        check_tables(message, words)
        assert not OUR_OWN_WORDS.search(terminal.text(reply)), words


@pytest.mark.parametrize(
    ("words", "header", "row"),
    [
        ("nodes", ["node", "free", "model"], ["wrk-4", "6/8", "H100 80GB, 5 UNUSABLE"]),
        ("busy page=2", ["node", "GPUs", "held by"], ["wrk-11", "2", "bio/docking (marten)"]),
        ("health", ["node", "state", "why"], ["wrk-15", "draining", "cordoned for a GPU driver upgrade"]),
        ("quota", ["limit", "left"], ["nlp/gpus (prod)", "0 GPUs"]),
    ],
)
async def test_the_name_and_the_key_figure_come_first(demo, words, header, row):
    message = await message_for(demo, words)
    rows = native_rows(message)
    assert rows[0] == header and row in rows and "Details" in labels_of(message)


async def test_details_has_the_other_columns_and_each_says_what_it_is(demo):
    message = await message_for(demo, "nodes -v")
    assert "MIG slices: possible" in text_of(message) and "wrk-4 (prod)" in text_of(message)
    assert not native_rows(message)


def test_a_folded_cell_carries_its_head():
    rows = [
        ["node", "free", "driver", "state"],
        ["wrk-4", "6/8", "550.127.05", "draining"],
        ["wrk-5", "0/8", "570", ""],
    ]
    assert align(rows, 22, header=True) == [
        "node   free",
        "wrk-4   6/8",
        "  └ driver: 550.127.05",
        "    state: draining",
        "wrk-5   0/8",
        "  └ driver: 570",
    ]


@pytest.mark.slow
def test_a_narrow_terminal_has_fewer_columns_and_says_so(gpus):
    narrow, wide = gpus("--demo nodes --width 38").out, gpus("--demo nodes --width 100").out
    assert "MIG" not in narrow and "Add -v" in narrow
    assert "MIG" in wide and "Add -v" not in wide


async def test_a_report_names_the_period_that_was_asked(demo):
    text = terminal.text(await demo.reply("report 1h30m", OWNER))
    assert "last 1 h 30 min" in text and "these figures begin at" in text


def test_a_full_quota_and_a_may_fit_are_said_in_words(gpus):
    assert gpus("--demo quota nlp").out.startswith("nlp has no GPUs left under nlp/gpus.")
    assert re.search(r"T4 16GB shared .* 1, maybe 4\n", gpus("--demo").out)


def test_an_unusable_gpu_is_explained(ask):
    items = [node("wrk-1"), pod("a/hog", "wrk-1", 1, cpu="64")]
    for words in ("health", "node wrk-1"):
        assert "too little else is left on the node: 0 CPUs" in ask(items, words).out


async def test_the_chart_of_demand_is_also_said_in_words(demo):
    chart = (await demo.reply("demand", OWNER)).document.chart
    assert "A100 80GB (hpc)" in chart.alt_text and "too few GPUs" in chart.alt_text


@pytest.mark.slow
def test_demand_has_a_chart(gpus):
    assert json.loads(gpus("--demo demand -o json --chart demand.png").out)["models"]
    assert Path("demand.png").read_bytes().startswith(b"\x89PNG")


def test_what_queues_share_is_said_once(ask):
    items = [node("wrk-1"), item("ResourceFlavor", "h", version=KUEUE, spec={})]
    for team in ("bio", "nlp"):
        groups = [{"flavors": [{"name": "h", "resources": [{"name": GPU, "nominalQuota": 4}]}]}]
        spec = {"namespaceSelector": {}, "cohortName": "lab", "resourceGroups": groups}
        items.append(item("ClusterQueue", team, version=KUEUE, spec=spec))
        items.append(item("LocalQueue", "q", team, version=KUEUE, spec={"clusterQueue": team}))
    out = ask(items, "quota").out
    assert out.count("cohort lab, flavor h") == 1 and "bio may also use what other queues in lab leave free" in out


async def test_press_next_goes_with_its_button(demo):
    reply = await demo.reply("nodes", OWNER)
    job = Job.of(Shape())
    of_a_file = replace(reply, query=reply.query.but(job=structs.replace(job, written_for="kubernetes")))
    for each, surface in ((reply, "private"), (reply, "home"), (reply, "card"), (of_a_file, "private")):
        message = blocks.message(each, surface, "/gpus")
        assert ("press Next" in text_of(message)) == ("Next ›" in labels_of(message)), surface
    assert "press Next" in text_of(blocks.message(reply, "private", "/gpus"))
