"""Accounting counts the tasks that the real controller has forgotten."""

from tests.support.machine import until
from tests.support.slurm_lab import running_lab

WORK = "case $SLURM_ARRAY_TASK_ID in 1|2) ;; 3) exit 1 ;; *) exec sleep 600 ;; esac"
OPTIONS = ("--parsable", "-t10", "-o/dev/null", "--mem=1G", "--gres=gpu:1", "--array=1-9%3", "--wrap", WORK)
COUNTS = ("total", "done", "failed", "running", "waiting", "cancelled", "may_be_short")


def test_an_array_is_counted_whole(gpus, monkeypatch):
    with running_lab(seeded=False, conf="MinJobAge=2") as lab:
        monkeypatch.setenv("SLURM_CONF", lab.variables["SLURM_CONF"])
        ids = {name: lab.run("sbatch", "-J", name, *OPTIONS, user="news").stdout.strip() for name in ("scan", "over")}

        def listed(*options):
            return sorted(lab.run("squeue", "-h", *options).stdout.split())

        until(lambda: listed("-nover", "-tR", "-o%K") == ["4", "5", "6"], timeout=60)
        lab.run("scancel", ids["over"])
        until(lambda: listed("-tall", "-o%T") == ["PENDING", "RUNNING", "RUNNING", "RUNNING"], timeout=90)
        for name, expected in (("scan", [9, 2, 1, 3, 3, 0, False]), ("over", [9, 2, 1, 0, 0, 6, False])):
            for words in (f"job {ids[name]}", f"why {name}", f"job {name[:2]}*"):
                tasks = gpus(f"{words} -o json").json["tasks"]
                assert [tasks[key] for key in COUNTS] == expected, words
