"""Words that lean on the question above them, or on a file beside them; and the language that they are in."""

import asyncio

import pytest

from bot.errors import InputError
from bot.questions.interpreting import interpret
from bot.questions.parsing.grammar import parse
from bot.questions.parsing.own_words.asked_in import language_of
from bot.questions.parsing.own_words.beside_a_file import question_beside_a_file
from bot.questions.parsing.own_words.follow_ups import follow_up
from tests.support import phrasings


@pytest.fixture(scope="module")
def names():
    return asyncio.run(phrasings.demo_names())


FOLLOW_UPS = {
    "free 4": {
        "free 6": "2 more|+2|two more gpus|another 2|再加2个|再来两张|dos más|2 mroe|2 more, my paper is due friday",
        "free 5": "one more|another one|una más|多一张|can I get one more?",
        "free 3": "one fewer|one less|una menos|少一个",
        "free 8": "double that|twice as many|el doble|翻倍|8?|thanks! and with 8?|no, 8",
        "free 2": "half|la mitad|减半|actually I need 2|and if I only need 2?",
        "free 4 time=2h": "for 2 hours|por 2 horas|2小时呢",
        "free 4 time=30m": "for half an hour",
        "free 4 -v": "anything else|details|where?",
        "free 4 cluster=hpc": "on hpc|¿y en hpc?",
        "free 4": "and now?|is it still free?",
    },
    "free 2": {"free 2 nodes=2": "and on 2 nodes?|¿y en 2 nodos?|两个节点呢|one more node|and on 2 ndoes"},
    "free 2 nodes=2": {"free 2": "on one node|one node fewer", "free 4 nodes=2": "8 in total|4 each"},
    "free 8 h200": {
        "when 8 h200": "when will it be free?|when?|make it sooner|how long to wait?|¿cuándo?|什么时候有空|要等多久",
        "when 4 h200": "when will 4 be free?",
        "free 8 h200 -v": "why not?|why?|how come|why can't I get them?|¿por qué no?|为什么不行|为什么",
        "snippet 8 h200": "give me the snippet|snippet|how do I get them?|dame el comando|给我模板",
        "free 8": "anything else|I don't need h200s, anything else|any other model?|¿algo más?|别的型号呢|有别的吗",
        "watch 8 h200": "tell me when it's free|tell me when it fits|watch it|avísame cuando esté libre|有空了告诉我",
        "free 8 a100": "with a100s instead|what about A100s?|那A100呢|mejor a100",
        "free 2 h200": "¿y con dos?",
        "busy h200": "who is using them?",
    },
    "free 8 h100 pack tolerate=a=b tolerate=c cluster=prod -v page=2": {
        "free 4 h100 pack tolerate=a=b tolerate=c cluster=prod": "and with 4?"
    },
    "when 8 h200 time=4h": {"when 8 h200 time=2h": "and for 2 hours?", "when 8 h200 time=6h": "2 more hours"},
    "when 4203": {
        "why 4203": "why not?|why is it waiting?|¿por qué?",
        "when 4203 -v": "make it sooner",
        "watch job 4203": "tell me when it starts",
        "when 4202": "and 4202?",
    },
    "why train-42": {"when train-42": "when?|when will it start|¿cuándo empieza?"},
    "node wrk-3": {
        "node wrk-4": "and wrk-4?",
        "busy wrk-3": "who is using it?",
        "mute wrk-3 2h": "mute it for 2 hours",
        "watch node wrk-3": "tell me when it's back",
    },
    "busy user=otter": {"busy user=heron": "what about heron"},
    "report 7d": {"report 30d": "and for 30 days?"},
    "watch 8 h200": {"unwatch 8 h200": "stop|never mind|stop watching|cancel that|olvídalo|ya no|算了|不用了"},
    "watch job train-42": {"unwatch train-42": "nvm|don't tell me when it starts"},
    "mute wrk-3 2h bad fan": {"unmute wrk-3": "undo"},
}


@pytest.mark.parametrize(
    ("earlier", "text", "command"),
    [
        (earlier, text, command)
        for earlier, commands in FOLLOW_UPS.items()
        for command, texts in commands.items()
        for text in texts.split("|")
    ],
)
def test_a_follow_up_changes_the_question_above(names, earlier, text, command):
    query = interpret(text, InputError("no command"), names, parse(earlier))
    assert (str(query), query.is_a_guess) == (command, True)


