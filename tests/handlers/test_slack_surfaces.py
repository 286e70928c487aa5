"""Own words, languages, tables, selects and the form, as they reach people in Slack."""

import pytest

from tests.support.block_kit import controls_of, labels_of, text_of
from tests.support.machine import eventually
from tests.support.objects import node, pod
from tests.support.slack import has_a_table

OTTER = '[people]\notter = "U2"\n'


async def answers_under(slack, asked, number):
    def ours():
        found = [message for message in slack.thread(asked) if message["user"] == "UBOT"]
        return found if len(found) >= number else None

    return await eventually(ours)


async def test_a_follow_up_in_a_thread_even_after_a_restart(slack, start):
    service = await start()
    asked = await slack.mention("any chance of 2 h100s?")
    assert "Understood as: `free 2 h100`" in text_of((await answers_under(slack, asked, 1))[0])
    await slack.mention("and with 4?", user="U2", thread_ts=asked["ts"])
    assert "`free 4 h100`" in text_of((await answers_under(slack, asked, 2))[1])

    slack.clock = lambda began=slack.clock: began() + 5  # so that the history shows them
    slack.messages[:] = [asked, *slack.thread(asked)[:1]]
    service.listeners._talk._answerer.earlier._asked_here.clear()
    await slack.mention("and with 3?", thread_ts=asked["ts"])
    assert "`free 3 h100`" in text_of((await answers_under(slack, asked, 2))[1])


async def test_a_guess_changes_nothing_until_it_is_clicked(slack, start):
    await start()
    guess = await slack.command("please silence wrk-3 for two hours")
    assert "Nothing is muted" in (await slack.command("mute"))["text"]
    await slack.click(guess, "mute wrk-3 2h")
    await eventually(lambda: any("Muted wrk-3" in message["text"] for message in slack.private))


@pytest.mark.parametrize(
    ("text", "button"),
    [
        ("node wrk3", "node wrk-3"),
        ("why", "queue"),
        ("mute wrk-3", "mute wrk-3 4h"),
        ("zzz", "Help"),
        ("free x=1", "help free"),
    ],
)
async def test_every_error_has_a_button(slack, start, text, button):
    await start()
    assert button in labels_of(await slack.command(text))


async def test_iam_changes_only_one_s_own_view(slack, start):
    await start(OTTER)
    assert "don't know who you are" in (await slack.command("me"))["text"]
    await slack.command("iam Otter")
    assert (await slack.command("me"))["text"].startswith("otter: 2 GPUs held")
    assert "don't know who you are" in (await slack.command("me", user="U3"))["text"]


async def test_iam_brings_no_messages_and_no_rights(slack, timeline):
    bot, cluster = await timeline([node("n"), pod("a/p", "n", meta={"annotations": {"user": "otter"}})], OTTER)
    await bot.ask("iam otter")
    cluster.put(node("n", ready="Unknown"))
    await bot.run(200)
    assert slack.direct("U2") and not slack.direct("U1")
    assert not (await bot.people.asker("U1", "C1")).users


async def test_private_answers_follow_the_person_and_channels_the_config(slack, start):
    slack.locales["U1"] = "es-LA"
    await start('language = "zh"')
    assert "libres" in (await slack.answer_to(""))["text"]
    assert "空闲" in (await answers_under(slack, await slack.mention("overview"), 1))[0]["text"]
    await slack.answer_to("language en")
    assert "GPUs are free" in (await slack.answer_to(""))["text"]
    await slack.answer_to("language auto")
    assert "libres" in (await slack.answer_to(""))["text"]


async def test_while_slack_names_no_locale_the_config_decides(slack, start):
    slack.errors["users.info"] = "internal_error"
    slack.locales["U1"] = "zh-CN"
    await start('language = "es"')
    assert all(["libres" in (await slack.command("", user=user))["text"] for user in ("U1", "U2")])
    assert slack.calls["users.info"] == 1


async def test_a_direct_message_is_in_its_reader_s_language(slack, timeline):
    slack.locales["U2"] = "es-ES"
    bot, cluster = await timeline([node("n"), pod("a/p", "n", meta={"annotations": {"user": "otter"}})], OTTER)
    cluster.put(node("n", ready="Unknown"))
    await bot.run(200)
    assert "it stopped responding" in slack.parents()[0]["text"] and "dejó" in slack.direct("U2")[0]["text"]


@pytest.mark.parametrize(
    ("config", "is_refused", "is_native"),
    [("", False, True), ("", True, False), ("[slack]\ntables = false", False, False)],
)
async def test_tables_are_slack_s_own_where_it_takes_them(slack, start, config, is_refused, is_native):
    slack.refuses_tables = is_refused
    await start(config)
    for _ in range(2):
        (answer,) = await answers_under(slack, await slack.mention("busy"), 1)
        assert has_a_table(answer) == is_native and "vision/a" in text_of(answer)
    assert slack.calls["chat.postMessage"] == 2 + is_refused
    assert not has_a_table(await slack.command("busy"))


async def test_a_select_changes_the_answer_in_place_and_a_remedy_is_a_button(slack, start):
    await start()
    answer = await slack.command("free 2 h100")
    count, model = (control for control in controls_of(answer) if "initial_option" in control)
    assert (count["initial_option"]["value"], model["options"][0]["value"]) == ("free 2 h100", "free 2")
    await slack.click(answer, "GPUs", value="free 4 h100")
    await eventually(lambda: "4 H100s" in answer["text"])

    no = await slack.command("free 2 cpu=500")
    before = len(slack.private)
    await slack.click(no, "See this option")
    assert (await eventually(lambda: slack.private[before:]))[0]["text"].startswith("✅")


async def test_the_form_opens_from_home_and_a_shortcut(slack, start):
    await start()
    await slack.open_home()
    await slack.click(await eventually(lambda: slack.homes.get("U1")), "Find GPUs…")
    await slack.shortcut("find_gpus")
    modal, _ = await eventually(lambda: len(slack.modals) == 2 and slack.modals)
    assert list(await slack.submit(modal, gpus="2", time="soon")) == ["time"]
    assert not await slack.submit(modal, gpus="2", model="h100", time="4 hours")
    assert "2 H100s fit now" in (await eventually(lambda: slack.direct("U1")))[0]["text"]


async def test_help_leads_with_this_cluster_s_names(slack, start):
    await start()
    await slack.command("")
    answer = await slack.command("help")
    assert labels_of(answer)[:2] == ["free 4 h100", "queue"]
    assert "same=" in text_of(await slack.command("help free"))
