"""A real Slurm with fake GPUs. The script's `seed` says what runs and waits on it."""

import asyncio
import itertools
import json
import os
import random
import re
import shlex
import subprocess
from collections import Counter
from datetime import datetime
from pathlib import Path

import pytest

from bot.config import Slurm
from bot.sources.slurm.accounting import FIELDS
from bot.sources.slurm.commands import Commands
from bot.sources.slurm.rest import Rest
from tests.support.machine import until
from tests.support.slurm_lab import running_lab
from tests.support.track_records import make_shaky

# No QOS may preempt until the last test adds one.
CONF = """PreemptType=preempt/qos
PreemptMode=REQUEUE
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=task=1
JobAcctGatherParams=OverMemoryKill"""


@pytest.fixture(scope="module")
def _lab():
    with running_lab(conf=CONF) as lab:
        yield lab


@pytest.fixture
def lab(_lab, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", _lab.variables["SLURM_CONF"])
    return _lab


def without_countdowns(document):
    return json.loads(re.sub(r'"starts_in_seconds": [0-9.]+', '"starts_in_seconds": 0', json.dumps(document)))


@pytest.fixture
def rest_config(lab, tmp_path):
    (tmp_path / "token").write_text(lab.variables["SLURM_REST_TOKEN"])
    rest = f'url = "{lab.variables["SLURM_REST_URL"]}"\nuser = "nobody"\ntoken_file = "token"'
    (tmp_path / "rest.toml").write_text(f'[[clusters]]\nname = "slurm"\nkind = "slurm"\n{rest}')


def test_commands_and_rest_give_the_same_answers(lab, gpus, tmp_path, rest_config):
    for words in ("nodes", "busy", "health", "quota", "quota games", "top partition", "free 2 time=8h user=mail"):
        by_commands, by_rest = (gpus(f"{words} -o json", *how).json for how in ([], ["--config", "rest.toml"]))
        assert by_commands.pop("sources")[0]["warnings"] == by_rest.pop("sources")[0]["warnings"] == []
        assert without_countdowns(by_commands) == without_countdowns(by_rest), words
    (tmp_path / "token").write_text("expired")
    run = gpus("nodes --config rest.toml")
    assert run.status == 1 and "rejected the token" in run.err


def test_totals_limits_and_reasons(lab, gpus):
    rows = [row for row in gpus("-o json").json["models"] if row["kind"] != "shared"]
    assert [sum(row[number] for row in rows) for number in ("total", "held", "stranded")] == [53, 21, 3]
    users = gpus("top user -o json").json["groups"]
    assert {row["name"]: row["gpus"] + row["slices"] for row in users} == {"mail": 12, "games": 5, "news": 3}
    assert "nlp has room for 12 more GPUs under account nlp" in gpus("quota nlp").out
    assert "has no GPUs left under QOS capped" in gpus("quota games").out
    expected = {"big": "resources", "behind-big": "priority", "capped-2": "quota", "eval": "dependency"}
    expected |= {"held": "held", "sweep": "held", "too-long": "maintenance"}
    # Slurm's two schedulers take a few rounds to agree on the reasons.
    until(lambda: {it["name"]: it["cause"] for it in gpus("queue -o json").json["waiting"]} == expected)
    assert "would run into the maintenance firmware on a100-04" in gpus("why too-long").out
    assert "Xid 79 on GPU 2 (set by root)" in gpus("node a100-03").out
    assert "a100-04: only until maintenance" in gpus("free 4 time=1h").out
    assert "It would start now with a time limit of 7 h" in gpus("free 3 h100").out


def test_suspended_and_exclusive_jobs_and_hidden_partitions(lab, gpus):
    lab.run("scontrol", "create", "PartitionName=secret", "Nodes=a100-04", "Hidden=YES")
    options = ["--parsable", "-o", "/dev/null", "-p", "secret", "-t", "5", "--exclusive", "--gres=gpu:1"]
    job = lab.run("sbatch", *options, "--wrap", "exec sleep 300", user="news").stdout.strip()
    try:
        until(lambda: lab.run("squeue", "-ahj", job, "-o", "%T").stdout == "RUNNING\n")
        lab.run("scontrol", "suspend", job)
        (holder,) = gpus("busy a100-04 -o json").json["holders"]
        assert (holder["gpus"], holder["status"]) == (4, "suspended")
        assert gpus("free 4 a100 -o json").json["fits"] == []
    finally:
        lab.run("scancel", job)
        until(lambda: not lab.run("squeue", "-ahj", job).stdout)
        lab.run("scontrol", "delete", "PartitionName=secret")


@pytest.mark.parametrize("words", ["4", "2 h100", "1 1g.10gb", "3 shards", "3 h100 nodes=2 time=20"])
def test_the_offered_line_starts(lab, gpus, words):
    _, *options, _ = shlex.split(gpus(f"snippet {words} user=news -o plain").out)
    assert lab.starts(options, "news", behind_others=True)


@pytest.mark.parametrize(("option", "longest"), [("--exclude", 200), ("--nodelist", 0)])
def test_the_offered_line_starts_off_the_shaky_node(lab, gpus, monkeypatch, option, longest):
    def submitted():
        _, *options, _ = shlex.split(gpus("snippet 1 a100 time=20 user=news -o plain").out)
        job = lab.run("sbatch", "--parsable", "-o", "/dev/null", *options, "--wrap", "exec sleep 60", user="news")
        job = job.stdout.strip()
        node = until(lambda: lab.run("squeue", "-hj", job, "-t", "R", "-o", "%N").stdout.strip())
        lab.run("scancel", job)
        until(lambda: not lab.run("squeue", "-hj", job).stdout)
        return node, " ".join(options)

    usual, _ = submitted()
    make_shaky(monkeypatch, {usual: 2})
    monkeypatch.setattr("bot.sources.slurm.snippet._LONGEST_AVOIDED", longest)
    node, options = submitted()
    assert node != usual and option in options


def submit(lab, *options):
    done = lab.run("sbatch", "--parsable", "-o", "/dev/null", *options, "--wrap", "exec sleep 600", user="news")
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def nodes_of(lab, job):
    return sorted(lab.run("squeue", "-hj", job, "-t", "R", "-o", "%N").stdout.split())


def cancel(lab, *jobs):
    lab.run("scancel", *jobs)
    until(lambda: not lab.run("squeue", "-hj", ",".join(jobs)).stdout)


def test_a_waiting_line_starts_once_room_is_made(lab, gpus):
    jobs = [submit(lab, "-w", "a100-04", "--gres=gpu:4", "-t20")]
    try:
        until(lambda: nodes_of(lab, jobs[0]))
        answer = gpus("snippet 4 a100 time=20 user=news -o json").json
        assert answer["verdict"] == "waits" and "--nodelist" not in answer["snippet"]
        its_limit = datetime.fromisoformat(lab.run("squeue", "-hj", jobs[0], "-o", "%e").stdout.strip()).timestamp()
        assert datetime.fromisoformat(answer["forecasts"][0]["by"]).timestamp() == pytest.approx(its_limit, abs=120)
        jobs.append(submit(lab, *shlex.split(answer["snippet"])[1:-1]))
        until(lambda: lab.run("squeue", "-hj", jobs[1], "-t", "PD", "-o", "%r").stdout.strip() not in ("", "None"))
        lab.run("scancel", jobs[0])
        assert until(lambda: nodes_of(lab, jobs[1])) == ["a100-04"]
    finally:
        cancel(lab, *jobs)


def test_an_array_s_line_starts_on_every_node_but_those_left_out(lab, gpus):
    line = gpus("snippet 2 a100 tasks=3 time=20 exclude=a100-01 user=news -o plain").out
    array = submit(lab, *shlex.split(line)[1:-1])
    try:
        until(lambda: nodes_of(lab, array) == ["a100-04", "a100-04"])
        assert len(lab.run("squeue", "-rhj", array, "-t", "PD").stdout.splitlines()) == 1
    finally:
        cancel(lab, array)


@pytest.mark.parametrize("words", ["4 a100", "1 a100 nodes=2"])
def test_an_interactive_line_gives_a_shell_where_we_said(lab, gpus, words):
    answer = gpus(f"snippet {words} interactive user=news -o json").json
    on_loopback = ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh"]  # as the lab's servers are
    as_news = ["setpriv", "--reuid", "news", "--regid", "news", "--clear-groups"]
    command = shlex.split(answer["snippet"])
    command += ["sh"] if command[0] == "salloc" else []  # in place of the login shell, which this account lacks
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"echo got=$(scontrol show hostnames | paste -sd,); exit\n")
    try:
        done = subprocess.run(
            ["setsid", "--ctty", "--wait", *on_loopback, *as_news, *command],
            env=lab.environment,
            cwd="/",
            stdin=terminal,
            capture_output=True,
            text=True,
            timeout=30,
        )
    finally:
        os.close(keyboard)
        os.close(terminal)
    until(lambda: not lab.run("squeue", "-hn", "bash,sh").stdout)
    assert "got=" + ",".join(sorted(row["node"] for row in answer["placement"])) in done.stdout, done.stderr


