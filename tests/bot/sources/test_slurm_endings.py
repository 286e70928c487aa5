"""What Slurm tells of an ending and of a job's steps, in the forms that the lab's release doesn't give."""

import json
from pathlib import Path

import msgspec
import pytest

from bot.config import Slurm
from bot.model import Scope
from bot.model.units import GIB
from bot.sources import process
from bot.sources.slurm import accounting
from bot.sources.slurm.commands import Commands
from bot.sources.slurm.endings import ending_of
from bot.sources.slurm.records import JobRecord
from tests.support.slurm_records import as_json, job, node, pending, wrapped

START, END = 1_798_000_000, 1_798_003_600
JOB = {
    "JobID": "7",
    "JobIDRaw": "7",
    "JobName": "train",
    "User": "otter",
    "UID": "1000",
    "Account": "lab",
    "Submit": START,
    "Start": START,
    "End": END,
    "State": "COMPLETED",
    "ExitCode": "0:0",
    "DerivedExitCode": "0:0",
    "NodeList": "g1",
    "AllocTRES": "cpu=4,mem=64G,node=1,gres/gpu=2,gres/gpu:a100=2",
    "FailedNode": "",
    "NTasks": "",
    "TotalCPU": "00:00:00",
    "TRESUsageInTot": "",
    "TRESUsageInMax": "",
}


def step(name, largest="", in_all=None, **more):
    usage = {"TRESUsageInMax": largest, "TRESUsageInTot": largest if in_all is None else in_all}
    return {"JobID": f"7.{name}", "NTasks": 1, **usage, **more}


def sacct(*rows):
    return "\n".join("|".join(map(str, cells)) for cells in [JOB, *((JOB | row).values() for row in rows)])


def read(*rows):
    (accounted,) = accounting.from_text(sacct(*rows))
    return accounted


def status(code=0, signal=0):
    return {"status": ["ERROR"], "return_code": wrapped(code), "signal": {"id": wrapped(signal)}}


@pytest.mark.parametrize(
    ("state", "fields", "expected"),
    [
        ("FAILED", {"exit_code": status(3)}, ("exit", 3, 0, "")),
        ("FAILED", {"exit_code": wrapped(3 * 256)}, ("exit", 3, 0, "")),
        ("FAILED", {"exit_code": 128 + 11}, ("exit", None, 11, "")),  # with a core dump
        ("CANCELLED", {"exit_code": 15}, ("cancelled", None, 0, "")),
        ("COMPLETED", {"derived_exit_code": 253}, ("out_of_memory", 0, 0, "")),
        ("FAILED", {"exit_code": status(1), "derived_exit_code": status(signal=125)}, ("out_of_memory", 1, 0, "")),
        ("TIMEOUT", {"derived_exit_code": 253}, ("time_limit", None, 0, "")),
        ("NODE_FAIL", {"exit_code": 1, "failed_node": "g2"}, ("node_failed", None, 0, "g2")),
        ("NODE_FAIL", {}, ("node_failed", None, 0, "")),
    ],
)
def test_the_controller_s_word(state, fields, expected):
    ending = ending_of(msgspec.convert(job(7, "g[1-2]", 0, job_state=[state], **fields), JobRecord))
    assert (ending.cause, ending.exit_code, ending.signal, ending.node) == expected


@pytest.mark.parametrize(("uid", "by"), [(1000, "otter"), (0, "root"), (1001, "uid 1001")])
def test_who_cancelled_it(uid, by):
    assert read({"State": f"CANCELLED by {uid}"}).run.ending.by == by


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([step(0, State="OUT_OF_MEMORY"), step(1)], "out_of_memory"),
        ([step(0, State="OUT_OF_ME+")], "out_of_memory"),
        ([step(0, "mem=65G", State="CANCELLED by 0", ExitCode="0:9")], "out_of_memory"),
        ([step(0, "mem=30G", State="CANCELLED by 0", ExitCode="0:9")], "exit"),
        ([step(0, "mem=65G", State="FAILED", ExitCode="1:0")], "exit"),
    ],
)
def test_a_step_may_run_out_of_memory_while_its_job_only_fails(steps, cause):
    assert read({"State": "FAILED", "ExitCode": "1:0"}, *steps).run.ending.cause == cause


