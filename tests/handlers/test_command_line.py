"""Which words are a command, and which a question."""

import pytest


@pytest.mark.parametrize("words", ["--config c.toml doctor", "doctor --config c.toml"])
def test_options_may_stand_before_or_after_a_command(gpus, tmp_path, words):
    (tmp_path / "c.toml").write_text("cache_tll = 1")
    run = gpus(words)
    assert run.status == 2 and "FAIL  config: c.toml: unknown key `cache_tll`" in run.out


@pytest.mark.parametrize(
    ("words", "mistake"),
    [
        ("backtest", "required: FILE"),
        ("backtest a b", "unrecognized arguments: b"),
        ("state copy gpus.db", "required: URL"),
        ("doctor prod", "unrecognized arguments: prod"),
    ],
)
def test_a_command_with_the_wrong_words_gets_one_line(gpus, words, mistake):
    status, out, err = gpus(words)
    assert (status, out, err.count("\n")) == (2, "", 1) and mistake in err


def test_a_question_may_begin_with_state(gpus):
    assert gpus("--demo state of wrk-3").out.startswith("Understood as: node wrk-3")
