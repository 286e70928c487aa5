"""Sentences need no decoding, `help` fits a phone, and nothing says "done" where nothing was done."""

import re

import pytest

from bot.errors import InputError
from bot.model import Device, Unjudged
from bot.model.units import MINUTE
from bot.questions.registry import questions
from bot.wording.statuses import DOUBTS, TROUBLES, WAITS, constraint_name, unjudged_text
from tests.support.block_kit import controls_of
from tests.support.bots import Upstream
from tests.support.objects import node, pod

NODES = [node(f"wrk-{n}") for n in range(1, 4)]
OUR_OWN_WORDS = re.compile(
    r"\b(strand\w*|capable|members?|roles?|shape|h[eo]lds?|claims?|gates?|admit\w*|gang|flavors?)\b"
)
REASONS = [*TROUBLES.values(), *DOUBTS.values(), *WAITS.values()]


def test_reasons_use_none_of_our_own_words():
    assert not list(filter(OUR_OWN_WORDS.search, REASONS))


def test_reasons_leave_room_in_a_first_line():
    assert not [reason for reason in REASONS if len(reason.split()) > 20]


def test_what_was_not_checked_is_said_plainly_and_keeps_its_name_in_the_json():
    rest = Unjudged("rest_of_spec")
    assert unjudged_text([rest]) == ["I can't check its other settings"]
    assert constraint_name(rest) == "the rest of its spec"


def test_help_is_short_and_begins_with_what_people_ask_most(gpus):
    lines = gpus("--demo help").out.splitlines()
    assert [line.split()[1] for line in lines[1:4]] == ["free", "when", "busy"]
    assert len(lines) <= 12


def test_help_names_every_command_and_has_their_examples_in_its_details(gpus):
    brief, in_detail = gpus("--demo help").out, gpus("--demo help -v").out
    for question in questions().values():
        if question.examples and not question.slack_only:
            assert question.verb in brief
            assert all(example in in_detail for example in question.examples)


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("unmute all", "Nothing is muted"),
        ("unmute wrk-1", "wrk-1 isn't muted"),
        ("unmute notice-abc", "That notice isn't muted"),
        ("snooze", "nothing to snooze"),
        ("snooze wrk-1 4h", "nothing to snooze"),
    ],
)
async def test_with_nothing_to_do_it_says_so(timeline, words, error):
    bot, _ = await timeline(NODES)
    with pytest.raises(InputError, match=error):
        await bot.ask(words)


async def test_unmute_names_only_what_was_muted(timeline):
    bot, _ = await timeline(NODES)
    await bot.ask("mute wrk-2 1h")
    assert "Unmuted wrk-2." in await bot.ask("unmute wrk-[1-3]")


async def test_a_shorter_snooze_says_that_it_changed_nothing(slack, timeline):
    cluster = Upstream([node("wrk-1", 1), pod("vision/train", "wrk-1", user="otter")])
    cluster.devices = [Device(("wrk-1",), "GPU-1", utilization=0, peak=0, mean=0, coverage=1)]
    bot, _ = await timeline(config='[people]\notter = "U7"', upstream=cluster)
    await bot.run(2 * MINUTE)
    for_hours, for_a_day, _ = (control["value"] for control in controls_of(slack.direct("U7")[0]))
    assert "Understood" in await bot.ask(for_a_day, member="U7")
    assert "Nothing has changed" in await bot.ask(for_hours, member="U7")


async def test_a_job_that_can_never_start_is_not_watched(timeline):
    bot, _ = await timeline([*NODES, pod("vision/huge", gpus=16)])
    with pytest.raises(InputError, match="huge can never start as it is: no node has more than 8"):
        await bot.ask("watch job huge")
    assert "You have no watches" in await bot.ask("watch")
