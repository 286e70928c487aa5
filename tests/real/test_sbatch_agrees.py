"""Generated sbatch scripts, each judged and then really submitted to a busy cluster where nothing waits."""

import random
import time
from collections import Counter

import pytest

from bot.sources import process
from tests.support.machine import until
from tests.support.slurm_lab import running_lab

SCRIPTS = 150
RESERVE = "scontrol create reservation duration=10:00:00 ReservationName"
RULES = [
    "scontrol create PartitionName=whole Nodes=a100-[03-05] OverSubscribe=EXCLUSIVE MaxTime=2-0",
    "scontrol create PartitionName=lean Nodes=a100-[01-02],h100-02 MaxMemPerCPU=4000 DefMemPerCPU=3000 MaxTime=4:00:00",
    "scontrol create PartitionName=l40 Nodes=l40-[01-03] MaxTime=2-0",
    "sacctmgr -i add qos big MinTRESPerJob=gres/gpu=4",
    "sacctmgr -i add qos onenode MaxTRESPerUser=node=1",
    "sacctmgr -i add qos brief MaxTRESMinsPerJob=gres/gpu=300",
    "sacctmgr -i add qos spent GrpTRESMins=gres/gpu=0",
    "sacctmgr -i modify user news set qos+=big,onenode,brief,spent",
    "sacctmgr -i modify user news set MaxTRES=gres/nic=2",
    f"{RESERVE}=ours nodes=a100-05,l40-03 accounts=vision starttime=now",
    f"{RESERVE}=theirs nodes=plain-01 users=mail starttime=now",
    f"{RESERVE}=later nodes=h100-03 users=news starttime=now+2hours",
]
RUNNING = [
    "-w a100-01 --gres=gpu:1 -c4 -q onenode -J first",
    "-w a100-02 --gres=gpu:2 -c28 --mem=20G",
    "-w a100-03 --gres=gpu:1 --mem=200G -L solver:2",
    "-w h100-01 --gres=gpu:5 -c8",
    "-w h100-02 --gres=gpu:2 -c2",
    "-w l40-01 --gres=gpu:1,nic:1,scratch:60G -c13 --mem=60G",
]
PARTITIONS = {
    "a100": ["-p a100", "-p a100", "-p a100,h100", "-p lean", "-p whole", "-C ib", "-p a100 --reservation=ours"],
    "h100": ["--partition=h100", "--partition=h100", "-p a100,h100", "-C hopper"],
    "l40": ["-p l40", "-p l40", "-p l40", "-p l40,lean", "-p l40 --reservation=ours"],
}
CORES = ["--hint=nomultithread", "--threads-per-core=1", "--ntasks-per-core=1", "--hint=compute_bound", "", "", ""]
CPUS = [f"{cpus} {cores}" for cpus in ("", "", "-c 2", "-c 3", "--cpus-per-task=6", "-c 10") for cores in CORES]
CPUS += ["--cpus-per-gpu=4"] * len(CORES)
MEMORY = ["", "", "", "--mem=16G", "--mem=100G", "--mem-per-cpu=8G", "--mem-per-gpu=30000", "--mem=0"]
TIMES = ["-t 30", "--time=90:00", "--time=3:00:00", "-t 0-12", "-t 30-0 --time-min=60"]
EXTRAS = [
    "--exclusive", '--constraint="ampere&ib"', "-L solver", "--licenses=solver:2", "--qos=big", "-q onenode",
    "-q brief", "-q spent", "--exclude=a100-[04-05]", "--tmp=50G", "--tmp=200G", "--hold", "--begin=now+1hour",
    "--begin=now", "-d afterok:1", "-d singleton -J first", "-d singleton -J ${NAME}", "--overcommit",
    "--gres-flags=enforce-binding", "--sockets-per-node=4", "--threads-per-core=2", "--reservation=theirs",
    "--reservation=later", "--reservation=our", "-p A100", "-p a100,h10", "-C 'ib|ampre'", "-A Vision", "-A vison",
    "-q bigg",
]  # fmt: skip