def test_the_text_of_scontrol_gives_the_same_nodes_as_the_json(lab, gpus):
    def counts(*options):
        return [(it["name"], it["state"], it["pools"]) for it in gpus("nodes -o json", *options).json["nodes"]]

    for flags in (["-d"], ["-d", "-o"]):
        Path("nodes.txt").write_text(lab.run("scontrol", "-a", *flags, "show", "node").stdout)
        # Only the jobs tell how many shards are in use.
        assert [it for it in counts("--file", "nodes.txt") if it[0] != "shard-01"] == [
            it for it in counts() if it[0] != "shard-01"
        ]
    assert "Xid 79 on GPU 2 (set by root)" in gpus("node a100-03 --file nodes.txt").out


def test_a_reservation_of_a_few_cores_leaves_the_rest_of_its_node_open(lab, gpus):
    cores = ["reservationname=few", "nodes=a100-01", "corecnt=4", "users=mail", "starttime=now", "duration=60"]
    assert lab.run("scontrol", "create", "reservation", *cores).returncode == 0
    try:
        for cpus, fits in ((27, True), (28, False)):
            offers = gpus(f"free 1 a100 cpu={cpus} time=20 -o json").json["fits"]
            assert ("a100-01" in [offer["node"] for offer in offers]) == fits
            assert (
                lab.starts(["-w", "a100-01", "--gres=gpu:1", f"-c{cpus}", "-t20"], "news", behind_others=fits) == fits
            )
    finally:
        lab.run("scontrol", "delete", "reservationname=few")


