"""sbatch scripts, by sbatch's own rules, and the Slurm rules that only they or a full queue meet."""

import time
from pathlib import Path

import pytest

from bot.model.units import GIB, HOUR
from bot.sources.slurm.script import read_script
from tests.support.slurm_records import job, node, pending, wrapped


def script(*lines):
    return "\n".join(["#!/bin/bash", *(f"#SBATCH {line}" for line in lines), "srun train"])


@pytest.mark.parametrize(
    ("text", "nodes", "gpus", "cpus"),
    [
        (script("--gres=gpu"), 1, 1, 1),
        (script("-N2 --gres gpu:a100:4 -c 3", "--ntasks-per-node=2"), 2, 8, 6),
        (script("--gres=gpu:1", "--gres=gpu:2#4"), 1, 2, 1),
        (script("-n 8 --ntasks-per-node=4", "--gpus-per-task=1"), 2, 8, 4),
        (script("--nodes=2-4", "--gpus-per-n=2", "--cpus-per-gpu=5"), 2, 4, 10),
        (script("-N1 -n4 --tres-per-task=gres/gpu:1 --container-image x --oom-kill-step"), 1, 4, 4),
        (script("--nodes=2,4 --gres=gpu:1,tmpfs:10G"), 2, 2, 1),
        (script("-J {{ name }} -o ${OUT}/<job name>.log --mail-user=$USER@x -G2"), 1, 2, 1),
        (script("-n4 --ntasks-per-gpu=2"), 1, 2, 4),
        (script("-N1 -n40 --overcommit -G1"), 1, 1, 1),
        (script("-J 'a # b' -G 3"), 1, 3, 1),
        ("#!/bin/sh\n\n# x\n #SBATCH -N9\n##SBATCH -N8\n#SBATCH -G1\ncd x\n#SBATCH -N7", 1, 1, 1),
        (script("--gres=gpu:1", "hetjob", "-N2 --gres=gpu:4"), 3, 9, 1),
        (script("--gres=gpu:1", "hetjob # the workers", "-N2 --gres=gpu:4"), 3, 9, 1),
        (script("--gres=gpu:1", "HetJob -N2", "--gres=gpu:4"), 3, 9, 1),
        (script("--cluster=hpc --time=-1 -G2 --comment ''"), 1, 2, 1),
        (script("--spread-segments --consolidate-segments --resources=flat:2 --mem-update=20@5 -G2"), 1, 2, 1),
        (script("--image docker:a/b:1 --uenv=env/24:v1 --view=default --x11 -G2", "--nvmps", "-c 3"), 1, 2, 3),
    ],
)
def test_directives(text, nodes, gpus, cpus):
    read = read_script(text)
    assert (read.members, read.gpus, read.shape.amounts["cpu"]) == (nodes, gpus, 1000 * cpus)


def test_units():
    read = read_script(script("-G1 --mem=2048", "-t 10:00"))
    assert (read.shape.amounts["memory"], read.seconds) == (2 * GIB, 600)
    for no_limit in ("0", "-1", "UNLIMITED"):
        assert read_script(script(f"-G1 -t {no_limit}")).seconds == 365 * 24 * HOUR
    assert read_script(script("-G1 -t 60", "hetjob", "-G1 -t 120")).seconds == 2 * HOUR


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (script("-G1 stray"), "would refuse “stray”"),
        (script("-G1 --partion=a"), "no option --partion; the nearest is --partition"),
        (script("-G1 --tiem=5"), "the nearest is --time"),
        (script("-G1 --cpus_per_task=4"), "the nearest is --cpus-per-task"),
        (script("-G1 --memory=4G"), "the nearest is --mem"),
        (script("--gpu=1"), "several options"),
        (script("-G1 --image=a stray"), "would refuse “stray”"),
        (script("--gpus=many"), "takes"),
        (script("-G1 --mem=1G --mem-per-cpu=1G"), "only one of"),
        (script("-N1 --gpus-per-node=2 --gpus=8"), "8 GPUs in all"),
        (script("-N2 -n40 --ntasks-per-node=8 -G2"), "40 tasks don't fit"),
        (script("-G1 -t soon"), "not a time"),
        (script("-G1 --hint=fast"), "would refuse “--hint=fast”"),
        (script("--gpus-per-task=1"), "needs --ntasks"),
        (script("-n2 -G6 --gpus-per-task=1"), "don't make the GPUs"),
        (script("--exclusive --mem-per-gpu=9G"), "needs a number of GPUs"),
        (script("-G1 -N 4-2"), "smaller number first"),
        (script("--gres=gpu:{{ gpus | int }}"), r"fill in “--gres=gpu:{{ gpus \| int }}”"),
        (script("-G1", "-A <your project>"), "fill in “--account=<your project>”"),
        (script("-G1 -p ${PARTITION}"), "fill in “--partition="),
        (script("--gres=$GRES"), "fill in “--gres="),
        (script("{{ more }}"), "fill in “{{ more }}”"),
        ("#!/bin/sh\n#SBATCH -G1\n{% if big %}\n#SBATCH -N8", "fill in “{% if big %}”"),
        (script("--tiem=soon -p <cpu> --exclude=a 'stray") + "\n#SBATCH -c2", "it asks for no GPUs$"),
        (script("--gres=gpu:0"), "it asks for no GPUs$"),
        ("#!/bin/sh\nmodule load x\n#SBATCH -G1", "after a command"),
    ],
)
def test_refusals(text, cause):
    with pytest.raises(ValueError, match=cause):
        read_script(text)


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        ("--gres=gpu:2 --mem=1G", "fits"),
        ("--gres=gpu:2", "unknown"),  # the default memory may be all of it
        ("--gres=gpu:2 --mem=1G --exclusive", "waits"),
        ("--gres=gpu:2 --mem=1G -C 'fast&(ib|eth)'", "fits"),
        ("--gres=gpu:2 --mem=1G -C slow", "never"),
        ("--gres=gpu:2 --mem=1G --hold", "waits"),
        ("--gres=gpu:2 --mem=1G -L solver", "unknown"),
        ("--gres=gpu:2 -c 8 --mem-per-cpu=40G", "never"),
    ],
)
def test_a_script_on_a_node_in_use(slurm, lines, verdict):
    Path("job.sh").write_text(script(lines))
    busy = node("g", 1, ["MIXED"], alloc_cpus=2, alloc_memory=1000, features=["fast", "ib"])
    assert slurm("free -f job.sh -o json", nodes=[busy], jobs=[job(1, "g", 1)]).json["verdict"] == verdict


