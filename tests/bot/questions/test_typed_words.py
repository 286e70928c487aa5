"""A number that someone typed is never dropped or given another meaning, and what we print can be typed back."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bot.errors import InputError
from bot.model import Role, Shape
from bot.model.units import DAY, GIB, HOUR, MIB, parse_duration
from bot.questions.parsing.grammar import parse
from bot.wording.amounts import cpus, duration, exact_duration, size
from bot.wording.jobs import role_text
from tests.support.objects import node, pod


def job_of(words):
    return parse(f"free {words}").job


def figures_of(job):
    """Each as it would have been typed, with the units that `PHRASES` uses."""
    shape = job.shape
    amounts = {
        "gpus": shape.gpus,
        "gpu memory": shape.gpu_memory_gb,
        "nodes": job.members,
        "cpus": shape.amounts["cpu"] / 1000,
        "memory": shape.amounts["memory"] / GIB,
        "hours": (job.seconds or 0) / HOUR,
    }
    return {meaning: number for meaning, number in amounts.items() if number and number != 1}


PHRASES = {
    "gpus": ["{}", "{} gpus", "{}x", "x{}", "{}xh100", "h100:{}", "{} × H100"],
    "gpu memory": ["{}gb", "{} GB", "of {} GB or more"],
    "nodes": ["nodes={}", "nodes = {}"],
    "cpus": ["cpu={}", "cpus={} CPUs", "{} CPUs"],
    "memory": ["mem={}", "mem={}G", "mem={} GB", "memory={} GiB", "mem={} g", "{} GiB of memory"],
    "hours": ["time={}h", "time={} h", "time={} hours", "time={}:00:00"],
}
phrases = st.sampled_from([(meaning, form) for meaning, forms in PHRASES.items() for form in forms])


@pytest.mark.slow
@settings(max_examples=1500)
@given(st.lists(st.tuples(phrases, st.integers(2, 999)), min_size=1, max_size=5, unique_by=lambda it: it[1]))
def test_every_number_keeps_its_meaning_or_the_question_is_refused(typed):
    words = " ".join(form.format(number) for (_, form), number in typed)
    meant = {(meaning, number) for (meaning, _), number in typed}
    try:
        understood = figures_of(job_of(words))
    except InputError:
        assert len({meaning for meaning, _ in meant}) < len(meant), words
    else:
        assert set(understood.items()) == meant, words


@pytest.mark.slow
@settings(max_examples=1000)
@given(
    st.lists(
        st.sampled_from(
            [
                *[
                    "2",
                    "3",
                    "x",
                    "gb",
                    "g",
                    "h",
                    "m",
                    ",",
                    ".",
                    ":",
                    "=",
                    "-",
                    "²",
                    "½",
                    "for",
                    "of",
                    "mem=",
                    "time=",
                    "cpu=",
                    "nodes=",
                    "gpus",
                    "h100",
                ],
                " ",
                " ",
            ]
        ),
        max_size=8,
    )
)
def test_any_mixture_is_understood_or_refused(pieces):
    text = "".join(pieces)
    try:
        job = job_of(text)
    except InputError:
        return
    is_plain = job.shape == Shape() and job.members == 1 and job.seconds is None
    assert not (is_plain and re.search("[23]", text)), text


@pytest.mark.parametrize(
    "words", ["2 x 2", "4 4", "mem=1G mem=2G", "4²", "0gb", "mem=1,5G", "cpu=2 8 CPUs", "cluster=a cluster=b"]
)
def test_what_would_lose_a_number_is_refused(gpus, words):
    assert gpus(f"--demo free {words}").status == 2


@given(st.integers(1, 400 * DAY))
def test_a_printed_duration_can_be_typed_back(seconds):
    for printed in (duration(seconds), exact_duration(seconds)):
        typed_back = job_of(f"8 time={printed} h100")
        assert (typed_back.seconds, typed_back.gpus, typed_back.shape.model) == (parse_duration(printed), 8, "h100")
        assert parse(f"watch 8 for {printed}").option("for") == printed.replace(" ", "")
    assert abs(parse_duration(duration(seconds)) - seconds) <= seconds / 3
    assert 0 <= seconds - parse_duration(exact_duration(seconds)) < 60


@given(st.integers(1, 5000 * 1024), st.integers(1, 20_000))
def test_printed_sizes_can_be_typed_back(mib, tenths):
    shape = job_of(f"8 mem={size(mib * MIB)} cpu={cpus(tenths * 100)}").shape
    assert (shape.gpus, size(shape.amounts["memory"]), cpus(shape.amounts["cpu"])) == (
        8,
        size(mib * MIB),
        cpus(tenths * 100),
    )


shapes = st.builds(
    Shape, st.integers(1, 3000), model=st.sampled_from([None, "l40s"]), gpu_memory_gb=st.none() | st.integers(1, 288)
) | st.builds(Shape, st.integers(1, 7), st.just("mig"), profile=st.sampled_from([None, "1g.10gb"]))


@given(shapes, st.integers(1, 2000))
def test_a_printed_request_can_be_typed_back(shape, nodes):
    role = Role(shape, nodes)
    assert job_of(role_text(role, one_per_node=True)).roles == (role,)


@pytest.mark.slow
def test_printed_names_can_be_typed_back(gpus):
    for row in gpus("--demo -o json").json["models"]:
        assert gpus(f"--demo nodes {row['model']} -o json").json["nodes"], row
        assert gpus(f"--demo free {row['model']} -o json").json["verdict"] != "never", row
    for row in gpus("--demo quota -o json").json["quotas"]:
        assert gpus(f"--demo quota {row['name']} -o json").json["quotas"], row
    for line in gpus("--demo queue").out.partition("Longest first")[2].splitlines()[2:-2]:
        assert gpus(f"--demo why {re.split('  +', line)[-1]} -o json").json["waiting"], line


@pytest.mark.parametrize(
    ("seconds", "words"), [(8 * HOUR - 180, "8 h"), (HOUR - 10, "1 h"), (DAY * 2 - HOUR, "1 d 23 h"), (0, "0 s")]
)
def test_durations_round_to_the_nearest(seconds, words):
    assert duration(seconds) == words


CLUSTER = [item for n in range(1, 6) for item in (node(f"gpu0{n}.lab.example"), pod(f"a/p{n}", f"gpu0{n}.lab.example"))]


@pytest.mark.parametrize(
    ("typed", "numbers"),
    [
        ("gpu[01-04]", "1234"),
        ("GPU0?", "12345"),
        ("gpu0[12]*", "12"),
        ("gpu01,gpu03", "13"),
        ("gpu[01-02].lab.example", "12"),
        ("gpu02", "2"),
        ("gpu02?", "2"),
        ("gpu0∗", "12345"),
    ],
)
async def test_every_question_finds_the_same_nodes(timeline, typed, numbers):
    bot, _ = await timeline(CLUSTER)
    expected = {f"gpu0{n}.lab.example" for n in numbers}
    assert {row["node"] for row in (await bot.reply(f"busy {typed}")).json()["holders"]} == expected
    assert {row["name"] for row in (await bot.reply(f"nodes {typed}")).json()["nodes"]} == expected
    if len(expected) == 1:
        assert {row["name"] for row in (await bot.reply(f"node {typed}")).json()["nodes"]} == expected
    await bot.ask(f"mute {typed} 1h")
    assert {name for name in bot.upstreams[0].items if bot.is_muted(name)} == expected
    await bot.ask(f"unmute {typed}")
    assert not bot.store.mutes
