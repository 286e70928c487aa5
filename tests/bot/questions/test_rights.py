"""Who sees what, and the one way in which state changes."""

import dataclasses
import time

import pytest

from bot.errors import InputError
from bot.model.mutes import Mute
from bot.model.records import Preferences
from bot.questions import changes
from bot.questions.asker import Asker
from bot.questions.parsing.grammar import parse
from bot.questions.question import Result
from bot.questions.registry import questions
from bot.sources.demo.kubernetes import objects as demo_objects
from bot.sources.demo.story import Moment
from bot.wording.document import Document
from tests.support.objects import node, pod

CLUSTER = [node("secret-1"), pod("t/secret-job", "secret-1", 8)]


@pytest.mark.parametrize("verb", questions())
@pytest.mark.parametrize("asker", [Asker(), Asker(member="U1", channel="C1")], ids=["nobody", "a member"])
async def test_an_asker_with_no_stated_access_sees_nothing(timeline, verb, asker):
    bot, _ = await timeline(CLUSTER)
    try:
        reply = await bot.dispatcher.ask(parse(verb), asker)
        shown = f"{reply.document} {reply.json()} {reply.provenance()}"
    except InputError as error:
        shown = str(error)
    assert not any(word in shown for word in ("secret", "prod", "H100"))


async def test_a_question_cannot_write_unless_it_is_declared_to(timeline, monkeypatch):
    class Sly(Result):
        def changes(self):
            return [changes.AddMute(Mute("*", 2**40, "U1", "prod"))]

        def document(self, context):
            with pytest.raises(TypeError):
                context.records.mutes["mine"] = None
            return Document("Done.")

    bot, _ = await timeline(CLUSTER)
    monkeypatch.setitem(questions(), "home", dataclasses.replace(questions()["home"], answer=lambda *_: Sly()))
    assert await bot.ask("home") and not bot.store.mutes


async def test_each_change_needs_its_right_and_a_refusal_undoes_the_rest(timeline):
    bot, _ = await timeline(CLUSTER)
    await bot.ask("watch 8", member="U2")
    (watch,) = bot.store.watches.all()
    asker = await bot.people.asker("U1", "C1")
    for change in (
        changes.RemoveWatch(watch),
        changes.AddWatch(watch),
        changes.AddMute(Mute("*", 2**40, "U1", "elsewhere")),
    ):
        with pytest.raises(InputError):
            allowed = changes.SetPreferences(Preferences(wants_messages=False))
            await changes.make_changes([allowed, change], asker, bot.config, bot.store, bot.now)
    assert (list(bot.store.preferences), list(bot.store.mutes), bot.store.watches.all()) == ([], [], [watch])


@pytest.mark.parametrize("words", ["watch 4", "mute secret-1 1h", "dms off", "home"])
def test_the_terminal_changes_nothing(ask, words):
    run = ask(CLUSTER, words)
    assert run.status == 2 and "works in Slack" in run.err


def test_no_answer_gives_away_a_hidden_name(ask):
    items = list(demo_objects(Moment(time.time(), time.time())))
    names = {it["metadata"]["name"] for it in items if it["kind"] in ("Pod", "Job", "PodGroup", "PodDisruptionBudget")}
    for words in (
        "busy",
        "queue",
        "top job",
        "node wrk-3",
        "impact wrk-*",
        "free 8 h100 nodes=2",
        "quota",
    ):
        for form in ("table", "json"):
            run = ask(items, words, "-o", form, config="hide_names = true")
            assert run.status == 0 and not [name for name in names if name in run.out], words
