"""sacct's output in its several forms, and logs that are neither that nor the Standard Workload Format."""

import json
from pathlib import Path

import pytest

from bot.sources.job_logs import read_job_log

TIMES = ["2026-12-01T00:00:00", "2026-12-01T00:10:00", "2026-12-01T01:10:00"]
ROWS = [
    ["JobID", "JobName", "User", "Submit", "Start", "End", "Timelimit", "AllocTRES", "State"],
    ["7", "a|b", "otter", *TIMES, "1-00:00:00", "cpu=4,gres/gpu:a100=2,gres/gpu=2", "COMPLETED"],
    ["7.batch", "batch", "", *TIMES, "", "cpu=4,gres/gpu=2", "COMPLETED"],
    ["8", "no-gpu", "otter", "2026-12-01T00:00:00", "2026-12-01T00:00:00", "Unknown", "UNLIMITED", "cpu=4", "RUNNING"],
]  # fmt: skip
DECEMBER = 1_796_083_200
AS_JSON = {
    "job_id": 7,
    "name": "a|b",
    "time": {
        "submission": DECEMBER,
        "start": DECEMBER + 600,
        "end": DECEMBER + 4200,
        "limit": {"set": True, "number": 1440},
    },
    "tres": {"allocated": [{"type": "cpu", "name": "", "count": 4}, {"type": "gres", "name": "gpu", "count": 2}]},
}


def in_columns(rows):
    return "\n".join(" ".join(cell.rjust(34) for cell in row) for row in [rows[0], ["-" * 34] * 9, *rows[1:]])


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(map("|".join, ROWS)),
        "\r\n".join("|".join(row) + "|" for row in ROWS),
        "\n".join(",".join(f'"{cell}"' for cell in row) for row in ROWS),
        in_columns(ROWS),
        json.dumps({"jobs": [AS_JSON]}),
    ],
)
def test_every_form_of_sacct_gives_the_same_job(text):
    Path("log").write_text(text)
    (job,) = read_job_log("log").jobs
    assert (job.id, job.name, job.gpus, job.limit) == ("7", "a|b", 2, 86400)
    assert (job.submitted, job.wait, job.ended - job.started) == (DECEMBER, 600, 3600)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("JobID|State\n1|FAILED", "no column submit"),
        ("1 2 3", "line 1 has 3 of the 18 fields"),
        ("; only a header", "holds no job"),
        ("JobID|Submit|Start|End|NCPUS\n1|soon|||1", "“soon” is not a time"),
        ('{"nodes": []}', "not sacct's output"),
    ],
)
def test_a_bad_log_is_refused_with_its_cause(gpus, text, cause):
    Path("log").write_text(text)
    run = gpus("backtest log")
    assert run.status == 2 and cause in run.err
