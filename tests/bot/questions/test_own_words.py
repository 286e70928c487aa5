"""Ordinary words become a command, or buttons; never a different question."""

import asyncio
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.errors import InputError
from bot.questions.interpreting import meaning_of
from bot.questions.parsing.grammar import parse
from tests.support import phrasings


@pytest.fixture(scope="module")
def names():
    return asyncio.run(phrasings.demo_names())


@pytest.mark.slow
def test_the_held_back_phrasings(names):
    outcomes = Counter(outcome for outcome, *_ in phrasings.outcomes(phrasings.phrasings("held-back", names), names))
    assert outcomes["right"] >= 0.95 * outcomes.total() and outcomes["wrong"] <= 0.01 * outcomes.total()


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("are there any free h100s?", "free h100"),
        ("who is using wrk-3", "busy wrk-3"),
        ("why is trian-42 waiting?", "why train-42"),
        ("when will my job start", "me"),
        ("wrk3", "node wrk-3"),
        ("how many gpu hours have I used", "me"),
        ("how many gpu hours did I use last month", "report 2026-11 user=otter"),
        ("my advisor wants the gpu hours for the last 30 days", "report 30d"),
        ("november's report", "report 2026-11"),
        ("2026年11月的使用报告", "report 2026-11"),
        ("my jobs yesterday", "me yesterday"),
        ("¿quién estuvo en wrk-3 anoche?", "busy wrk-3 last-night"),
        ("is there room for 20 runs, 2 a100 each?", "free 2 a100 tasks=20"),
        ("my 2 jobs died, are 4 h100 free", "free 4 h100"),
        ("an interactive session with 2 a100s", "snippet 2 a100 interactive"),
        ("4 gpus, not on wrk-3 or wrk-4", "free 4 exclude=wrk-3,wrk-4"),
        ("2 a100s with cuda 12.4", "free 2 a100 cuda=12.4"),
        ("why did train-llm die", "why train-llm"),
        ("did my job md-run use its gpus?", "job md-run"),
        ("are there more than 8 h100 free on one node", "free 9 h100"),
        ("hay mas de 20 h100 libres", "free 21 h100"),
        ("有超过8张H100吗", "free 9 h100"),
        ("can I get a pair of 8 h100 nodes", "free 8 h100 nodes=2"),
        ("whats free", "free 1"),
        ("can i get 32 h100s on one block?", "free 8 h100 nodes=4 same=block"),
        ("four a100s with 64gb ram for a day and a half", "free 4 a100 mem=64G time=36h"),
        ("squeue -u heron -t PD", "queue user=heron"),
        ("who is using wrk-99", "busy wrk-99"),  # another number is another node
        ("¿hay dos h100 libres?", "free 2 h100"),
        ("谁在用wrk-3", "busy wrk-3"),
        ("一个半小时 4张a100", "free 4 a100 time=1h30m"),
        ("4 a100s for two and a half hours", "free 4 a100 time=2h30m"),
        ('got "Tried to allocate 2.00 GiB" again. anything with 80gb open?', "free 80gb"),
        ('i keep getting "job 4203 queued and waiting for resources" and nothing else. why', "why 4203"),
        ("i'm scared to ask, are 2 h100s free?", "free 2 h100"),
        ("prod上还塞不塞得下3张h100", "free 3 h100 cluster=prod"),
        ("finance is on my back. which gpus are allocated but unused", "idle"),
        ("last 24 hours of gpu usage", "report 1d"),
        ("list the holders on every node, empty nodes too", "busy all"),
        ("nothing under 48gb please. is one gpu like that free?", "free 48gb"),
        ("example pod spec for a 1g.10gb slice?", "snippet 1g.10gb"),
        ("olvídate del aviso de las 2 h200", "unwatch 2 h200"),
        ("opt me out of DMs", "dms off"),
        ("are my DMs from you enabled?", "dms"),
        ("ya arreglaron wrk-14, quítale el silencio", "unmute wrk-14"),
        ("quit DMing me about idle gpus", "dms off idle"),
        ("gpu hours per person for the last two weeks", "report 14d user"),
        ("status of all the ablation-* runs", "job ablation-*"),
        ("why is train-vit so slow", "job train-vit"),  # it runs
        ("any AMD cards free?", "free mi300x"),
        ("are 8 a100s free across 2 nodes, 4 each?", "free 4 a100 nodes=2"),
        ("is there room for 6 seeds, one h100 each?", "free h100 tasks=6"),
        ("2 a100s free on qos normal?", "free 2 a100 qos=normal"),
        ("I was away for a week, what outages did I miss?", "incidents 7d"),  # "miss" is not the Spanish "mis"
        ("還有兩張L40S可以用嗎", "free 2 l40s"),
        ("help with mute please", "help mute"),
        ("ping me if 4 h200s come free this week", "watch 4 h200 for=7d"),
        ("snooze wrk-13 and wrk-14 for 8 hours", "mute wrk-13,wrk-14 8h"),
        ("mute wrk-3 for two hours", "mute wrk-3 2h"),
        ("mute wrk-3 240m Why is it Free", "mute wrk-3 4h Why is it Free"),
    ],
)
def test_what_words_mean(names, text, command):
    assert str(meaning_of(text, names)) == command


