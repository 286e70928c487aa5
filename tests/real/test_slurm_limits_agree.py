"""Billing and the other limits, holds, and jobs without GPUs: by every route, beside what a real Slurm does."""

import asyncio
import json
import time
from datetime import datetime
from pathlib import Path

import pytest

from bot.config import Slurm
from bot.model import Scope
from bot.sources.slurm.commands import Commands
from bot.sources.slurm.rest import Rest
from tests.support.machine import until
from tests.support.slurm_lab import running_lab

PARTITIONS = """
PartitionName=billed Nodes=a100-[01-05] TRESBillingWeights="CPU=0.5,Mem=0.25G,GRES/gpu=4,GRES/gpu:a100=6"
PartitionName=unbilled Nodes=a100-[03-04]
"""
# Each QOS's limit, a job that it lets in, and one that it doesn't. 1 GPU, 2 CPUs and 8 GB are billed 13.
ONE = "-p billed --gres=gpu:a100:1 --mem=8G"
LIMITS = {
    "MaxTRESPerJob=billing=13": (f"{ONE} -c3", f"{ONE} -c4"),
    "MaxTRESPerJob=billing=9": ("-p billed --gres=gpu:1 --mem=8G -c2", f"{ONE} -c2"),
    "MaxTRESPerUser=billing=4": ("-p unbilled --gres=gpu:2 --mem=8G -c4", "-p unbilled --gres=gpu:1 --mem=8G -c5"),
    "MaxTRESPerNode=billing=13": (f"{ONE} -c2 -N2", f"{ONE} -c4 -N2"),
    "MinTRESPerJob=billing=14": (f"{ONE} -c4", f"{ONE} -c2"),
    "MaxTRESMinsPerJob=billing=130": (f"{ONE} -c2", f"{ONE} -c2 -t11"),
    "GrpTRESRunMins=gres/gpu=10": (f"{ONE} -c2", f"{ONE} -c2 -t11"),
    "MaxTRESPerJob=gres/gpu:a100=1": ("-p billed --gres=gpu:2 --mem=8G", "-p billed --gres=gpu:a100:2 --mem=8G"),
    "MaxSubmitJobsPerUser=2": (f"{ONE} --array=1", f"{ONE} --array=1-3"),
}
LIVE = ([], ["--config", "rest.toml"])  # the commands, and slurmrestd
QOS = {f"q{number}": limit for number, limit in enumerate(LIMITS)}
QOS |= {"shared": "GrpTRES=billing=26", "double": "LimitFactor=2", "shut": "MaxJobs=0"}
QOS |= {"few": "MaxTRESPerUser=gres/gpu=5"}


@pytest.fixture(scope="module")
def _lab():
    with running_lab(seeded=False) as lab:
        configure(lab, PARTITIONS)
        for name, limit in QOS.items():
            manage(lab, f"add qos {name} {limit}")
        manage(lab, f"modify user news,games,mail set qos+={','.join(QOS)}")
        manage(lab, "modify account nlp set GrpTRES=billing=12")
        yield lab


