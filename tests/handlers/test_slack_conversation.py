"""A conversation in Slack keeps its thread, and its language."""

import json

import pytest

from tests.support.block_kit import labels_of, text_of
from tests.support.bots import Upstream
from tests.support.machine import eventually
from tests.support.objects import node, pod, quota, small_cluster

FILE = f"```{json.dumps(pod('a/mine', None, 2))}```"
NO = "free 8 h100 nodes=2"
OPEN_AND_VAULT = """
[[clusters]]
name = "open"
kind = "kubernetes"
[[clusters]]
name = "vault"
kind = "kubernetes"
members = ["U1"]
"""


class Person:
    """Talks to the bot by one route, and gets its next message, wherever that goes."""

    def __init__(self, slack, route):
        self.slack, self.route, self.thread = slack, route, None

    async def says(self, text, **more):
        return await self._answer_after(self._send(text, more))

    async def clicks(self, message, label):
        return await self._answer_after(self.slack.click(message, label))

    async def changes(self, message, label):
        before = text_of(message)
        await self.slack.click(message, label)
        await eventually(lambda: text_of(message) != before)

    async def _send(self, text, more):
        if self.route == "slash":
            await self.slack.command(text)
        elif self.route == "direct":
            await self.slack.event({"type": "message", "user": "U1", "channel": "DU1", "text": text, **more})
        else:
            in_its_thread = {"thread_ts": self.thread} if self.thread and self.route == "thread" else {}
            asked = await self.slack.mention(text, **in_its_thread, **more)
            self.thread = self.thread or asked["ts"]

    async def _answer_after(self, sending):
        def answers():
            return {id(it): it for it in (*self.slack.messages, *self.slack.private) if "blocks" in it}

        before = answers()
        await sending
        return (await eventually(lambda: [it for key, it in answers().items() if key not in before]))[0]


@pytest.fixture
async def person(slack, start):
    slack.member_of.add("DU1")
    await start("[slack]\ncommands_per_minute = 100")
    return Person(slack, "thread")


ROUTES = pytest.mark.parametrize("route", ["thread", "channel", "direct", "slash"])


@ROUTES
@pytest.mark.slow
async def test_each_follow_up_changes_the_last(person, route):
    person.route = route
    await person.says("free 2")
    for text, command in [
        ("and on 2 nodes?", "free 2 nodes=2"),
        ("2 more", "free 4 nodes=2"),
        ("再加2个", "free 6 nodes=2"),
        ("with h100s instead", "free 6 h100 nodes=2"),
        ("8", NO),
        ("why not?", f"{NO} -v"),
        ("when will it be free?", "when 8 h100 nodes=2"),
        ("anything else", "when 8 nodes=2"),
        ("on one node", "when 8"),
        ("give me the snippet", "snippet 8"),
        ("when?", "when 8"),
    ]:
        assert f"`{command}`" in text_of(await person.says(text)), text


@pytest.mark.slow
async def test_sooner_is_when_and_a_misspelt_word_or_thanks_repeats_nothing(person):
    await person.says(NO)
    for text in ("with qwzx", "and with 8 qwzx", "thanks"):
        answer = await person.says(text)
        assert "Understood as" not in text_of(answer) and NO not in labels_of(answer)
    assert "`when 8 h100 nodes=2`" in text_of(await person.says("make it sooner"))


async def test_a_follow_up_follows_the_button_that_was_pressed(slack, person):
    answer = await person.says("free 2 h100")
    await slack.click(answer, "GPUs", value="free 4 h100")
    await eventually(lambda: "4 H100s" in answer["text"])
    assert "`free 5 h100`" in text_of(await person.says("one more"))


async def test_a_follow_up_of_a_private_question_stays_private(slack, person):
    await slack.answer_to("free 4")
    answer = await person.says("2 more")
    assert "`free 6`" in text_of(answer) and answer in slack.private


async def test_a_bare_command_with_nothing_to_follow_keeps_its_meaning(person):
    await person.says("nodes")
    answer = text_of(await person.says("snippet"))
    assert "nvidia.com/gpu" in answer and "Understood as" not in answer


@ROUTES
async def test_a_watch_is_set_and_taken_back_only_by_a_button(slack, person, route):
    async def watches():
        return text_of(await slack.command("watch", channel="C2"))

    person.route = route
    await person.says(NO)
    offer = await person.says("tell me when it's free")
    assert "h100 nodes=2" not in await watches()
    await person.clicks(offer, "watch 8 h100 nodes=2")
    offer = await person.says("never mind")
    assert "h100 nodes=2" in await watches()
    await person.clicks(offer, "unwatch 8 h100 nodes=2")
    assert "h100 nodes=2" not in await watches()


async def test_a_follow_up_mutes_only_by_a_button(slack, person):
    await person.says("node wrk-3")
    assert "mute wrk-3 2h" in labels_of(await person.says("mute it for 2h"))
    assert "Nothing is muted" in (await slack.answer_to("mute"))["text"]


