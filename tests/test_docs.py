"""The manual's commands run, its configs load, and it leaves nothing out."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from bot import config
from bot.questions.registry import questions
from bot.sources.config_file import load_config
from handlers.cli import command_line

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
MANUAL = "\n".join(PAGES.values())
CONFIGS = [*re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL), (ROOT / "manifests/gpus.toml").read_text()]


@pytest.mark.parametrize("words", re.findall(r"(?m)^\$ gpus (.*)", MANUAL))
@pytest.mark.slow
def test_commands_run(gpus, words):
    run = gpus(words)
    assert (run.status, run.err) == (0, "") and run.out


@pytest.mark.parametrize("text", CONFIGS, ids=range(len(CONFIGS)))
def test_configs_load(tmp_path, text):
    (tmp_path / "gpus.toml").write_text(text)
    assert (load_config("gpus.toml") == config.Config()) == ("cache_ttl" in text)  # that one lists the defaults


def test_every_key_and_option_is_documented():
    sections = [*config.Section.__subclasses__(), config.Kubernetes, config.Slurm]
    keys = {key for section in sections for key in section.__struct_fields__}
    assert not keys - set(re.findall(r"\w+", PAGES[ROOT / "docs/configuration.md"]))
    flags = {a.option_strings[0] for a in command_line._parser()._actions if a.option_strings}
    assert not flags - {"-h"} - set(re.findall(r"-[\w-]+", MANUAL))


def test_every_question_is_documented():
    commands = set(re.findall(r"`(\w+)", PAGES[ROOT / "docs/questions.md"]))
    assert questions().keys() - commands == {"overview", "home", "snooze"}  # which nobody types


def test_every_question_is_in_help_or_behind_a_button():
    without_help = {verb for verb, question in questions().items() if not (question.examples or question.more_examples)}
    assert without_help == {"help", "home", "snooze"}


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", text):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
            if anchor:
                assert re.search(rf"(?im)^#+ {anchor.replace('-', ' ')}$", (page.parent / target).read_text())


@pytest.mark.slow
def test_the_wheel_answers_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "install", "--no-deps", "--no-index", "--no-build-isolation", "--target", "site", ROOT], check=True
    )
    assert (tmp_path / "site/handlers/preview/static/app.js").exists()
    code = "import handlers.cli as cli; print(cli.__file__); cli.main(['--version']); cli.main(['--demo'])"
    origin, version, verdict = subprocess.check_output([sys.executable, "-c", code], cwd="site", text=True).split("\n")[
        :3
    ]
    assert origin.startswith(str(tmp_path)) and "GPUs are free" in verdict
    assert version == f"gpus {tomllib.loads((ROOT / 'pyproject.toml').read_text())['project']['version']}"
