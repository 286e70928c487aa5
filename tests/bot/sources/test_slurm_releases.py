"""What Slurm leaves out, or means otherwise than it seems to, in some release or set-up."""

import json
import time
import tracemalloc
from datetime import datetime
from pathlib import Path

import msgspec
import pytest

from bot.sources.slurm import accounting
from tests.support.slurm_records import job, node, pending, reservation, wrapped

NOW = int(time.time())


def verdict(slurm, words, **reply):
    return slurm(f"{words} -o json", **reply).json["verdict"]


def test_a_busy_node_without_gpu_details_has_unknown_usage(slurm):
    running = job(1, "g", None, tres_alloc_str="cpu=8,node=1,gres/gpu=2")
    reply = {"nodes": [node("g", state=["MIXED"], gres_used="")], "jobs": [running]}
    answer = slurm("nodes -o json", **reply).json
    assert [(pool["held"], pool["free"]) for pool in answer["nodes"][0]["pools"]] == [(2, 0)]
    assert "didn't say which GPUs are in use" in answer["sources"][0]["warnings"][0]
    assert verdict(slurm, "free", **reply) == "unknown"
    assert verdict(slurm, "free", nodes=[node("idle", gres_used="")]) == "fits"


@pytest.mark.parametrize(
    ("partition", "expected"),
    [({}, "unknown"), ({"state": "UP", "flags": ["REQ_RESV"]}, "never"), ({"state": "DRAIN"}, "waits")],
)
def test_closed_partitions_are_not_offered(slurm, partition, expected):
    assert verdict(slurm, "free", nodes=[node("g")], partitions=[{"name": "main", **partition}]) == expected


def test_json_that_lacks_a_partition_s_flags_says_so(slurm):
    assert "only for root" in slurm("free", nodes=[node("g")], partitions=[{"name": "main", "state": "UP"}]).out


def with_scontrol(program, jobs):
    Path("nodes").write_text(json.dumps({"nodes": [node("g", used=1)]}))
    program("sinfo", "echo slurm 23.02.1")
    replies = f'*"-d --json show nodes") cat nodes;; *jobs) {jobs};; *"-o show partitions") cat partitions;;'
    program("scontrol", f'case "$*" in {replies} *) echo {{}};; esac')


def test_the_commands_read_partitions_as_text(gpus, program):
    with_scontrol(program, "echo {}")
    Path("partitions").write_text("PartitionName=main RootOnly=YES State=UP\n")
    assert gpus("free --slurm -o json").json["verdict"] == "never"


def test_without_slurmdbd_the_counts_stand_and_the_jobs_are_unknown(gpus, program):
    Path("jobs").write_text('{"jobs": [], "errors": [{"description": "Unable to query", "error_number": 7000}]}')
    Path("partitions").write_text("PartitionName=main State=UP\n")
    with_scontrol(program, "cat jobs")
    assert gpus("nodes --slurm -o json").json["nodes"][0]["pools"][0]["free"] == 3
    assert "can't see what is waiting" in gpus("queue --slurm").out
    assert gpus("free --slurm -o json").json["verdict"] == "unknown"


def test_a_relative_qos_holds_percentages(slurm):
    limits = [{"type": "gres", "name": "gpu", "count": 50}, {"type": "mem", "count": 50}, {"type": "cpu", "count": 25}]
    reply = {
        "nodes": [node("a", used=3), node("b")],
        "jobs": [job(1, "a", 3, qos="normal")],
        "qos": [{"name": "normal", "flags": ["RELATIVE"], "limits": {"max": {"tres": {"per": {"user": limits}}}}}],
        "associations": [{"account": "lab", "user": "otter", "qos": ["normal"]}],
    }
    asked = ("1 mem=200G cpu=16", "2", "1 cpu=17")
    assert [verdict(slurm, f"free {words} user=otter", **reply) for words in asked] == ["fits", "waits", "never"]


