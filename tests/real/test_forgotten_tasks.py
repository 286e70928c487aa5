"""Accounting counts the tasks that the real controller has forgotten."""

from tests.support.machine import until
from tests.support.slurm_lab import running_lab


def test_an_array_is_counted_whole(gpus, monkeypatch):
    with running_lab(seeded=False, conf="MinJobAge=2") as lab:
        monkeypatch.setenv("SLURM_CONF", lab.variables["SLURM_CONF"])
        work = "case $SLURM_ARRAY_TASK_ID in 1|2) ;; 3) exit 1 ;; *) exec sleep 600 ;; esac"
        options = ["--parsable", "-Jscan", "-t10", "-o/dev/null", "--mem=1G", "--gres=gpu:1", "--array=1-9%3"]
        array = lab.run("sbatch", *options, "--wrap", work, user="news").stdout.strip()

        def listed():
            return sorted(lab.run("squeue", "-h", "-tall", "-o%T").stdout.split())

        def counts(words):
            tasks = gpus(f"{words} -o json").json["tasks"]
            return [tasks[key] for key in ("total", "done", "failed", "running", "waiting", "cancelled")]

        until(lambda: listed() == ["PENDING", "RUNNING", "RUNNING", "RUNNING"], timeout=90)
        for words in (f"job {array}", "why scan", "job sc*"):
            assert counts(words) == [9, 2, 1, 3, 3, 0], words
        assert "may be short" not in gpus(f"job {array}").out

        lab.run("scancel", array)
        until(lambda: not listed(), timeout=90)
        for words in (f"job {array}", "why scan", "job sc*"):
            assert counts(words) == [9, 2, 1, 0, 0, 6], words
