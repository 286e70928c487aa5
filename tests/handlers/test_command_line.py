"""Which words are a command, and which a question."""

import pytest


@pytest.mark.parametrize("words", ["--config c.toml doctor", "doctor --config c.toml"])
def test_options_may_stand_before_or_after_a_command(gpus, tmp_path, words):
    (tmp_path / "c.toml").write_text("cache_tll = 1")
    run = gpus(words, "--demo")
    assert run.status == 2 and "FAIL  config: c.toml: unknown key `cache_tll`" in run.out


@pytest.mark.parametrize(
    ("words", "mistake"),
    [
        ("backtest", "Give one file: gpus backtest FILE"),
        ("backtest a b", "Give one file: gpus backtest FILE"),
        ("state copy gpus.db", "Try: gpus state copy FILE postgresql://"),
    ],
)
def test_a_command_with_the_wrong_words_gets_one_line(gpus, words, mistake):
    status, out, err = gpus(words, "--demo")
    assert (status, out, err.count("\n")) == (2, "", 1) and mistake in err


@pytest.mark.parametrize(
    ("words", "command"),
    [
        ("state of wrk-3", "node wrk-3"),
        ("serve me 4 gpus", "free 4"),
        ("doctor who is using wrk-3", "busy wrk-3"),
    ],
)
def test_a_question_may_begin_with_the_name_of_a_command(gpus, words, command):
    assert gpus(words, "--demo").out.startswith(f"Understood as: {command}\n")


def test_words_after_a_command_that_make_no_question_point_to_the_command(gpus):
    run = gpus("serve gpus.toml --demo")
    assert run.status == 2 and run.err.splitlines()[1] == "  gpus serve"


@pytest.mark.parametrize("words", ["--demo serve --config c.toml", "--config c.toml serve --demo"])
def test_serve_takes_its_options_from_either_side(gpus, tmp_path, words):
    (tmp_path / "c.toml").write_text("cache_tll = 1")
    assert gpus(words).err.startswith("gpus: c.toml: unknown key `cache_tll`")
