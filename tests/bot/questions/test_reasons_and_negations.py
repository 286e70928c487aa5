"""A request is read past its reasons, and "don't" or "stop" never gives the opposite."""

import asyncio
import random

import pytest

from bot.questions.parsing.own_words import Certainty, understand
from tests.support import phrasings


@pytest.fixture(scope="module")
def names():
    return asyncio.run(phrasings.demo_names())


def sure_reading(text, names):
    understanding = understand(text, names)
    return str(understanding.readings[0]) if understanding.certainty is Certainty.SURE else None


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("how many h100s are free?", "free h100"),
        ("stop watching", "unwatch"),
        ("stop telling me about wrk-3", "mute wrk-3"),
        ("is wrk-14 coming back", "node wrk-14"),
        ("I don't need h100s, anything else", "free 1"),
        ("I don't need h100s, 2 a100s would do. got any?", "free 2 a100"),
        ("no h100s free at all?", "free h100"),
        ("h100s are all taken, what about l40s?", "free l40s"),
        ("can i get 4 gpus for 30 students", "free 4"),
        ("my quota", "quota otter"),
        ("sbatch line for 4 gpus", "snippet 4 cluster=hpc"),
        ("a pod yaml for 4 a100s", "snippet 4 a100 cluster=prod"),
        ("can i get 4 h100s for 2 hours", "free 4 h100 time=2h"),
        ("can i get 4 h100s for a 70b model", "free 4 h100"),
        ("can i get 4 h100s by 5pm", "free 4 h100"),
        ("any h100s free? I need 4", "free 4 h100"),
        ("any h100s free? it runs for 6 hours", "free h100 time=6h"),
        ("are 2 h100s fere", "free 2 h100"),
        ("my job died on wrk-13 last night, are 2 a100s free?", "free 2 a100"),
        ("4203 has been pending for 2 hours, why?", "why 4203"),
        ("tell me when 4102 stops", "watch job 4102"),
        ("keep an eye out for 4 h200 over the next 3 days", "watch 4 h200 for=3d"),
        ("not asking why, just when does 4203 start", "when 4203"),
        ("not interested in the queue, how many t4s are free?", "free t4"),
        ("not asking about wrk-3, who is on the t4s", "busy t4"),
        ("are 4 h100s free? my job can't run on wrk-7", "free 4 h100 exclude=wrk-7"),
        ("can i run 3 jobs with 2 h100s each", "free 2 h100 tasks=3"),
        ("forget prod, does hpc have 2 a100s free?", "free 2 a100 cluster=hpc"),
        ("heron says h100s are being wasted, true?", "idle h100"),
        ("heron said he'd be done by noon. are 2 h100s free?", "free 2 h100"),
        ("who is on wrk-1 through wrk-4", "busy wrk-[1-4]"),
        ("what would taking wrk-7 offline do", "impact wrk-7"),
        ("what's waiting for h100s?", "queue h100"),
        ("do I still have jobs", "me"),
        ("are two 8x h100 nodes free?", "free 8 h100 nodes=2"),
        ("tightest spot for 4 h100s", "free 4 h100 pack"),
        ("how does the mute command work?", "help mute"),
        ("detect my language automatically", "language auto"),
        ("hardware inventory of wrk-1*", "nodes wrk-1*"),
        ("no gpus on wrk-3?", "node wrk-3"),  # which is no request for GPUs elsewhere
        ("deja de vigilar wrk-5", "unwatch wrk-5"),
        ("别再提醒我4203了", "unwatch 4203"),
        ("论文周五截止，有4张a100吗，用3小时", "free 4 a100 time=3h"),
    ],
)
def test_what_is_asked(names, text, command):
    assert sure_reading(text, names) == command


@pytest.mark.parametrize(
    "text",
    [
        "are 4 h100s free tomorrow at 9",
        "are 4 h100s free? my job has to be on wrk-3",
        "any gpus free except h100s",
        "are 4 gpus free that aren't h100s",
        "4 gpus that are not h100 free?",
        "need 2 gpus, my code can't use t4s",
        "any 2 gpus free? it won't fit on a100s",
        "need 8 gpus for 4 jobs",
        "gpus older than cuda 12",
        "don't ping me until wrk-14 is back",
    ],
)
def test_what_changes_a_request_is_not_passed_over(names, text):
    assert sure_reading(text, names) is None


OPENINGS = ["", "hi all! ", "sorry to bother you, ", "my paper is due friday. ", "i have waited 3 hours, "]
CLOSINGS = ["", " thanks!", " 🙏", ", it's for my thesis", ". my advisor wants results by 5pm", ", deadline in 2 days"]
REQUESTS = {
    "can i get 4 h100s for 2 hours?": "free 4 h100 time=2h",
    "are 2 a100s free?": "free 2 a100",
    "when will 4203 start?": "when 4203",
    "why is train-42 waiting?": "why train-42",
    "who is using wrk-3?": "busy wrk-3",
}


def test_a_reason_changes_no_request(names):
    chance = random.Random(1)
    for _ in range(60):
        request = chance.choice(list(REQUESTS))
        text = chance.choice(OPENINGS) + request + chance.choice(CLOSINGS)
        assert sure_reading(text, names) == REQUESTS[request], text


# The ways to say no, and what may follow them, by the command that is then not wanted.
NEGATED = [
    (
        ["don't ", "do not ", "please never ", "no need to ", "i don't want you to ", "you should no longer "],
        {
            "watch": ["watch {}", "ping me about {}", "tell me when {} is free", "keep an eye on {}"],
            "unwatch": ["unwatch {}", "stop watching {}", "cancel the watch on {}"],
            "mute": ["mute {}", "silence {} for 2 hours", "stop telling me about {}"],
            "unmute": ["unmute {}", "stop muting {}"],
        },
    ),
    (
        ["stop ", "quit ", "please stop "],
        {
            "watch": ["watching {}", "pinging me about {}"],
            "mute": ["muting {}", "silencing {}"],
            "unmute": ["telling me about {}", "alerting on {}"],
        },
    ),
    (
        ["no ", "ya no ", "por favor no "],
        {"watch": ["vigiles {}", "me avises de {}"], "mute": ["silencies {}"], "unwatch": ["dejes de vigilar {}"]},
    ),
    (["deja de "], {"watch": ["vigilar {}"], "mute": ["silenciar {}"], "unmute": ["avisar de {}"]}),
    (
        ["别", "不要", "不用", "别再"],
        {"watch": ["盯着{}", "提醒我{}"], "mute": ["屏蔽{}"], "unmute": ["取消静音{}"], "unwatch": ["停止监控{}"]},
    ),
]


def test_what_is_refused_is_not_even_offered(names):
    chance = random.Random(1)
    cases = [(no + it, verb) for noes, verbs in NEGATED for verb, all_ in verbs.items() for it in all_ for no in noes]
    for words, verb in cases:
        text = chance.choice(OPENINGS[:3]) + words.format(chance.choice(["wrk-3", "gpu06", "4203"]))
        assert verb not in [query.verb for query in understand(text, names).readings], text