def test_a_reservation_of_one_gpu_leaves_the_others(slurm):
    part = reservation("class", "g", NOW - 60, NOW + 3600) | {"tres": "cpu=4,gres/gpu=1"}
    reply = {"nodes": [node("g", state=["IDLE", "RESERVED"])], "reservations": [part]}
    asked = ("3 cpu=28", "4", "1 cpu=29")
    assert [verdict(slurm, f"free {words}", **reply) for words in asked] == ["fits", "waits", "waits"]
    assert slurm("idle -o json", **reply).json["reserved"] == []

    both = [node(name, state=["IDLE", "RESERVED"]) for name in "gh"]
    assert verdict(slurm, "free 4", nodes=both, reservations=[part | {"node_list": "g,h"}]) == "unknown"


def test_a_requested_reboot_closes_a_node_only_with_a_drain(slurm):
    states = (["MIXED", "REBOOT_REQUESTED"], ["MIXED", "REBOOT_REQUESTED", "DRAIN"])
    assert [verdict(slurm, "free 2", nodes=[node("g", 2, state)]) for state in states] == ["fits", "waits"]


def test_the_newer_spelling_of_exclusive_use(slurm):
    jobs = [pending(1, "gres/gpu:1", exclusive=["true"])]
    assert [verdict(slurm, "why 1", nodes=[node("g", alloc_cpus=n)], jobs=jobs) for n in (0, 1)] == ["fits", "waits"]


NODE_TEXT = """NodeName=g1 Arch=x86_64 CoresPerSocket=24
   CPUAlloc=8 CPUEfctv=96 CPUTot=96 CPULoad=0.00
   Gres=gpu:a100:8(S:0-1)
   OS=Linux 5.15.0 #52~20.04.1-Ubuntu SMP Mon Oct 16 17:18:09 UTC 2023
   RealMemory=1120665 AllocMem=4096 FreeMem=1100000 Sockets=2 Boards=1
   State=MIXED+CLOUD{state} ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A
   Partitions=dev,all
   BootTime=None SlurmdStartTime=None
   CfgTRES=cpu=96,mem=1120665M,billing=96{tracked}
   AllocTRES=cpu=8{allocated}
{reason}
"""


def node_text(state="", tracked=",gres/gpu=8", allocated=",gres/gpu=3", reason=""):
    return NODE_TEXT.format(state=state, tracked=tracked, allocated=allocated, reason=reason)


@pytest.mark.parametrize(
    "saved",
    [
        str,
        "$ scontrol show node\n{}".format,
        "{}   ReservationName=course\n".format,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: " ".join(text.split()),
    ],
)
def test_the_text_of_scontrol_show_node(gpus, saved):
    def read(**fields):
        (found,) = gpus("nodes --file - -o json", stdin=saved(node_text(**fields)).encode()).json["nodes"]
        return found["state"], found["reason"], found["pools"][0]["held"], found["pools"][0]["free"]

    assert read() == ("ready", None, 3, 5)
    assert read(tracked="", allocated="") == ("ready", None, 0, 0)
    forged = "   Reason=fan State=IDLE Gres=gpu:99 [root@2026-12-01T10:00:00]"
    assert read(state="+DRAIN", reason=forged) == ("draining", "fan State=IDLE Gres=gpu:99 (set by root)", 3, 0)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (node_text()[:300], "cut off"),
        ("Name:               wrk-1\nRoles:              <none>\nLabels: a=b\n", "kubectl describe"),
        ("$ kubectl describe pod p\nName:  p\nNamespace:  a\n", "kubectl get nodes,pods -A -o json"),
        ("NAME    STATUS   ROLES\nwrk-1   Ready    <none>\n", "table from `kubectl get`"),
        ("PARTITION AVAIL  TIMELIMIT\ngpu up infinite\n", "scontrol -a -d --json show nodes"),
        ("Fri Dec 25 10:00:00 2026\n+" + "-" * 77 + "+\n| NVIDIA-SMI 550.54\n", "from nvidia-smi"),
    ],
)
def test_text_that_cannot_be_counted_is_named_with_what_to_save(gpus, text, advice):
    run = gpus("nodes --file -", stdin=text.encode())
    assert run.status == 2 and advice in run.err


