"""Random queues on a real Slurm with backfill running. Scripts are judged behind each, and then really submitted.

Many are submitted at once: their QOS books no nodes, and those that start end at once, so none keeps another out.
"""

import random
import re
import time
from collections import Counter

import pytest

from bot.sources import process
from tests.support.machine import until
from tests.support.slurm_lab import running_lab

QUEUES, SCRIPTS_EACH = range(5), 24
GPUS = {"a100": 4, "h100": 8}
NODES = {"a100": [f"a100-0{number}" for number in range(1, 6)], "h100": [f"h100-0{number}" for number in range(1, 4)]}
RULES = [
    "scontrol create PartitionName=urgent Nodes=a100-[01-02] PriorityTier=5 MaxTime=2-0",
    "scontrol create PartitionName=short Nodes=h100-[01-03] DefaultTime=45 MaxTime=2-0",
    "sacctmgr -i add qos probe Flags=NoReserve",
    "sacctmgr -i modify user news set qos+=probe",
]


@pytest.fixture(scope="module")
def lab():
    with running_lab(seeded=False) as lab:
        for rule in RULES:
            assert lab.run(*rule.split()).returncode == 0, rule
        yield lab


def submit(lab, options, user="games"):
    done = lab.run("sbatch", "--parsable", "-o/dev/null", *options.split(), "--wrap", "exec sleep 3600", user=user)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def fill(lab, dice):
    """Every node is left with some GPUs free, but not all. Returns the id of one job."""
    jobs = [submit(lab, "-w plain-01 --gres=gpu:2 -q capped -t 600")]  # which uses up that QOS
    for model, nodes in NODES.items():
        for node in nodes:
            held = dice.randrange(1, GPUS[model] * 3 // 4 + 1)
            parts = [held] if held == 1 or dice.random() < 0.6 else [1, held - 1]
            for gpus in parts:
                minutes = dice.choice([*range(70, 900, 20), 2000, 2400])  # the last are beyond backfill's window
                jobs.append(submit(lab, f"-p {model} -w {node} --gres=gpu:{gpus} -t {minutes}"))
    until(lambda: not lab.run("squeue", "-h", "-t", "PD").stdout)
    return jobs[0]


def queue_up(lab, dice, running):
    def whole_nodes(model):
        return f"-p {model} --gres=gpu:{GPUS[model]} -t {dice.choice([60, 240, 600])}"

    for model in GPUS:
        for kept_back in ("--hold", f"-d afterok:{running}", "--begin=now+20hours"):
            submit(lab, f"{whole_nodes(model)} -N2 {kept_back}")
        submit(lab, f"-p {model} --gres=gpu:2 -q capped -t 600")
    runnable = [
        whole_nodes("a100") + " -N2",
        whole_nodes("a100") + " -N3",
        whole_nodes("a100") + " --array=1-3",
        whole_nodes("a100") + " --array=1-9%2",
        whole_nodes("a100") + " --exclude=a100-[01-02]",
        whole_nodes("h100"),
        whole_nodes("h100") + " -N2",
        whole_nodes("h100") + " -w h100-03",
        "-p h100 --gres=gpu:7 -t 120",
        "-p h100 --gres=gpu:1 --mem=255500 -t 300",
        "-p a100,h100 --gres=gpu:4 -c32 -t 300",
        "-p a100 --exclusive -t 200",
        "-p h100 -N2 --ntasks-per-node=32 -t 200",
    ]
    for options in dice.sample(runnable, 7):
        submit(lab, options)
    after_a_round(lab)


def random_options(dice):
    partition = dice.choice(["a100", "a100", "a100", "h100", "h100", "a100,h100", "urgent", "short"])
    options = [
        "-q probe",
        f"-p {partition}",
        f"-N {dice.choice([1, 1, 1, 2, 2, 3])}",
        f"--gres=gpu:{dice.choice([1, 1, 2, 2, 3])}",
    ]
    minutes = dice.choice([None, 30, 220, 500, 700, 1000, 1400, 2800])
    return [*options, f"-t {minutes}"] if minutes else options


def rounds(lab):
    return int(re.search(r"Total cycles: *(\d+)", lab.run("sdiag").stdout.partition("Backfilling stats")[2])[1])


def after_a_round(lab):
    """Until backfill has been through the queue as it is now."""
    before = rounds(lab)
    until(lambda: rounds(lab) > before)


def written(lab, name, options):
    script = lab.folder / f"{name}.sh"
    script.write_text("\n".join(["#!/bin/sh", *(f"#SBATCH {option}" for option in options), "true\n"]))
    return script


def really_starting(lab, scripts):
    """Those that have started, once a whole round of backfill has started no more."""
    ids = {lab.run("sbatch", "--parsable", "-o/dev/null", it, user="news").stdout.strip(): it for it in scripts}

    def states():
        return dict(line.split() for line in lab.run("squeue", "-hu", "news", "-o", "%i %t").stdout.splitlines())

    before, waiting = None, states()
    while waiting and waiting != before:
        is_at_rest = set(waiting.values()) == {"PD"}
        if is_at_rest:
            after_a_round(lab)
        else:
            time.sleep(0.1)
        before, waiting = waiting if is_at_rest else None, states()
    lab.run("scancel", "-u", "news")
    until(lambda: not lab.run("squeue", "-hu", "news").stdout)
    return {script for job, script in ids.items() if job and job not in waiting}


def offered_minutes(document):
    limits = [
        re.search(r"time limit of (?:(\d+) d ?)?(?:(\d+) h ?)?(?:(\d+) min)?", it["text"])
        for it in document["remedies"]
    ]
    for days, hours, minutes in [map(int, found.groups(0)) for found in limits if found]:
        return (24 * days + hours) * 60 + minutes
    return None


def asking_once(run, tells_its_nodes):
    """The cluster stands still while its scripts are judged, so its settings and limits need be read only once."""
    replies = {}

    async def remembering(*argv, **options):
        if "%A %Y" in argv and not tells_its_nodes:  # as through slurmrestd before 23.02
            return b""
        if options.get("take") or argv not in replies:
            replies[argv] = await run(*argv, **options)
        return replies[argv]

    return remembering


def test_no_verdict_and_no_offered_limit_is_wrong(lab, gpus, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", lab.variables["SLURM_CONF"])
    seen, wrong, run = Counter(), [], process.run
    for seed in QUEUES:
        dice = random.Random(seed)
        queue_up(lab, dice, running=fill(lab, dice))
        queue = lab.run("squeue", "-o", "%i %P %r %b %l %S %e %N %Y").stdout
        monkeypatch.setattr(process, "run", asking_once(run, tells_its_nodes=seed % 2 == 0))
        noes, yeses, out_of_turn = [], [], []
        for number in range(SCRIPTS_EACH):
            options = random_options(dice)
            script = written(lab, f"{seed}-{number}", options)
            document = gpus("free user=news -o json -f", script).json
            seen[document["verdict"]] += 1
            # A job of a higher tier may put the others off, and so goes apart.
            to_start = out_of_turn if "-p urgent" in options else yeses
            {"fits": to_start, "unknown": []}.get(document["verdict"], noes).append(script)
            if minutes := offered_minutes(document):
                seen["by its time limit"] += 1
                to_start.append(written(lab, f"{seed}-{number}-later", [*options, f"-t {minutes + 10}"]))

        mistaken = really_starting(lab, noes)
        for scripts in (yeses, out_of_turn):
            mistaken |= set(scripts) - really_starting(lab, scripts)
        if mistaken:
            wrong += [queue, *(f"{it.name}, started: {it in noes}\n{it.read_text()}" for it in mistaken)]
        lab.run("scancel", "-t", "PD")
        lab.run("scancel", "-t", "R")
        until(lambda: not lab.run("squeue", "-h").stdout)
    print(dict(seen))
    assert not wrong, "\n".join(wrong)
    assert seen["unknown"] <= 0.1 * len(QUEUES) * SCRIPTS_EACH
    assert min(seen["fits"], seen["waits"]) >= 25 and seen["by its time limit"] >= 20