def test_why_tells_how_a_job_ended(lab, gpus):
    options = ["--parsable", "-o", "/dev/null", "-w", "a100-04", "-t", "5", "--gres=gpu:1", "--wrap", "exit 3"]
    job = lab.run("sbatch", *options, user="news").stdout.strip()
    until(lambda: lab.run("squeue", "-t", "all", "-hj", job, "-o", "%T").stdout == "FAILED\n")
    assert "failed with exit code 3" in gpus(f"why {job}").out


def test_accounting_reads_alike_by_both_routes(lab, gpus, tmp_path):
    (tmp_path / "token").write_text(lab.variables["SLURM_REST_TOKEN"])
    rest = Rest(Slurm(name="c", url=lab.variables["SLURM_REST_URL"], user="nobody", token_file="token"))

    def jobs(source):
        runs = asyncio.run(source.past_jobs(1))
        return {(it.id, it.name, it.user, it.gpus, it.limit, it.started, it.ended) for it in runs if it.started}

    until(lambda: any(job[-1] for job in jobs(rest)) and jobs(rest) == jobs(Commands(Slurm(name="c"))))
    by_commands = jobs(Commands(Slurm(name="c")))
    assert {("multi-node", "mail", 10, 8 * 3600)} <= {job[1:5] for job in by_commands}
    for options in (["-P"], ["--json"]):
        Path("log").write_text(
            lab.run("sacct", "-a", "-S", "now-1hours", *options, *(["-o", FIELDS] if "-P" in options else [])).stdout
        )
        assert gpus("backtest log -o json").json["jobs"] >= len(by_commands)