def random_script(dice):
    model = dice.choice(list(PARTITIONS))
    typed, count, nodes = dice.choice(["", f"{model}:"]), dice.choice([1, 1, 2, 2, 3, 4, 6]), dice.choice([1, 1, 2, 3])
    other = dice.choice(["", "", "nic:1,", "nic:2,", "scratch:50G,"]) if model == "l40" else ""
    per_node, total = f"--gres={other}gpu:{typed}{count}", dice.randint(nodes, 10)
    layouts = [
        f"--nodes={nodes} {per_node}",
        f"-N {nodes} --gpus-per-node {typed}{count}",
        f"-N{nodes} --ntasks-per-node={count} --gpus-per-task={typed}1",
        f"--nodes {nodes} -G {typed}{total}  # in all",
        f"--gpus={typed}{total}",
        f"-n {total} --gpus-per-task={typed}1",
        f"-n {dice.choice([1, 2, total])} -G {typed}{total}",
        f"-n {total} {per_node}",
        f"-N {nodes} -n {total} {per_node}",
        f"-n {max(total, count)} --ntasks-per-node={count} --gpus-per-task={typed}1",
        f"-N {nodes}-3 {per_node}",
        f"-N 1-{nodes} -n {total} --gpus-per-task={typed}1",
        f"-N {nodes} --exclusive -p {model}",
    ]
    lines = [dice.choice(choices) for choices in (PARTITIONS[model], layouts, CPUS, MEMORY, TIMES)]
    if dice.random() < 0.4:
        lines.append(dice.choice(EXTRAS))
    directives = "\n".join(f"#SBATCH {line}" for line in lines if line)
    return f"#!/bin/sh\n{directives}\n##SBATCH --gres=gpu:99\n\nexec sleep 600\n#SBATCH --nodes=99\n"


def make_busy(lab):
    for rule in RULES:
        assert lab.run(*rule.split()).returncode == 0, rule
    for options in RUNNING:
        submit = ("sbatch", "-o", "/dev/null", "-t", "6:00:00", *options.split(), "--wrap", "exec sleep 3600")
        assert lab.run(*submit, user="news").returncode == 0, options
    until(lambda: lab.run("squeue", "-h", "-t", "R").stdout.count("\n") == len(RUNNING))


@pytest.fixture(scope="module")
def _lab():
    with running_lab(seeded=False, more_nodes=True) as lab:
        make_busy(lab)
        yield lab


def really_starts(lab, script, is_expected_to):
    """Slurm looks at a job as it arrives, and starts it or gives it a reason. Backfill may start it after all."""
    submitted = lab.run("sbatch", "--parsable", "-o", "/dev/null", script, user="news")
    if submitted.returncode:
        return False
    job, patience = submitted.stdout.strip(), time.monotonic() + 5

    def settled_state():
        state, reason = lab.run("squeue", "-hj", job, "-o", "%T %r").stdout.strip().split(" ", 1)
        may_yet_start = state == "PENDING" and (is_expected_to or reason == "None") and time.monotonic() < patience
        return None if may_yet_start else state

    started = until(settled_state) == "RUNNING"
    lab.run("scancel", job)
    if started:
        until(lambda: not lab.run("squeue", "-hj", job).stdout and "comp" not in lab.run("sinfo", "-ho", "%t").stdout)
    return started


def ask_slurm_once(monkeypatch):
    """Every script meets the same cluster, since each is gone before the next comes."""
    replies, run = {}, process.run

    async def remembering(*argv, take=None, **options):
        if argv not in replies:
            replies[argv] = await run(*argv, **options)
        if take:
            take(replies[argv])
        return replies[argv]

    monkeypatch.setattr(process, "run", remembering)


def test_no_verdict_is_wrong(_lab, gpus, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", _lab.variables["SLURM_CONF"])
    ask_slurm_once(monkeypatch)
    dice, seen, wrong = random.Random(0), Counter(), []
    script = _lab.folder / "job.sh"
    for _ in range(SCRIPTS):
        script.write_text(random_script(dice))
        answer = gpus("free user=news -o json -f", script)
        verdict = answer.json["verdict"] if answer.out else "refused"  # which is right if sbatch refuses it too
        seen.update([verdict, *["fits on several nodes"] * (verdict == "fits" and len(answer.json["placement"]) > 1)])
        if verdict != "unknown" and really_starts(_lab, script, verdict == "fits") != (verdict == "fits"):
            wrong.append((verdict, answer.err, script.read_text()))
    print(dict(seen))
    assert not wrong
    assert seen["fits"] >= 30 and seen["waits"] >= 20 and seen["fits on several nodes"] >= 10
    assert seen["unknown"] <= 0.02 * SCRIPTS and seen["refused"] <= 0.03 * SCRIPTS


def test_switches_are_read(_lab, gpus, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", _lab.variables["SLURM_CONF"])
    assert "switch right" in gpus("node h100-03").out
    placement = gpus("free 1 a100 nodes=3 same=rack time=30 user=news -o json").json["placement"]
    assert sorted(row["node"] for row in placement) == ["a100-01", "a100-02", "a100-03"]
