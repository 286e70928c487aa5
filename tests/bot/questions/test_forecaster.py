"""No plan is made that would be outdated at once."""

import os
import time

import pytest

from bot.forecast import outlook_of
from bot.questions import forecaster
from handlers.cli.command_line import main
from tests.support.slurm_records import as_json, job, node, pending


@pytest.mark.parametrize(("age", "plans"), [(0, 1), (3600, 0)])
def test_a_saved_file_is_planned_once_and_only_while_it_is_recent(tmp_path, monkeypatch, capsys, age, plans):
    saved_at = int(time.time()) - age
    jobs = [job(1, "g", 4, start_time=saved_at, end_time=saved_at + 7200), pending(2, "gres/gpu:2")]
    path = tmp_path / "slurm.json"
    path.write_bytes(as_json(nodes=[node("g", 4)], jobs=jobs))
    os.utime(path, (saved_at, saved_at))
    made = []

    def counted(*arguments):
        made.append(outlook_of(*arguments))
        return made[-1]

    monkeypatch.setattr(forecaster, "outlook_of", counted)
    main(["--file", str(path), "when", "2"])
    assert len(made) == plans
    assert ("should start" in capsys.readouterr().out) == bool(plans)