def test_a_state_that_sacct_has_cut_off_is_restored():
    assert read({"State": "OUT_OF_ME+", "ExitCode": "0:125"}).run.ending.cause == "out_of_memory"


def test_an_exit_code_that_sacct_has_cut_down_is_restored():
    assert read({"State": "FAILED", "ExitCode": "9:0", "DerivedExitCode": "0:9"}).run.ending.exit_code == 137
    assert read({"State": "FAILED", "ExitCode": "9:0"}).run.ending.exit_code == 9


def test_what_it_asked_for_and_where_it_ran():
    run = read({"NodeList": "g[1-2]", "AllocTRES": "cpu=8,mem=64G,node=2,gres/gpu=3,gres/gpu:a100=3"}).run
    shape = run.asked.shape
    assert (run.asked.members, shape.gpus, shape.model, shape.amounts["memory"]) == (2, 2, "a100", 32 * GIB)
    assert [(seat.node, seat.gpus) for seat in run.seats] == [("g1", 2), ("g2", 1)]


HALF = START + 1800


@pytest.mark.parametrize(
    ("steps", "cpu_busy", "memory_gib"),
    [
        ([step("batch", "mem=2G", TotalCPU="01:00:00")], 0.25, 2),
        ([step("batch", "cpu=02:00:00,mem=2G", TotalCPU="00:00.002")], 0.5, 2),  # killed, with its children
        ([step("batch", "mem=1G"), step(0, "mem=3G", "mem=5G", NTasks=2)], 0, 5),
        ([step(0, "mem=3G", "mem=5G", NTasks=2, NodeList="g[1-2]")], 0, 3),
        ([step(0, "mem=3G"), step(1, "mem=4G")], 0, 7),
        ([step(0, "mem=3G"), step(1, "mem=4G", NodeList="g2")], 0, 4),
        ([step(0, "mem=3G", End=HALF), step(1, "mem=4G", Start=HALF)], 0, 4),
        ([step("batch", "cpu=00:00:00,energy=0,mem=0"), step("extern")], None, None),  # nothing is gathered
        ([step("batch", "mem=1G"), step(0, State="NODE_FAIL")], None, None),
        ([step("batch", "mem=2G", TotalCPU="")], None, 2),
        ([], None, None),
    ],
)
def test_cpu_and_memory_come_from_the_steps(steps, cpu_busy, memory_gib):
    used = read({}, *steps).efficiency(END + 500)
    assert (used.gpu_hours, used.cpu_busy, used.memory_peak_mib) == (2, cpu_busy, memory_gib and memory_gib * 1024)


@pytest.mark.parametrize(
    ("usage", "tasks", "peak_mib"),
    [
        ("gres/gpumem=11G,gres/gpuutil=100", 2, 11 * 1024),
        ("gres/gpumem=22G,gres/gpuutil=200", 1, None),  # over two GPUs
        ("gres/gpumem=0,gres/gpuutil=0", 2, None),
    ],
)
def test_gpu_memory_is_given_only_where_it_is_one_gpu_s_and_a_peak_is_never_how_busy(usage, tasks, peak_mib):
    used = read({}, step(0, f"mem=1G,{usage}", NTasks=tasks)).efficiency(END)
    assert (used.gpu_memory_peak_mib, used.gpu_busy, used.gpus_unused) == (peak_mib, None, None)


def tres(**counts):
    return [
        {"type": "gres", "name": it, "count": n} if "gpu" in it else {"type": it, "count": n}
        for it, n in counts.items()
    ]