@pytest.mark.parametrize(
    "text",
    [
        "who is using wrk-3",
        "when can I get 4 a100s?",
        "when will my job start",
        "I need 4 gpus and 64gb of ram",
        "are there more than 4 a100s free",
        "how many a100s are free?",
        "quién usa más gpus",
        "谁用得最多",
        "why trian-99",
        "stop",
        "ok",
        "no",
        "hello",
    ],
)
def test_what_stands_by_itself_takes_nothing_from_above(names, text):
    assert follow_up(text, parse("free 8 h100 time=2h"), names) is None


@pytest.mark.parametrize(
    "text",
    [
        "thanks",
        "谢谢",
        "with 4 qwzx",
        "and 4 on hcpx",
        "9 fewer",
        "more memory",
        "a few more",
        "more",
        "across 2 nodes",
    ],
)
def test_what_is_unclear_is_not_answered(names, text):
    with pytest.raises(InputError):
        interpret(text, InputError("no command"), names, parse("free 4 h100"))


@pytest.mark.parametrize(
    ("earlier", "text", "command"),
    [
        ("free 4 h100", "2 more but not on wrk-3", "free 6 h100 exclude=wrk-3"),
        ("free 4 exclude=wrk-3", "and not on wrk-4", "free 4 exclude=wrk-3,wrk-4"),
        ("snippet 2 a100 interactive", "make it 4", "snippet 4 a100 interactive"),
        ("busy wrk-3", "and yesterday?", "busy wrk-3 yesterday"),
        ("busy wrk-3 yesterday", "what about wrk-4?", "busy wrk-4 yesterday"),
    ],
)
def test_periods_and_narrowings_carry_over(names, earlier, text, command):
    assert str(interpret(text, InputError("no command"), names, parse(earlier))) == command


def test_a_misspelt_name_is_corrected_with_a_button(names):
    with pytest.raises(InputError) as raised:
        interpret("a10p instead", InputError("no command"), names, parse("free 4 h100"))
    assert "free 4 a100" in raised.value.commands


@pytest.mark.parametrize(
    ("words", "command", "ignored"),
    [
        ("hi all, does this fit? thanks", "free", ""),
        ("when would this start in namespace vision?", "when ns=vision", ""),
        ("on hpc", "free cluster=hpc", ""),
        ("free -f ns=nlp pack", "free pack ns=nlp", ""),
        ("in namespace brand-new", "free ns=brand-new", ""),
        ("hola, ¿cuándo empezaría esto en hpc?", "when cluster=hpc", ""),
        ("你好，这个在hpc上什么时候能开始", "when cluster=hpc", ""),
        ("with 8 h100 on prod", "free cluster=prod", "“gpus=8”, “h100”"),
        ("not on hpc", "free", "“cluster=hpc”"),
        ("on preemptible nodes", "free", "“preemptible”"),
    ],
)
def test_words_beside_a_file_are_used_or_named(names, words, command, ignored):
    query, notes = question_beside_a_file(words, names)
    assert str(query) == command
    assert notes == ([f"I went by the file, and ignored {ignored}."] if ignored else [])


@pytest.mark.slow
def test_the_terminal_takes_own_words_beside_a_file(gpus, tmp_path):
    (script := tmp_path / "job.sh").write_text("#!/bin/bash\n#SBATCH --gres=gpu:2\n")
    run = gpus(f"--demo -f {script}", "when would this start on hpc with 8 gpus?")
    assert run.out.startswith("Understood as: when cluster=hpc") and "ignored “gpus=8”" in run.err
    assert gpus(f"--demo -o json -f {script}", "does this fit?").status == 2


@pytest.mark.parametrize(
    ("code", "texts"),
    [
        ("en", "any h100s free?|why not?|can I resume my job|and on 2 nodes?"),
        ("es", "¿hay h100 libres?|mi job está pending|no hay gpus?|2 más|la mitad|gracias"),
        ("zh", "有空闲的h100吗|翻倍|train-42 为什么 pending"),
        (None, "4 h100?|why train-99|free 4 gpus|wrk-3"),
    ],
)
def test_the_language_that_words_are_in(names, code, texts):
    assert {text: language_of(text, names) for text in texts.split("|")} == dict.fromkeys(texts.split("|"), code)
