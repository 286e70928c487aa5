"""Billing and the other limits, holds, and jobs without GPUs: by every route, beside what a real Slurm does."""

import json
import time
from pathlib import Path

import pytest

from tests.support.machine import until
from tests.support.slurm_lab import running_lab

PARTITIONS = """
PartitionName=billed Nodes=a100-[01-02] TRESBillingWeights="CPU=0.5,Mem=0.25G,GRES/gpu=4,GRES/gpu:a100=6"
PartitionName=unbilled Nodes=a100-[03-04]
"""
# Each QOS's limit, a job that it lets in, and one that it doesn't. 1 GPU, 2 CPUs and 8 GB are billed 13.
ONE = "-p billed --gres=gpu:a100:1 --mem=8G"
LIMITS = {
    "MaxTRESPerJob=billing=13": (f"{ONE} -c3", f"{ONE} -c4"),
    "MaxTRESPerJob=billing=9": ("-p billed --gres=gpu:1 --mem=8G -c2", f"{ONE} -c2"),
    "MaxTRESPerUser=billing=4": ("-p unbilled --gres=gpu:4 --mem=8G -c4", "-p unbilled --gres=gpu:1 --mem=8G -c5"),
    "MaxTRESPerNode=billing=13": (f"{ONE} -c2 -N2", f"{ONE} -c4 -N2"),
    "MinTRESPerJob=billing=14": (f"{ONE} -c4", f"{ONE} -c2"),
    "MaxTRESMinsPerJob=billing=130": (f"{ONE} -c2", f"{ONE} -c2 -t11"),
    "GrpTRESRunMins=gres/gpu=10": (f"{ONE} -c2", f"{ONE} -c2 -t11"),
    "GrpTRESRunMins=mem=81920": (f"{ONE} -c2", f"{ONE} -c2 -t11"),
    "MaxTRESPerJob=gres/gpu:a100=1": ("-p billed --gres=gpu:2 --mem=8G", "-p billed --gres=gpu:a100:2 --mem=8G"),
    "MaxSubmitJobsPerUser=2": (f"{ONE} --array=1", f"{ONE} --array=1-3"),
}


@pytest.fixture(scope="module")
def _lab():
    with running_lab(seeded=False) as lab:
        configure(lab, PARTITIONS)
        for number, limit in enumerate([*LIMITS, "GrpTRES=billing=26", "LimitFactor=2", "MaxJobs=0"]):
            manage(lab, f"add qos q{number} {limit}")
        manage(lab, f"modify user news,games,mail set qos+={','.join(f'q{n}' for n in range(len(LIMITS) + 3))}")
        yield lab