STEP_AS_JSON = {
    "step": {"id": "7.batch"},
    "state": ["CANCELLED"],
    "time": {"start": wrapped(START), "end": wrapped(END), "total": {"seconds": 3600, "microseconds": 0}},
    "nodes": {"range": "g1"},
    "tres": {"requested": {"max": tres(mem=2 * GIB), "total": tres(mem=2 * GIB)}},
}
AS_JSON = {
    "job_id": 7,
    "name": "train",
    "user": "otter",
    "nodes": "g1",
    "kill_request_user": "root",
    "time": {"submission": START, "start": START, "end": END},
    "state": {"current": ["CANCELLED"]},
    "tres": {"allocated": tres(cpu=4, gpu=2)},
    "steps": [STEP_AS_JSON],
}
AS_TEXT = sacct({"State": "CANCELLED by 0"}, step("batch", "mem=2G", TotalCPU="01:00:00"))


@pytest.mark.parametrize("saved", [AS_TEXT, json.dumps({"jobs": [AS_JSON]})])
def test_saved_accounting_tells_the_ending_and_the_use(gpus, saved):
    Path("nodes.json").write_bytes(as_json(nodes=[node("g1")]))
    Path("past").write_text(saved)
    document = gpus("job 7 --file nodes.json --file past -o json").json
    assert "by root" in document["ended"]["cause"]["text"]
    assert [document["efficiency"][it] for it in ("gpu_hours", "cpu_busy", "memory_peak_mib")] == [2, 0.25, 2048]


def test_an_array_s_task_keeps_the_id_that_exporters_know():
    task = AS_JSON | {"job_id": 9, "array": {"job_id": 7, "task_id": wrapped(2)}}
    (in_json,) = accounting.from_json([msgspec.Raw(msgspec.json.encode(task))])
    in_text = read({"JobID": "7_2", "JobIDRaw": "9"})
    assert {(it.run.id, it.run.plain_id) for it in (in_json, in_text)} == {("7_2", "9")}


def test_a_forgotten_heterogeneous_job_is_found_by_its_leader_which_had_no_gpus(gpus):
    Path("nodes.json").write_bytes(as_json(nodes=[node("g1")]))
    failed = {"State": "FAILED", "ExitCode": "4:0"}
    parts = [{"JobID": "7+0", "AllocTRES": "cpu=1"}, {"JobID": "7+1", "JobIDRaw": "8"}]
    Path("past").write_text(sacct(*(part | failed for part in parts)))
    for job_id in (7, 8):
        assert gpus(f"job {job_id} --file nodes.json --file past -o json").json["ended"]["exit_code"] == 4


def test_a_heterogeneous_job_ends_for_what_befell_any_of_its_components(slurm):
    part = {"het_job_id": 7, "tres_per_node": "gres/gpu:1", "start_time": START, "end_time": END}
    jobs = [job(7, "g1", 0, job_state=["CANCELLED"], **part), job(8, "g2", 0, job_state=["NODE_FAIL"], **part)]
    ended = slurm("job 7 -o json", nodes=[node("g1"), node("g2")], jobs=jobs).json["ended"]
    assert (ended["cause"]["code"], ended["node"], ended["member"]) == ("node_failed", "g2", "8")


async def test_a_running_bot_asks_accounting_once_for_all_new_endings(monkeypatch):
    cancelled = {"job_state": ["CANCELLED"], "tres_per_node": "gres/gpu:2", "end_time": wrapped(END)}
    jobs = [*(job(n, "g1", 0, **cancelled) for n in range(1, 50)), pending(50, "gres/gpu:2", restart_cnt=1)]
    rows = [{"JobID": n, "State": "CANCELLED by 1000"} for n in range(1, 50)] + [{"JobID": 50, "State": "PREEMPTED"}]
    asked = []

    async def run(*argv, take=None, **_):
        asked.append(argv[0])
        if take:
            take(as_json(nodes=[node("g1")]) if "nodes" in argv else as_json(jobs=jobs))
        return sacct(*rows).encode() if argv[0] == "sacct" else b"{}"

    monkeypatch.setattr(process, "run", run)
    source = Commands(Slurm(name="c"))
    for _ in range(4):
        snapshot = await source.fetch(Scope(frozenset(["counts"])))
    *ended, requeued = (it.ending for it in snapshot.ended)
    assert asked.count("sacct") == 1
    assert {it.by for it in ended} == {"otter"} and (requeued.how, requeued.reason) == ("REQUEUED", "PREEMPTED")
