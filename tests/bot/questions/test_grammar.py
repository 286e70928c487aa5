import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.errors import InputError
from bot.model import Shape, Toleration
from bot.model.units import GIB, HOUR
from bot.questions.parsing.grammar import parse


@pytest.mark.parametrize(
    "text",
    [
        "free 4 h100",
        "FREE 4 H100",
        "free 4xH100",
        "free 4 x h100",
        "free 4×H100",
        "free h100:4",
        "free h100x4",
        "free gpu:h100:4",
        "free 4 h100 GPUs?",
        "`free 4 h100`",
        "free\u00a04 “h100”",
        "4 h100",
        "free ４ h100",
    ],
)
def test_a_request_as_people_type_it(text):
    assert parse(text).job.shape == Shape(gpus=4, model="h100")


@pytest.mark.parametrize(
    ("words", "fields"),
    [
        ("", {}),
        ("80 GB", {"gpu_memory_gb": 80}),
        ("2 a100-80gb", {"gpus": 2, "model": "a100", "gpu_memory_gb": 80}),
        ("2 rtx 4090", {"gpus": 2, "model": "rtx 4090"}),
        ("2 mig-1g.10gb", {"gpus": 2, "kind": "mig", "profile": "1g.10gb"}),
        ("cpu=1.5 mem = 64Gi pack", {"amounts": {"cpu": 1500, "memory": 64 * GIB}}),
        ("tolerate=a=B:NoExecute tolerate=c", {"tolerations": (Toleration("a", "B", "NoExecute"), Toleration("c"))}),
    ],
)
def test_options(words, fields):
    assert parse(f"free {words}").job.shape == Shape(**fields)


@pytest.mark.parametrize(("limit", "hours"), [("1-12", 36), ("90", 1.5), ("8:00:00", 8), ("1h30m", 1.5)])
def test_a_time_limit_and_the_rest_of_a_job(limit, hours):
    job = parse(f"free 4 nodes=3 time={limit} user=Otter partition=a,b").job
    assert (job.seconds, job.user, job.partitions, job.members, job.gpus) == (hours * HOUR, "Otter", ("a", "b"), 3, 12)


@pytest.mark.parametrize("typed", ["<http://wrk-3.lab.org|wrk-3.lab.org>", "<http://wrk-3.lab.org>", "‘wrk–3.lab.org’"])
def test_slack_s_links_and_typography_are_undone(typed):
    assert parse(f"node {typed}").words == ("wrk-3.lab.org",)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("bussy", "Did you mean busy?"),
        ("free 0", "from 1 to"),
        ("free -2", "from 1 to"),
        ("free 1.5", "whole number"),
        ("free 2 4", "more than one number"),
        ("free partiton=x", "Did you mean partition="),
        ("free mem=lots", "mem=64G"),
        ("free time=soon", "not a duration"),
        ("health now", "“now”"),
        ("free " + "x" * 2000, "too long"),
    ],
)
def test_mistakes_are_named(text, complaint):
    with pytest.raises(InputError) as error:
        parse(text)
    assert complaint in str(error.value)


fragments = st.sampled_from(
    [
        "free",
        "watch",
        "node",
        "mute",
        "4",
        "x",
        "h100",
        ":",
        "=",
        "cpu=",
        "mem=",
        "time=",
        "page=",
        "cluster=",
        "tolerate=",
        "<",
        "|",
        ">",
        "&amp;",
        "`",
        "٣",
        "²",
        "-",
        ".",
        "9" * 30,
        "gb",
        " ",
        " ",
        " ",
    ]
)


@given(st.sampled_from(["", "free ", "watch ", "busy "]), st.lists(fragments).map("".join) | st.text())
def test_any_text_parses_or_is_refused_in_words(verb, text):
    try:
        command = parse(verb + text)
    except InputError as error:
        assert str(error)
    else:
        assert command.page >= 1 and (command.job is None or command.job.gpus >= 1)


@pytest.mark.parametrize("text", ["", "free 4xH100 mem=8G cluster=a page=2", "busy -v n1", "mute a* 4h new fan=2"])
def test_a_command_survives_the_trip_through_a_button(text):
    assert parse(str(parse(text))) == parse(text)
