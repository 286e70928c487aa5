"""Scripts as people write them, against saved replies. In test_sbatch_agrees.py, Slurm judges the same rules."""

import time
from pathlib import Path

import pytest

from bot.model.units import HOUR
from tests.support.slurm_records import job, node, reservation

PARTITIONS = [{"name": "main", "state": "UP", "flags": ["DEFAULT"]}, {"name": "cpu", "state": "UP"}]
CPU_NODE = node("c", gres="", gres_used="", partitions=["cpu"], features=["milan"])
ACCOUNTS = [{"account": "lab", "user": "otter", "qos": ["normal"]}, {"account": "zoo", "user": "heron"}]


@pytest.fixture
def free(slurm):
    def run(options, nodes, words="-o json", **reply):
        Path("job.sh").write_text(f"#!/bin/bash\n#SBATCH {options}\nsrun train\n")
        return slurm(f"free -f job.sh {words}", nodes=[*nodes, CPU_NODE], partitions=PARTITIONS, **reply)

    return run


@pytest.mark.parametrize(
    ("options", "verdict", "nodes"),
    [
        ("--gpus=4", "fits", "a"),
        ("--gpus=7", "fits", "ab"),
        ("--gpus=8", "fits", "abc"),
        ("--gpus=9", "waits", ""),
        ("--gpus=13", "never", ""),
        ("--gpus=7 -N2", "fits", "ab"),
        ("--gpus=8 -N1-2", "waits", ""),
        ("--gpus=5 -n1", "never", ""),
        ("-n4 --gpus-per-task=2", "waits", ""),
        ("-n7 --gpus-per-task=1 -c8", "fits", "ab"),
        ("-n7 --gpus-per-task=1 -c11", "never", ""),
        ("-n70 --gres=gpu:1", "fits", "abc"),
        ("-n70 --gres=gpu:2", "waits", ""),
        ("-n2 --gpus-per-task=1 --ntasks-per-node=4", "unknown", ""),
        ("-n6 -N2 --gpus-per-task=1 --ntasks-per-node=4", "waits", ""),
    ],
)
def test_totals_are_divided_among_the_fewest_nodes(free, options, verdict, nodes):
    answer = free(f"{options} --mem=1G", [node("n-a"), node("n-b", 1), node("n-c", 3)]).json
    assert (answer["verdict"], "".join(sorted(row["node"][-1] for row in answer["placement"]))) == (verdict, nodes)


def test_a_divided_job_is_held_to_its_quota_as_a_whole(free):
    most = {"tres": {"per": {"job": [{"type": "node", "count": 1}]}}}
    reply = {"qos": [{"name": "normal", "limits": {"max": most}}], "associations": ACCOUNTS}
    assert (
        free("--gpus=4 --mem=1G", [node("a", 1), node("b", 3)], "user=otter -o json", **reply).json["verdict"]
        == "waits"
    )


def test_a_range_of_nodes_takes_all_that_have_room(free):
    most = {"tres": {"per": {"job": [{"type": "gres", "name": "gpu", "count": 4}]}}}
    reply = {"qos": [{"name": "normal", "limits": {"max": most}}], "associations": ACCOUNTS}

    def answer(options):
        return free(options, [node("a"), node("b"), node("d", 3)], "user=otter -o json", **reply).json

    assert len(answer("-N1-3 --gres=gpu:2")["placement"]) == 2
    assert answer("-N1-3 --gres=gpu:3")["causes"][0]["code"] == "over_quota"
    assert answer("-N1-3 --gres=gpu:3 --use-min-nodes")["verdict"] == "fits"


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ("-c32", "fits"),
        ("-c16 --hint=nomultithread --mem-per-cpu=15G", "fits"),
        ("-c17 --hint=nomultithread", "never"),
        ("-c17 --hint=nomultithread --ntasks-per-core=1", "fits"),
        ("-N1 -n10 -c3 --ntasks-per-core=1", "never"),
        ("-c1 --mem-per-cpu=200G", "never"),
        ("--exclusive --mem-per-gpu=100G", "never"),
        ("-n1 --sockets-per-node=4", "never"),
        ("-c16 --gres-flags=enforce-binding", "fits"),
        ("-c18 --gres-flags=enforce-binding", "unknown"),
        ("--cpus-per-gpu=4 --hint=nomultithread", "unknown"),
        ("-N1 --threads-per-core=2 -c20", "never"),
        ("-N1 -n40 --overcommit", "fits"),
        ("-N1 -n10 -c6 --overcommit", "unknown"),
        ("--tmp=1G", "fits"),
        ("--tmp=3G", "never"),
        ("--gres=gpu:1,nic:1", "fits"),
        ("--gres=gpu:1,nic:2", "waits"),
        ("--gres=gpu:1,nic:ib:3", "never"),
    ],
)
def test_cores_disks_and_other_gres(free, options, verdict):
    gres = {"gres": "gpu:a100:4(S:0-1),nic:ib:2", "gres_used": "gpu:a100:0,nic:ib:1"}
    threaded = node("a", sockets=2, cores=8, threads=2, temporary_disk=2048, **gres)
    assert free(f"--gres=gpu:1 {options}", [threaded]).json["verdict"] == verdict


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-p mian", "there is no partition mian (did you mean main?)"),
        ("-p main,Main", "there is no partition Main (did you mean main?)"),
        ("-A labs", "there is no account labs (did you mean lab?)"),
        ("-q normall", "there is no QOS normall (did you mean normal?)"),
        ("-C 'fast|milna'", "no node has the feature milna (did you mean milan?)"),
        ("--reservation=course", "there is no reservation course"),
        ("--gpus=a10:1", "no node has GPUs of the type a10 (did you mean a100?)"),
        ("--gres=gpu:1,nvme:9", "no node with GPUs has the GRES nvme"),
    ],
)
def test_a_wrong_name_is_a_no_that_names_it(free, options, cause):
    answer = free(f"-G1 {options}", [node("a", features=["fast"])], associations=ACCOUNTS).json
    assert (answer["verdict"], [it["text"] for it in answer["causes"]]) == ("never", [cause])