def test_a_site_s_own_option_is_named_and_changes_nothing(slurm):
    Path("job.sh").write_text(script("-G1 --mem=1G --uenv=pytorch/v2"))
    answer = slurm("free -f job.sh -o json", nodes=[node("g")]).json
    assert (answer["verdict"], answer["unchecked"]) == ("fits", ["--uenv"])
    assert "I don't know --uenv" in slurm("free -f job.sh", nodes=[node("g")]).out


def test_planned_and_completing_nodes_are_not_offered(slurm):
    planned = pending(1, None, scheduled_nodes="g", start_time=wrapped(int(time.time()) + 8 * HOUR))
    reply = {"nodes": [node("g", state=["IDLE", "PLANNED"])], "jobs": [planned]}
    verdicts = [slurm(f"free 3 {words} -o json", **reply).json["verdict"] for words in ("time=12h", "time=7h", "")]
    assert verdicts == ["waits", "fits", "waits"]
    said = slurm("free 3 time=12h", **reply).out
    assert "start now with a time limit of 7 h" in said and "any moment" not in said
    assert slurm("free -o json", nodes=[node("g", state=["IDLE", "COMPLETING"])]).json["verdict"] == "waits"


def test_a_used_up_limit_on_nodes_leaves_only_the_node_in_use(slurm):
    qos = {"name": "normal", "limits": {"max": {"tres": {"per": {"user": [{"type": "node", "count": 1}]}}}}}
    reply = {"nodes": [node("g", 1), node("h")], "jobs": [job(1, "g", 1, qos="normal")], "qos": [qos]}
    reply["associations"] = [{"account": "lab", "user": "otter"}]
    assert [fit["node"] for fit in slurm("free 1 user=otter -o json", **reply).json["fits"]] == ["g"]
    assert slurm("free 4 user=otter -o json", **reply).json["verdict"] == "waits"


def test_arrays_and_heterogeneous_jobs_are_one_job_each(slurm):
    tasks = [
        job(11, "g", 1, array_job_id=10, array_task_id=1),
        pending(10, "gres/gpu:1", array_job_id=10, array_task_string="2-3"),
    ]
    components = [job(20 + n, name, 2, het_job_id=20, het_job_offset=n) for n, name in enumerate("gh")]
    reply = {"nodes": [node("g", 3), node("h", 2)], "jobs": tasks + components}
    for name, expected in (("10_1", ("10", 3, 1, 3)), ("21", ("20", 2, 2, 4))):
        (whole,) = slurm(f"job {name} -o json", **reply).json["jobs"]
        assert (whole["id"], whole["members"], whole["running"], whole["gpus"]) == expected
    (row,) = slurm("nodes partitions -o json", **reply).json["partitions"]
    assert (row["name"], row["free"], row["waiting_jobs"]) == ("main", 3, 2)