def test_a_suggested_shorter_time_really_starts_by_backfill(lab, gpus):
    options = ["--parsable", "-o", "/dev/null", "-p", "h100", "-t", "20:00:00", "--gres=gpu:h100:2"]
    job = lab.run("sbatch", *options, "--wrap", "exec sleep 600", user="news").stdout.strip()
    try:
        until(lambda: "N/A" not in lab.run("squeue", "-hj", job, "-o", "%S").stdout)
        document = gpus(f"when {job} -o json").json
        (forecast,) = document["forecasts"]
        assert forecast["jobs_ahead"] == 2 and forecast["likely"] <= forecast["by"] and forecast["scheduler_estimate"]
        assert "news has used" in gpus(f"when {job} -v").out
        (option,) = [it for it in document["sooner"] if it["change"] == "shorter_time"]
        assert option["basis"] == "now" and option["time_limit"] == 7 * 3600
        assert lab.run("squeue", "-hj", job, "-o", "%T").stdout == "PENDING\n"
        assert lab.run(*shlex.split(option["update"]), user="news").returncode == 0
        until(lambda: lab.run("squeue", "-hj", job, "-o", "%T").stdout == "RUNNING\n", timeout=20)
    finally:
        lab.run("scancel", job)
        until(lambda: not lab.run("squeue", "-hj", job).stdout)


def test_fits_agree_with_real_submissions(lab, gpus):
    """Late, because it empties the queue: a wait for priority is a caveat in our answer, not a verdict."""
    lab.run("scancel", "--state=PENDING")
    lab.run("sacctmgr", "-i", "modify", "account", "nlp", "set", "GrpTRES=gres/gpu=14")
    kinds = [
        ("a100", "gpu:a100"),
        ("h100", "gpu:h100"),
        ("t4", "gpu:t4"),
        ("1g.10gb", "gpu:1g.10gb"),
        ("shards", "shard"),
    ]
    sizes = [(1, 1), (1, 1), (2, 8), (31, 8), (2, 249)]
    requests = list(
        itertools.product(
            kinds, [1, 1, 2, 3, 4, 5], sizes, ["1:00:00", "8:00:00"], ["news", "mail"], ["all", "all", "a100"]
        )
    )
    verdicts = Counter()
    for (word, gres), count, (cpus, gib), limit, user, partition in random.Random(1).sample(requests, 60):
        words = f"free {count} {word} cpu={cpus} mem={gib}G time={limit} user={user} partition={partition}"
        options = ["-N1", f"--gres={gres}:{count}", f"-c{cpus}", f"--mem={gib}G", f"-t{limit}", f"-p{partition}"]
        until(lambda: "PLANNED" not in lab.run("scontrol", "show", "node").stdout)  # for a job just cancelled
        document = gpus(f"{words} -o json").json
        verdict = document["verdict"]
        assert (verdict == "fits") == lab.starts(options, user), (words, document["causes"])
        verdicts[verdict] += 1
    print(verdicts)
    assert min(verdicts["fits"], verdicts["waits"] + verdicts["never"]) >= 12


def test_incidents_come_from_accounting_s_node_events(lab, gpus):
    def incidents():
        return [row for row in gpus("incidents 1d -o json").json["incidents"] if row["source"] == "accounting"]

    out = {row["node"]: row["reason"] for row in gpus("health -o json").json["out"]}
    found = {row["node"]: row for row in until(incidents)}
    assert found and all(row["ended"] or row["reason"] in out[node] for node, row in found.items()), (found, out)