@pytest.fixture
def lab(_lab, gpus, monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_CONF", _lab.variables["SLURM_CONF"])
    (tmp_path / "token").write_text(_lab.variables["SLURM_REST_TOKEN"])
    rest = f'url = "{_lab.variables["SLURM_REST_URL"]}"\nuser = "nobody"\ntoken_file = "token"'
    (tmp_path / "rest.toml").write_text(f'[[clusters]]\nname = "slurm"\nkind = "slurm"\n{rest}')
    yield _lab
    _lab.run("scancel", *_lab.run("squeue", "-ho", "%A").stdout.split())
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
    submit(lab, "-p unbilled -t5 -q shut", "games", until_it_is="QOS")


def saved(lab):
    """slurmrestd's replies, as files."""
    headers = ["-H", "X-SLURM-USER-NAME: nobody", "-H", f"X-SLURM-USER-TOKEN: {lab.variables['SLURM_REST_TOKEN']}"]
    lists = {"slurm": ("nodes", "jobs", "partitions"), "slurmdb": ("qos", "associations")}
    url, api = lab.variables["SLURM_REST_URL"], lab.variables["SLURM_REST_API"]
    urls = [f"{url}/{it}/{api}/{name}" for it, names in lists.items() for name in names]
    Path("saved.json").write_text(lab.run("curl", "-sf", "--noproxy", "*", *headers, *urls).stdout)
    return ["--file", "saved.json"]


def verdicts(gpus, routes, options, user="news"):
    Path("job.sh").write_text(f"#!/bin/sh\n#SBATCH -t10 {options}\n")
    return [gpus(f"free -f job.sh user={user} -o json", *route).json["verdict"] for route in routes]


def assert_agrees(lab, gpus, starting, refused, user="news", live=LIVE):
    """All are judged first, and then submitted together, which spares a scheduling round for each."""
    routes = [*live, saved(lab)]
    for options in starting:
        assert set(verdicts(gpus, routes, options, user)) == {"fits"}, options
    for options in refused:
        assert set(verdicts(gpus, routes, options, user)) in ({"waits"}, {"never"}), options
    for name, several in (("refused", refused), ("starting", starting)):
        for options in several:
            argv = ["sbatch", "-J", name, "-t10", "-o", "/dev/null", *options.split(), "--wrap", "exec sleep 600"]
            assert lab.run(*argv, user=user).returncode == 0 or name == "refused"

    def states(name):
        return lab.run("squeue", "-h", "-u", user, "-n", name, "-o", "%T %r").stdout.splitlines()

    until(lambda: states("starting") == ["RUNNING None"] * len(starting), timeout=20)
    until(lambda: all(state.startswith(("PENDING QOS", "PENDING Assoc")) for state in states("refused")), timeout=20)


def test_as_many_of_an_arrays_tasks_run_as_we_said(lab, gpus):
    """Each array has nodes of its own, so all are judged first and then submitted together.

    First, because once past jobs have taught run times, an array under way is expected to end before its limits.
    """
    arrays = {  # its options, and why the rest wait
        "throttled": ("-w h100-01 --gres=gpu:1 --array=1-9%3", "JobArrayTaskLimit"),
        "limited": ("-w h100-02 --gres=gpu:2 --array=1-9 -q few", "QOSMaxGRESPerUser"),
        "filling": ("-p unbilled --gres=gpu:1 -c12 --array=1-9", "Resources"),
    }
    said = {}
    for name, (options, _) in arrays.items():
        Path(name).write_text(f"#!/bin/sh\n#SBATCH -t10 -o /dev/null --mem=1G -J {name} {options}\nexec sleep 600\n")
        said[name] = gpus(f"when -f {name} user=news -o json").json["tasks"]
    assert [tasks["at_once"] for tasks in said.values()] == [3, 2, 4]

    ids = {}
    for name, (options, _) in arrays.items():
        argv = ["sbatch", "--parsable", "-t10", "-o", "/dev/null", "--mem=1G", "-J", name, *options.split()]
        ids[name] = lab.run(*argv, "--wrap", "exec sleep 600", user="news").stdout.strip()
    for name, (_, reason) in arrays.items():
        expected = sorted(["RUNNING None"] * said[name]["at_once"] + [f"PENDING {reason}"])
        listed = ["squeue", "-hn", name, "-o", "%T %r"]
        until(lambda a=listed, b=expected: sorted(lab.run(*a).stdout.splitlines()) == b, timeout=20)
        under_way = gpus(f"when {ids[name]} -o json").json["tasks"]
        assert (under_way["total"], under_way["at_once"]) == (9, said[name]["at_once"])
        ends = [datetime.fromisoformat(tasks["last_ends"]).timestamp() for tasks in (under_way, said[name])]
        assert ends[0] == pytest.approx(ends[1], abs=120), name


def test_a_limit_is_in_doubt_through_slurmrestd_until_a_job_waits_at_one(lab, gpus):
    assert verdicts(gpus, LIVE, f"{ONE} -c4 -q q0") == ["never", "unknown"]


def test_each_kind_of_limit(lab, gpus):
    show_that_limits_bind(lab)
    submit(lab, f"{ONE} -c2 -t10 -q shared", "games")
    pairs = [[f"{options} -q q{number}" for options in pair] for number, pair in enumerate(LIMITS.values())]
    pairs.append([f"{ONE} -c2 -q shared", f"{ONE} -c4 -q shared"])
    rest = Rest(Slurm(name="c", url=lab.variables["SLURM_REST_URL"], user="nobody", token_file="token"))
    by_commands, by_rest = (asyncio.run(source.fetch(Scope())).quotas for source in (Commands(Slurm(name="c")), rest))
    assert sorted(map(repr, by_commands)) == sorted(map(repr, by_rest))
    # The live routes are slow, and have just been shown to agree.
    assert_agrees(lab, gpus, *zip(*pairs, strict=True), live=())
    assert_agrees(lab, gpus, [f"{ONE} -c2 -q double"], [f"{ONE} -c2"], user="mail", live=())


def test_at_the_latest_waits_for_the_job_without_gpus(lab, gpus):
    submit(lab, "-w a100-03 --gres=gpu:4 -c2 -t60")
    without_gpus = submit(lab, "-w a100-03 -c30 -t300")
    submit(lab, "-w a100-04 --gres=gpu:4 -c2 -t600")
    waiting = submit(lab, "-p unbilled --gres=gpu:4 -c16 -t10", until_it_is="Resources")
    planned = until(lambda: lab.run("squeue", "-hj", waiting, "-o", "%S").stdout.replace("N/A", "").strip())
    assert planned == lab.run("squeue", "-hj", without_gpus, "-o", "%e").stdout.strip()
    at = time.strftime("%H:%M", time.strptime(planned, "%Y-%m-%dT%H:%M:%S"))
    for route in LIVE:
        out = gpus(f"why {waiting} -v", *route).out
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
        assert ("use scontrol release" if owner_may else "by an admin; ask one") in why(job)
        assert (lab.run("scontrol", "release", job, user="news").returncode == 0) == owner_may


def test_max_tres_bills_only_the_dearest_resource(lab, gpus):
    """Last, because it changes the rule. Only the commands can read that: the other routes must work it out."""
    configure(lab, "PriorityFlags=MAX_TRES\n")
    show_that_limits_bind(lab)
    assert_agrees(lab, gpus, [f"{ONE} -c18 -q q1"], [f"{ONE} -c20 -q q1"])
