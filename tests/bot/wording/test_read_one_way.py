"""Buttons, figures and words that a newcomer could take two ways."""

import json
from dataclasses import replace

import pytest
from msgspec import structs

from bot.model import Job, Shape
from bot.wording.document import Action, Document, Line
from handlers.slack import blocks
from tests.bot.wording.test_on_a_phone import message_for
from tests.support.block_kit import text_of
from tests.support.bots import demo_with_a_past, load_config
from tests.support.golden import CONFIG, OWNER


@pytest.fixture
async def demo(slack, tmp_path):
    bot = await demo_with_a_past(slack, load_config(tmp_path, CONFIG))
    await bot.check()
    yield bot
    await bot.close()


@pytest.mark.slow
async def test_the_details_of_a_file_come_after_the_buttons(demo):
    reply = await demo.reply("when 4203", OWNER)
    job = structs.replace(Job.of(Shape()), written_for="slurm")
    message = blocks.message(replace(reply, query=reply.query.but(job=job)), "private", "/gpus")
    buttons = [block["type"] for block in message["blocks"]].index("actions")
    above, below = (text_of({"blocks": it}) for it in (message["blocks"][:buttons], message["blocks"][buttons + 1 :]))
    assert len(above.split()) <= 60 and "Slurm's own estimate" not in above
    assert below.startswith("*Details*") and "Slurm's own estimate" in below and "Partition=a100" in below


def test_details_are_cut_before_the_answer_is():
    answer = Document("It waits.", [Line("The cause.")])
    details = Document("", [Line("Grounds.", Action("See", "free"))] * 60)
    message = blocks.render(answer, "/gpus", below_the_buttons=details)
    assert len(message["blocks"]) <= 50 and "The cause." in text_of(message) and "too long" in text_of(message)


async def test_the_button_of_a_remedy_only_offers_a_look(demo):
    message = await message_for(demo, "when 4203 -v")
    labels = {block["accessory"]["text"]["text"] for block in message["blocks"] if "accessory" in block}
    assert labels == {"See this option"}


@pytest.mark.parametrize("words", ["quota", "me user=otter"])
async def test_left_has_only_what_is_left(demo, words):
    said = text_of(blocks.classic(await message_for(demo, words)))
    assert "18 GPUs" in said and "18 of 40" not in said


@pytest.mark.parametrize(("words", "period"), [("demand", "7 d"), ("demand 2d", "2 d")])
async def test_demand_claims_no_more_than_its_record(demo, words, period):
    assert (await demo.reply(words, OWNER)).document.headline.startswith(f"In the last {period},")


async def test_a_time_comes_before_its_day(demo):
    said = json.dumps(await message_for(demo, "when 4203"))
    assert "around <!date^" in said and "^{time} {date_short_pretty}|" in said


def test_help_explains_the_terms(gpus):
    assert gpus("--demo help slice").out.startswith("slice: a fixed part")
    said = gpus("--demo help -v").out
    assert "QOS: a Slurm job's class" in said and "slice: a fixed part" in said and "share: a turn" in said