SLEEP = "exec sleep 600"
HOLD_100_MIB = "/usr/bin/perl -e 'vec($x, 100 * 2**20, 8) = 1; sleep %d'"
# By name: its options, its script, its cause and its exit code.
ENDINGS = {
    "completes": ("-w h100-01", f"srun {HOLD_100_MIB % 3}", "completed", 0),
    "exits": ("-w h100-01", "exit 3", "exit", 3),
    "crashes": ("-w h100-01", "kill -SEGV $$", "exit", None),
    "outgrows": ("-w h100-01 --mem=50M", f"srun {HOLD_100_MIB % 30}; true", "out_of_memory", 0),
    "is-cancelled": ("-w h100-01", SLEEP, "cancelled", None),
    "never-starts": ("--hold", SLEEP, "cancelled", None),
    "is-preempted": ("-w a100-01 --no-requeue", SLEEP, "preempted", None),
    "loses-a-node": ("-w a100-02,a100-04 -N2 --no-requeue", SLEEP, "node_failed", None),
    "times-out": ("-w h100-01", SLEEP, "time_limit", None),
}


def test_each_real_ending_gets_its_cause_also_once_the_controller_has_forgotten(lab, gpus, rest_config):
    """Last, because it takes the whole cluster."""

    def submit(name, options, script, user="news"):
        common = ["--parsable", "-o/dev/null", "-t5", "--gres=gpu:1", f"-J{name}"]
        done = lab.run("sbatch", *common, *options.split(), "--wrap", script, user=user)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def change(command, user="root"):
        assert lab.run(*command.split(), user=user).returncode == 0, command

    def state(job):
        return lab.run("squeue", "-t", "all", "-hj", job, "-o", "%T").stdout.strip()

    def is_accounted(job):
        return lab.run("sacct", "-DnXP", "-j", job, "-o", "End").stdout[:1].isdecimal()

    def check(name, *route):
        until(lambda: is_accounted(ids[name]) and state(ids[name]) != "COMPLETING")
        document = gpus(f"job {ids[name]} -o json", *route).json
        ended, (*_, cause, exit_code) = document["ended"], ENDINGS[name]
        assert ended["cause"]["code"] == cause, (name, route, ended)
        if not (route and name == "exits"):  # 22.05's slurmrestd loses the code
            assert ended["exit_code"] == exit_code, (name, route, ended)
        if name == "completes":
            assert 100 <= document["efficiency"]["memory_peak_mib"] < 130 and document["efficiency"]["cpu_busy"] < 0.5
            assert document["efficiency"]["gpu_busy"] is None
        if name == "is-cancelled":
            assert "by news" in ended["cause"]["text"]
        if name == "loses-a-node" and not route:  # only the commands give the nodes' events
            assert (ended["node"], ended["whose"]) == ("a100-04", "cluster")

    for user in ("games", "news", "mail"):
        change(f"scancel --user={user}")
    change("sacctmgr -i add qos urgent Preempt=normal Priority=100")
    change("sacctmgr -i modify user mail set qos+=urgent")
    until(lambda: not lab.run("squeue", "-h").stdout)
    ids = {name: submit(name, options, script) for name, (options, script, *_) in ENDINGS.items()}
    requeued, running = submit("is-requeued", "-w a100-01", SLEEP), submit("runs", "-w h100-02", HOLD_100_MIB % 600)
    until(lambda: lab.run("squeue", "-ht", "PD", "-o", "%j").stdout == "never-starts\n")
    change(f"scontrol update job={ids['times-out']} endtime=now+1")
    change(f"scancel {ids['is-cancelled']} {ids['never-starts']}", user="news")
    change("scontrol update nodename=a100-04 state=down reason=PSU")
    submit("urgent", "-q urgent -w a100-01 --gres=gpu:4", SLEEP, user="mail")

    routes = ([], ["--config", "rest.toml"])
    for name, route in itertools.product(ENDINGS, routes):
        check(name, *route)
    assert 100 <= gpus(f"job {running} -o json").json["efficiency"]["memory_peak_mib"] < 130
    for route in routes:
        assert "preempted" in gpus(f"job {requeued}", *route).out

    with open(lab.variables["SLURM_CONF"], "a") as conf:
        conf.write("MinJobAge=2\n")
    change("scontrol reconfigure")
    until(lambda: not any(map(state, ids.values())))
    for name, route in itertools.product(ENDINGS, routes):
        check(name, *route)
    assert "SIGSEGV" in gpus("why crashes").out