@pytest.mark.parametrize(
    ("state", "exit_code", "words"),
    [
        ("FAILED", 768, "failed with exit code 3"),
        ("FAILED", wrapped(9), "was killed (SIGKILL)"),
        ("FAILED", {"status": ["ERROR"], "return_code": wrapped(1)}, "failed with exit code 1"),
        ("TIMEOUT", 0, "ran out of time"),
    ],
)
def test_why_tells_how_and_when_a_job_ended(slurm, state, exit_code, words):
    ended = job(
        23, "g", 1, job_state=[state], exit_code=exit_code, end_time=wrapped(NOW - 3600), tres_per_node="gres/gpu:1"
    )
    said = slurm("why 23", nodes=[node("g")], jobs=[ended]).out
    assert f"lab/job-23 #23 (otter) {words} at " in said and f"{datetime.fromtimestamp(NOW - 3600):%H:%M}, " in said


def test_an_array_wants_only_what_can_run_at_once(slurm):
    tasks = [job(10 + n, "g", 1, array_job_id=9, array_task_id=n) for n in range(3)]
    tasks[0] |= {"job_state": ["COMPLETED"], "tres_per_node": "gres/gpu:1"}
    rest = pending(9, "gres/gpu:4", array_job_id=9, array_task_string="3-19%4")
    reply = {"nodes": [node("g", used=2)], "jobs": [*tasks, rest]}
    assert "17 jobs wait for 16 GPUs" in slurm("queue", **reply).out
    assert "17 tasks wait, 2 run and 1 ended lately; 4 at a time, with 16 GPUs" in slurm("why 9 -v", **reply).out


def test_why_names_the_job_it_waits_for_who_holds_its_quota_and_a_deadline_it_will_miss(slurm):
    capped = {"account": "lab", "max": {"tres": {"total": [{"type": "gres", "name": "gpu", "count": 2}]}}}
    jobs = [
        job(1, "g", 2, end_time=wrapped(NOW + 5 * 3600)),
        job(5, "g", 1, account="other"),
        pending(2, "gres/gpu:1", state_reason="Dependency", dependency="afterok:1(unfulfilled)"),
        pending(3, "gres/gpu:1", state_reason="AssocGrpGRES"),
        pending(4, "gres/gpu:4", start_time=wrapped(NOW + 3600), deadline=wrapped(NOW + 7200)),
    ]
    reply = {"nodes": [node("g", used=3)], "jobs": jobs, "associations": [capped]}
    assert "lab/job-1 #1 (otter), which runs, with at most 5 h left" in slurm("why 2", **reply).out
    holders = slurm("why 3", **reply).out.partition("Its quota is held by")[2]
    assert "lab/job-1" in holders and "job-5" not in holders
    assert "it will be cancelled" in slurm("why 4", **reply).out


def test_the_sbatch_line_overrides_only_what_was_typed(slurm):
    def line(words):
        return slurm(f"snippet {words} -o plain", nodes=[node("g")]).out

    assert line("3") == "sbatch --partition=main --nodes=1 --gres=gpu:a100:3 job.sh\n"
    assert line("3 cpu=4 mem=8G time=2h").endswith("--cpus-per-task=4 --mem=8G --time=2:00:00 job.sh\n")


def test_accounting_may_leave_a_count_unset():
    tres = [{"type": "energy", "name": None, "count": None}, {"type": "gres", "name": "gpu", "count": 2}]
    job = {"job_id": 1, "time": {"submission": 1000, "start": 1010}, "tres": {"allocated": tres}}
    ((run, *_),) = accounting.from_json([msgspec.Raw(msgspec.json.encode(job))])
    assert run.gpus == 2


@pytest.mark.slow
def test_exclude_lists_are_obeyed_and_not_expanded(slurm):
    nodes = [node(f"g{n:04}") for n in range(1, 4)]
    jobs = [pending(n, "gres/gpu:1", excluded_nodes=f"g[0002-{2000 + n}]") for n in range(1, 301)]
    tracemalloc.start()
    answer = slurm("why 1 -o json", nodes=nodes, jobs=jobs).json
    held = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [place["node"] for place in answer["placement"]] == ["g0001"]
    assert held < 300 * 2000 * 50 / 3  # a third of what the names alone would take
