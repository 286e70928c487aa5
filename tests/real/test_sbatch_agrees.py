"""Generated sbatch scripts, each judged and then really submitted. Half of them come behind a waiting queue."""

import random
import time
from collections import Counter

import pytest

from tests.support.machine import until
from tests.support.slurm_lab import running_lab

TWO_BACKFILL_ROUNDS = 2.5
RULES = [
    "scontrol create PartitionName=whole Nodes=a100-[03-05] OverSubscribe=EXCLUSIVE MaxTime=2-0",
    "scontrol create PartitionName=lean Nodes=a100-[01-02],h100-02 MaxMemPerCPU=4000 DefMemPerCPU=3000 MaxTime=4:00:00",
    "sacctmgr -i add qos big MinTRESPerJob=gres/gpu=4",
    "sacctmgr -i add qos onenode MaxTRESPerUser=node=1",
    "sacctmgr -i add qos brief MaxTRESMinsPerJob=gres/gpu=300",
    "sacctmgr -i add qos spent GrpTRESMins=gres/gpu=0",
    "sacctmgr -i modify user news set qos+=big,onenode,brief,spent",
]
RUNNING = [
    "-w a100-01 --gres=gpu:1 -c4 -q onenode",
    "-w a100-02 --gres=gpu:2 -c28 --mem=20G",
    "-w a100-03 --gres=gpu:1 --mem=200G -L solver:2",
    "-w h100-01 --gres=gpu:5 -c8",
    "-w h100-02 --gres=gpu:2 -c2",
]
WAITING = ["-p h100 -N3 --gres=gpu:8 -t 8:00:00", "-p a100 -w a100-[03-04] --gres=gpu:4 -t 8:00:00"]


def random_script(dice):
    model, count = dice.choice(["", "", "a100:", "h100:"]), dice.choice([1, 1, 2, 2, 3, 4, 6, 8])
    nodes = dice.choice([1, 1, 1, 2, 2, 3])
    gpus = [
        [f"--nodes={nodes}", f"--gres=gpu:{model}{count}"],
        [f"-N {nodes} --gpus-per-node {model}{count}"],
        [f"-N{nodes}", f"--ntasks-per-node={count}", f"--gpus-per-task={model}1"],
        [f"--nodes {nodes} -G {model}{nodes * count}  # in all"],
    ]
    cpus = [[], [], ["-c 2"], ["--cpus-per-task=6"], ["--cpus-per-gpu=4"]]
    memory = [[], [], ["--mem=16G"], ["--mem=100G"], ["--mem-per-cpu=8G"], ["--mem-per-gpu=40000"], ["--mem=0"]]
    partitions = [["-p a100"], ["--partition=h100"], ["-p a100,h100"], ["-p lean"], ["-p whole"], ["-C ib"]]
    extras = [["--exclusive"], ["-C hopper"], ['--constraint="ampere&ib"'], ["-L solver"], ["--licenses=solver:2"]]
    extras += [["--qos=big"], ["-q onenode"], ["-q brief"], ["-q spent"], ["--exclude=a100-[04-05]"], *[[]] * 10]
    times = [["-t 30"], ["--time=90:00"], ["--time=3:00:00"], ["-t 0-12"]]
    lines = [line for choices in (gpus, cpus, memory, partitions, extras, times) for line in dice.choice(choices)]
    directives = "\n".join(f"#SBATCH {line}" for line in lines)
    return f"#!/bin/sh\n{directives}\n##SBATCH --gres=gpu:99\n\nexec sleep 600\n#SBATCH --nodes=99\n"


@pytest.fixture(scope="module")
def _lab():
    with running_lab(seeded=False) as lab:
        for rule in RULES:
            assert lab.run(*rule.split()).returncode == 0, rule
        for options in RUNNING:
            hold(lab, f"-t 6:00:00 {options}", "news")
        until(lambda: lab.run("squeue", "-h", "-t", "R").stdout.count("\n") == len(RUNNING))
        yield lab


def hold(lab, options, user):
    done = lab.run("sbatch", "-o", "/dev/null", *options.split(), "--wrap", "exec sleep 3600", user=user)
    assert done.returncode == 0, done.stderr


def really_starts(lab, script, patience):
    submitted = lab.run("sbatch", "--parsable", "-o", "/dev/null", script, user="news")
    if submitted.returncode:
        return False
    job, deadline = submitted.stdout.strip(), time.monotonic() + patience
    while True:
        state, reason = lab.run("squeue", "-hj", job, "-o", "%T %r").stdout.split(" ", 1)
        is_settled = state != "PENDING" or reason.startswith(("QOS", "Partition", "Licenses"))
        if is_settled or time.monotonic() > deadline:
            break
        time.sleep(0.05)
    lab.run("scancel", job)
    until(lambda: not lab.run("squeue", "-hj", job).stdout and "comp" not in lab.run("sinfo", "-ho", "%t").stdout)
    return state == "RUNNING"


@pytest.mark.parametrize("behind_a_queue", [False, True])
def test_no_verdict_is_wrong(_lab, gpus, monkeypatch, behind_a_queue):
    monkeypatch.setenv("SLURM_CONF", _lab.variables["SLURM_CONF"])
    if behind_a_queue:
        for options in WAITING:
            hold(_lab, options, "mail")
        until(lambda: "(null)" not in _lab.run("squeue", "-h", "-t", "PD", "-o", "%Y").stdout)
    dice, seen, wrong = random.Random(behind_a_queue), Counter(), []
    script = _lab.folder / "job.sh"
    for _ in range(100):
        script.write_text(random_script(dice))
        document = gpus("free user=news -o json -f", script).json
        verdict = document["verdict"]
        patience = TWO_BACKFILL_ROUNDS if behind_a_queue else 0.3  # with no queue, Slurm starts it as it arrives
        started = really_starts(_lab, script, {"fits": 10, "unknown": 0}.get(verdict, patience))
        seen.update([verdict, *["fits on several nodes"] * (len(document["placement"]) > 1)])
        if verdict != "unknown" and started != (verdict == "fits"):
            wrong.append((verdict, [cause["text"] for cause in document["causes"]], script.read_text()))
    print(dict(seen))
    assert not wrong
    assert seen["fits"] >= 15 and seen["waits"] >= 10 and seen["fits on several nodes"] >= 5 and seen["unknown"] <= 25


def test_switches_are_read(_lab, gpus, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", _lab.variables["SLURM_CONF"])
    assert "switch right" in gpus("node h100-03").out
    placement = gpus("free 1 a100 nodes=3 same=rack time=30 user=news -o json").json["placement"]
    assert sorted(row["node"] for row in placement) == ["a100-01", "a100-02", "a100-03"]