@pytest.fixture
def lab(_lab, gpus, monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_CONF", _lab.variables["SLURM_CONF"])
    (tmp_path / "token").write_text(_lab.variables["SLURM_REST_TOKEN"])
    rest = f'url = "{_lab.variables["SLURM_REST_URL"]}"\nuser = "nobody"\ntoken_file = "token"'
    (tmp_path / "rest.toml").write_text(f'[[clusters]]\nname = "slurm"\nkind = "slurm"\n{rest}')
    yield _lab
    _lab.run("scancel", "-p", "billed,unbilled,all")
    until(lambda: not _lab.run("squeue", "-h").stdout and "comp" not in _lab.run("sinfo", "-ho", "%t").stdout)


def configure(lab, lines):
    with open(lab.variables["SLURM_CONF"], "a") as file:
        file.write(lines)
    assert lab.run("scontrol", "reconfigure").returncode == 0


def manage(lab, words):
    done = lab.run("sacctmgr", "-i", *words.split())
    assert done.returncode == 0, done


def submit(lab, options, user="news", until_it_is=None):
    done = lab.run("sbatch", "--parsable", "-o", "/dev/null", *options.split(), "--wrap", "exec sleep 600", user=user)
    assert done.returncode == 0, done.stderr
    job = done.stdout.strip()
    until(lambda: (until_it_is or "RUNNING") in lab.run("squeue", "-hj", job, "-o", "%T %r").stdout)
    return job


def show_that_limits_bind(lab):
    submit(lab, f"-p unbilled -t5 -q q{len(LIMITS) + 2}", "games", until_it_is="QOS")


def saved(lab):
    """slurmrestd's replies, as files."""
    headers = ["-H", "X-SLURM-USER-NAME: nobody", "-H", f"X-SLURM-USER-TOKEN: {lab.variables['SLURM_REST_TOKEN']}"]
    lists = {"slurm": ("nodes", "jobs", "partitions"), "slurmdb": ("qos", "associations")}
    urls = [f"{lab.variables['SLURM_REST_URL']}/{it}/v0.0.38/{name}" for it, names in lists.items() for name in names]
    Path("saved.json").write_text(lab.run("curl", "-sf", "--noproxy", "*", *headers, *urls).stdout)
    return ["--file", "saved.json"]


def verdicts(lab, gpus, options, user="news"):
    """Through the commands, slurmrestd and saved files."""
    Path("job.sh").write_text(f"#!/bin/sh\n#SBATCH -t10 {options}\n")
    routes = ([], ["--config", "rest.toml"], saved(lab))
    return [gpus(f"free -f job.sh user={user} -o json", *route).json["verdict"] for route in routes]


def assert_agrees(lab, gpus, options, starts, user="news"):
    expected = [["fits"] * 3] if starts else [["waits"] * 3, ["never"] * 3]
    assert verdicts(lab, gpus, options, user) in expected, options
    assert lab.starts(["-t10", *options.split()], user) == starts, options
    until(lambda: "comp" not in lab.run("sinfo", "-ho", "%t").stdout)


def test_a_limit_is_in_doubt_through_slurmrestd_until_a_job_waits_at_one(lab, gpus):
    assert verdicts(lab, gpus, f"{ONE} -c4 -q q0") == ["never", "unknown", "never"]
    assert verdicts(lab, gpus, f"{ONE} -c2 -q q0") == ["fits"] * 3


def test_each_limit_of_a_qos(lab, gpus):
    show_that_limits_bind(lab)
    for number, (within, beyond) in enumerate(LIMITS.values()):
        assert_agrees(lab, gpus, f"{within} -q q{number}", starts=True)
        assert_agrees(lab, gpus, f"{beyond} -q q{number}", starts=False)


def test_running_jobs_use_up_billing_and_a_qos_may_scale_an_account_s_limit(lab, gpus):
    show_that_limits_bind(lab)
    shared, doubling = f"-q q{len(LIMITS)}", f"-q q{len(LIMITS) + 1}"
    submit(lab, f"{ONE} -c2 -t10 {shared}", "games")
    assert_agrees(lab, gpus, f"{ONE} -c2 {shared}", starts=True)
    assert_agrees(lab, gpus, f"{ONE} -c4 {shared}", starts=False)
    manage(lab, "modify account nlp set GrpTRES=billing=12")
    assert_agrees(lab, gpus, f"{ONE} -c2", starts=False, user="mail")
    assert_agrees(lab, gpus, f"{ONE} -c2 {doubling}", starts=True, user="mail")


def test_at_the_latest_waits_for_the_job_without_gpus(lab, gpus):
    submit(lab, "-w a100-03 --gres=gpu:4 -c2 -t60")
    without_gpus = submit(lab, "-w a100-03 -c30 -t300")
    submit(lab, "-w a100-04 --gres=gpu:4 -c2 -t600")
    waiting = submit(lab, "-p unbilled --gres=gpu:4 -c16 -t10", until_it_is="Resources")
    planned = until(lambda: lab.run("squeue", "-hj", waiting, "-o", "%S").stdout.replace("N/A", "").strip())
    assert planned == lab.run("squeue", "-hj", without_gpus, "-o", "%e").stdout.strip()
    at = time.strftime("%H:%M", time.strptime(planned, "%Y-%m-%dT%H:%M:%S"))
    for route in ([], ["--config", "rest.toml"], saved(lab)):
        for words in ("free 4 cpu=16 partition=unbilled", f"why {waiting}"):
            out = gpus(words, *route).out
            assert "a100-03" in out and f"{at} at the latest" in out, out


def test_each_hold_says_who_can_release_it(lab, gpus):
    def why(job):
        return json.dumps(gpus(f"why {job} -o json").json["waiting"])

    requeued, special = (submit(lab, f"{ONE} -t10") for _ in range(2))
    lab.run("scontrol", "requeuehold", requeued)
    lab.run("scontrol", "requeuehold", "state=SpecialExit", special)
    by_admin = submit(lab, f"{ONE} -t10 --begin=now+1hour", until_it_is="BeginTime")
    lab.run("scontrol", "hold", by_admin)
    until(lambda: not lab.run("squeue", "-h", "-t", "CG").stdout)
    for job, owner_may in ((requeued, True), (special, True), (by_admin, False)):
        assert ("its owner can free it" if owner_may else "only an administrator") in why(job)
        assert (lab.run("scontrol", "release", job, user="news").returncode == 0) == owner_may


def test_max_tres_bills_only_the_dearest_resource(lab, gpus):
    """Last, because it changes the rule. Only the commands can read that: the other routes must work it out."""
    configure(lab, "PriorityFlags=MAX_TRES\n")
    show_that_limits_bind(lab)
    assert_agrees(lab, gpus, f"{ONE} -c18 -q q1", starts=True)
    assert_agrees(lab, gpus, f"{ONE} -c20 -q q1", starts=False)