async def test_a_negation_before_our_name_counts(slack, person):
    await slack.event({"type": "app_mention", "user": "U1", "channel": "C1", "text": "don't <@UBOT> mute wrk-3 2h"})
    await eventually(lambda: slack.private or slack.messages)
    assert "Nothing is muted" in (await slack.answer_to("mute"))["text"]


async def test_words_beside_a_file_are_used_or_named(slack, person):
    answer = text_of(await person.says(f"hi! when would this start in namespace vision, with h100s? {FILE}"))
    assert "`when ns=vision`" in answer and "ignored “h100”" in answer
    attached = slack.attachment("job.json", FILE.strip("`").encode())
    answer = text_of(await person.says("¿cabe esto en el namespace vision?", files=[attached]))
    assert "`free ns=vision`" in answer and "Understood" not in answer


async def test_a_follow_up_never_skips_a_file_for_the_question_before_it(person):
    await person.says("free 4")
    await person.says(FILE)
    assert "I don't keep files" in (await person.says("when?"))["text"]


@pytest.mark.parametrize(
    ("question", "unknown", "refresh", "help"),
    [("¿quién usa wrk-3?", "el jamón y la tortilla", "Actualizar", "Ayuda"), ("谁在用wrk-3", "天气", "刷新", "帮助")],
)
async def test_a_channel_answers_in_the_language_that_it_was_asked_in(slack, person, question, unknown, refresh, help):
    answer = await person.says(question)
    assert answer in slack.messages and "Understood" not in text_of(answer)
    await slack.click(answer, refresh, user="U2")
    await eventually(lambda: "`busy wrk-3`" not in text_of(answer))
    assert refresh in labels_of(answer)

    error = await person.says(unknown)
    assert error in slack.messages and error["text"] != "I don't know what that means."
    assert not text_of(await person.clicks(error, help)).isascii()
    assert "Refresh" in labels_of(await person.says("busy wrk-3"))


async def test_english_words_get_english_where_commands_get_the_config_s_language(slack, start):
    await start('language = "es"')
    person = Person(slack, "channel")
    assert "Refresh" in labels_of(await person.says("who is using wrk-3?"))
    assert "Actualizar" in labels_of(await person.says("busy wrk-3"))


async def test_one_s_own_setting_rules_private_answers(person):
    person.route = "direct"
    assert "Actualizar" in labels_of(await person.says("¿quién usa wrk-3?"))
    await person.says("language en")
    assert "Refresh" in labels_of(await person.says("¿quién usa wrk-3?"))


async def test_less_takes_back_the_empty_nodes_that_details_added(slack, start):
    await start("", Upstream([*small_cluster(), node("spare")]))
    person = Person(slack, "thread")
    answer = await person.says("busy")
    await person.changes(answer, "Details")
    assert "spare" in text_of(answer)
    await person.changes(answer, "Less")
    assert "spare" not in text_of(answer)


@pytest.mark.parametrize("label", ["Details", "Refresh"])
async def test_a_count_stays_a_count_when_it_is_asked_again(slack, start, label):
    await start("", Upstream([node("a"), node("b", cpu=8), pod("x/y", "b", 1, cpu=8)]))
    person = Person(slack, "thread")
    answer = await person.says("can I get a gpu?")
    assert "`free 1`" in text_of(answer)
    count = answer["text"]
    await person.changes(answer, label)
    assert "are free" in count and answer["text"] == count


async def test_details_and_less_work_on_the_home_tab(slack, start):
    cluster = Upstream([*small_cluster(), quota("vision", {"requests.nvidia.com/gpu": 8})])
    await start('[people]\notter = "U1"\n[teams]\nvision = ["U1"]', cluster)
    await slack.open_home()
    home = await eventually(lambda: slack.homes.get("U1"))
    await slack.click(home, "Details")
    await eventually(lambda: "Less" in labels_of(slack.homes["U1"]))
    await slack.click(slack.homes["U1"], "Less")
    await eventually(lambda: "Details" in labels_of(slack.homes["U1"]))


async def test_details_keep_the_language_of_an_answer_that_could_not_be_posted(slack, person):
    slack.errors["chat.postMessage"] = "restricted_action"
    answer = await person.says("¿quién usa wrk-3?")
    assert answer in slack.private
    await person.changes(answer, "Detalles")
    assert "Actualizar" in labels_of(answer)


async def test_a_follow_up_about_a_restricted_cluster_stays_private(slack, start):
    await start(OPEN_AND_VAULT, Upstream([node("a")]), Upstream([node("hidden-1")]))
    person = Person(slack, "channel")
    await person.says("free 1")
    for question, follow_up in [("free 2 cluster=vault", "2 more"), ("busy hidden-1", "details")]:
        assert await person.says(question) in slack.private
        answer = await person.says(follow_up)
        assert answer in slack.private and "hidden-1" in text_of(answer), follow_up
    assert "hidden-1" not in str([it for it in slack.messages if it["user"] != "U1"])