@pytest.mark.parametrize(
    ("who", "starts", "words", "verdict"),
    [
        ({"users": "otter"}, -HOUR, "user=otter", "fits"),
        ({"accounts": "lab"}, -HOUR, "user=otter", "fits"),
        ({"users": "-heron"}, -HOUR, "user=otter", "fits"),
        ({"users": "-heron"}, -HOUR, "user=heron", "never"),
        ({"users": "otter", "accounts": "zoo"}, -HOUR, "user=otter", "never"),
        ({"users": "otter"}, HOUR, "user=otter", "waits"),
        ({"users": "otter"}, -HOUR, "", "unknown"),
        ({"groups": "staff"}, -HOUR, "user=otter", "unknown"),
    ],
)
def test_a_reservation_serves_its_own_people_on_its_own_nodes(free, who, starts, words, verdict):
    now = int(time.time())
    reply = {"reservations": [reservation("course", "b", now + starts, now + 9 * HOUR) | who], "associations": ACCOUNTS}
    nodes = [node("a"), node("b", state=["IDLE", "RESERVED"] if starts < 0 else ["IDLE"])]
    answer = free("-G1 --reservation=course", nodes, f"{words} -o json", **reply).json
    assert (answer["verdict"], [row["node"] for row in answer["placement"]]) == (verdict, ["b"] * (verdict == "fits"))


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ("--hold", "waits"),
        ("--hold -G5", "never"),
        ("--begin=now+1hour", "waits"),
        ("--begin=2020-01-01T08:00", "fits"),
        ("-d afterok:1", "waits"),
        ("-d afterok:2", "fits"),
        ("-d afterok:2:3", "waits"),
        ("-d afterany:2:3", "fits"),
        ("-d singleton -J job-1", "waits"),
        ("-d singleton -J other", "fits"),
        ("-d afternotok:3", "unknown"),
        ("-M elsewhere", "unknown"),
    ],
)
def test_a_job_that_must_wait_says_so(free, options, verdict):
    jobs = [job(1, "a", 1)]
    jobs += [
        job(n, "a", 0, job_state=[how], tres_per_node="gres/gpu:1") for n, how in ((2, "COMPLETED"), (3, "FAILED"))
    ]
    assert free(f"-G1 --mem=1G {options}", [node("a", 1)], jobs=jobs).json["verdict"] == verdict


def test_whole_nodes_bring_their_gpus(free):
    assert free("-N2 --exclusive", [node("a"), node("b")]).json["verdict"] == "fits"
    assert free("-N2 --exclusive", [node("a"), node("b", 1, alloc_cpus=1)]).json["verdict"] == "waits"
    assert "asks for no GPUs" in free("-N2 --exclusive -p cpu", [node("a")], "").err


@pytest.mark.parametrize(
    ("selection", "options", "verdict"),
    [
        ("CR_CORE_MEMORY", "-n17", "fits"),
        ("CR_CORE_MEMORY,CR_ONE_TASK_PER_CORE", "-n17", "never"),
        ("CR_CORE_MEMORY,CR_ONE_TASK_PER_CORE", "-n17 --ntasks-per-core=2", "fits"),
        ("CR_CORE_MEMORY,CR_ONE_TASK_PER_CORE", "-c32", "fits"),
        ("CR_CORE_MEMORY", "--mem-per-cpu=200G", "never"),
        ("CR_CORE_MEMORY,CR_ONE_TASK_PER_CORE", "--hint=nomultithread --mem-per-cpu=200G", "never"),
        ("CR_CORE_MEMORY,CR_ONE_TASK_PER_CORE", "--cpus-per-gpu=24", "fits"),
        ("CR_CPU_MEMORY", "-c3 --mem-per-cpu=80G", "fits"),
        ("CR_CPU_MEMORY", "-n10 --mem-per-cpu=20G", "unknown"),
    ],
)
def test_the_cluster_s_way_of_dealing_cores_is_followed(free, selection, options, verdict):
    threaded = node("a", sockets=2, cores=8, threads=2)
    settings = {"SelectTypeParameters": selection, "DefMemPerCPU": 1000}
    assert free(f"-N1 --gres=gpu:1 {options}", [threaded], slurm_conf=settings).json["verdict"] == verdict


def test_where_the_settings_are_hidden_the_jobs_show_one_task_in_a_core(free):
    nodes = [node("a", sockets=2, cores=8, threads=2), node("b", 4)]
    jobs = [job(1, "b", 4, tasks_per_core=1)]
    assert free("-N1 -n17 -G1 --mem=1G -w a", nodes, jobs=jobs).json["verdict"] == "never"


@pytest.mark.parametrize(("gres", "verdict"), [("nic:1", "fits"), ("nic:2", "never"), ("nic:ib:2", "never")])
def test_a_limit_on_other_gres_binds(free, gres, verdict):
    most = {"tres": {"per": {"job": [{"type": "gres", "name": "nic", "count": 1}]}}}
    reply = {"qos": [{"name": "normal", "limits": {"max": most}}], "associations": ACCOUNTS}
    nodes = [node("a", gres="gpu:a100:4,nic:ib:2")]
    assert free(f"--gres=gpu:1,{gres} --mem=1G", nodes, "user=otter -o json", **reply).json["verdict"] == verdict