@pytest.mark.parametrize(
    "texts",
    [
        ("free", "free 1", "FREE gpus"),
        ("free 4 h100 time=4h cpu=8", "4xH100s cpu=8 time=240m", "free h100:4 cpu=8000m time=4:00:00"),
        ("top", "top by namespaces"),
        ("report", "report 1w"),
        ("quota nlp", "quotas ns=NLP"),
        ("watch wrk-3", "watch node WRK-3 for=24h"),
        ("when 4200", "when job 4200"),
        ("", "status"),
    ],
)
def test_texts_that_mean_the_same_print_the_same(gpus, texts):
    runs = {gpus("--demo --explain", text) for text in texts}
    assert len(runs) == 1 and runs.pop().status == 0


@pytest.mark.parametrize(
    "text",
    [
        "gpus that are not h100",
        "4 gpus but not in partition a100",
        "free h100以外",
        "what is bob running",
        "who holds 8 gpus",
        "any gpus free at 9am",
        "an h100 or an a100 free?",
        "what is the weather",
        "I turned off your direct messages by accident, put them back",
        "I'll be out Friday, tern is covering for me.",
        "kill train-42",
        "I no longer need the 8 h200s",
        "who besides otter is using gpus",
        "quién usa gpus aparte de otter",
        "who used the most gpus in november",
        "qué está usando maria",
        "who is on wrk-1 through gpu04",
        "gpus with less than 40gb",
        "I need 8 gpus on 2 nodes",
        "can I get 8 h100 twice",
        "are more than 2 h100 nodes free",
        "can I get 8 h100 on several nodes",
        "can I get 8 h100 per node on both nodes",
        "can I get 2 l40s with more than 48gb",
        "8 h100 en varios nodos",
        "多机8张h100有空的吗",
    ],
)
def test_nothing_is_dropped_to_make_a_guess(gpus, text):
    run = gpus("--demo", text)
    assert (run.status, run.out) == (2, "") and "\n  gpus " in run.err


def test_an_action_gets_an_offer(gpus):
    assert "read-only" in (error := gpus("--demo please cancel train-42").err) and "gpus watch job train-42" in error
    assert gpus("--demo --explain", "cancel train-42").status == 2


def test_the_figures_are_the_command_s_and_a_script_gets_no_guess(gpus):
    assert gpus("--demo", "who has the h200s?").out.splitlines()[:2] == [
        "Understood as: busy h200",
        gpus("--demo busy h200").out.splitlines()[0],
    ]
    assert [gpus(f"--demo -o {form}", "who has the h200s?").status for form in ("json", "plain")] == [2, 2]


def test_words_make_sense_without_a_cluster(gpus):
    assert gpus("--explain", "why is train-42 waiting?").out == "why train-42\n"
    assert gpus("frobnicate").status == 2


PIECES = (
    "free who not 4 8x h100 wrk-3 wrk-[1-2] * , = ns= mem=1 time=x 0 0.5 99999999999 gb nodes 两 张 半 for {a} # -u 's"
)


@given(st.lists(st.sampled_from(PIECES.split()) | st.text(max_size=6), max_size=8))
@pytest.mark.slow
def test_any_words_give_a_command_that_parses_or_a_clear_error(names, pieces):
    try:
        command = str(meaning_of(" ".join(pieces), names))
    except InputError:
        return
    assert parse(command).verb == command.split()[0]


@pytest.mark.parametrize(
    ("words", "key", "field", "expected"),
    [
        ("busy h200", "holders", "node", {"gpu07", "gpu08"}),
        ("busy wrk-3 user=otter", "holders", "name", {"train-vit"}),
        ("busy partition=h200 ns=climate", "holders", "name", {"downscale", "ensemble"}),
        ("queue user=otter cluster=hpc", "waiting", "id", {"4202", "4203"}),
        ("queue partition=a100", "jobs", "id", {"4201", "4202"}),
        ("idle ns=vision", "idle", "name", {"jupyter-otter"}),
        ("top user h200", "groups", "name", {"tern"}),
        ("top job user=lynx", "groups", "name", {"speech/finetune-asr", "speech/tts-train"}),
    ],
)
def test_lists_are_narrowed(gpus, words, key, field, expected):
    assert {row[field] for row in gpus(f"--demo {words} -o json").json[key]} == expected


def test_my_quota_is_my_own_on_every_cluster(gpus):
    def limits(words):
        return {(row["cluster"], row["name"], row["owner"]) for row in gpus(f"--demo {words} -o json").json["quotas"]}

    assert limits("quota otter") == {("prod", "vision/gpus", "vision"), ("hpc", "QOS normal", "otter")}
    assert limits("quota Heron") == {("prod", "nlp/gpus", "nlp")}  # not the asker's team
    assert gpus("--demo quota lynx").out.startswith("No GPU quota applies to lynx.")
    assert gpus("--demo my quota").out == "Understood as: quota otter\n" + gpus("--demo quota otter").out


def test_a_mistyped_name_is_no_empty_list(gpus):
    assert "Did you mean heron" in gpus("--demo busy user=heorn").err


def test_a_command_that_needs_slack_leads_to_no_other_that_does(gpus):
    refusal = gpus("--demo watch 4").err
    assert "works in Slack" in refusal and "unwatch" not in refusal
