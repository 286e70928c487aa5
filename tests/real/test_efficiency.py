"""What jobs used, from hours of history in a real Prometheus."""

import json
import time
from statistics import fmean

import pytest

from bot.sources import http
from tests.support import slurm_records
from tests.support.objects import GPU, H100, node, pod, stamp
from tests.support.prometheus import running_prometheus
from tests.support.slurm_records import wrapped

UTIL, ENGINE, USED = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE", "DCGM_FI_DEV_FB_USED"
XID, CPU, MEMORY = "DCGM_FI_DEV_XID_ERRORS", "container_cpu_usage_seconds_total", "container_memory_working_set_bytes"
SLICE, SENTINEL, GIB = "nvidia.com/mig-3g.40gb", 9223372036854775792, 2**30
UNRULY, UNRULY_TEAM = "x}|.*\\(é", 'a"}'  # no API server takes them, but a saved file may have them
NOTHING = dict.fromkeys(["gpu_busy", "gpus_unused", "gpu_memory_peak_mib", "cpu_busy", "memory_peak_mib"])


def wavy(ago):
    return 60 + 7 * (int(2 * ago) % 5)


def mean_of(level, first, last):
    return fmean(level(half / 2) for half in range(2 * first, 2 * last, -1)) / 100


def history(now):
    """A sample every 30 s, from `first` until `last` minutes ago. A level of None leaves a gap."""
    lines = {}

    def series(metric, level, first, last, **labels):
        text = ",".join(
            f"{name}={json.dumps(str(value), ensure_ascii=False)}"
            for name, value in ({"site": "here"} | labels).items()
        )
        levels = {half: level(half / 2) if callable(level) else level for half in range(2 * first, 2 * last, -1)}
        samples = [f"{metric}{{{text}}} {it} {now - 30 * half}" for half, it in levels.items() if it is not None]
        lines.setdefault((metric, text), []).extend(samples)

    def gpu(host, activity, memory=1000, first=120, last=60, index=0, metric=UTIL, **labels):
        labels = {"UUID": f"GPU-{host}-{index}", "gpu": index, "Hostname": host, **labels}
        series(metric, activity, first, last, **labels)
        series(USED, memory, first, last, **labels)
        return labels

    def of(name):
        return {"namespace": "a", "pod": name}

    def container(name, cores, gib, first=120, last=60, **labels):
        labels = {**of(name), "container": "main", **labels}
        series(CPU, lambda ago: cores * 60 * (first - ago), first, last, **labels)
        series(MEMORY, lambda ago: (gib if ago == first - 10 else 1) * GIB, first, last, **labels)

    gpu("named", wavy, lambda ago: 70_000 if ago < 65 else 30_000, **of("first"))
    gpu("named", 20, 11_000, 60, 30, **of("second"))
    gpu("named", 100, 80_000, 200, 121, **of("first"))  # an earlier namesake
    gpu("far", 100, 80_000, site="elsewhere", **of("first"))
    gpu("other-team", 100, 80_000, namespace="b", pod="first")
    for scraped_by in ("one", "another"):
        container("first", 2, 12, job=scraped_by)
    container("first", 1, 2, container="sidecar")
    container("first", 3, 14, container="")
    container("second", 1, 3, 60, 45, id="before-its-restart")
    container("second", 1, 5, 45, 30, id="after")
    container("running", 2, 6, 60, 0)
    container("gappy", 1, 3, 120, 100)

    # It names no pods, and repeats the last job's reading once.
    gpu("plain.example:9400", lambda ago: wavy(ago) if ago >= 60 else 0, lambda ago: 70_000 if ago >= 60 else 4, 120, 0)
    gpu("plain-2", 100, 80_000)
    for index in range(2):
        gpu("half", 90, index=index)
    for index, level in enumerate([80, 0, 0, lambda ago: 100 if ago == 90 else 0]):
        exporter = {"namespace": "monitoring", "pod": "exporter", "exported_namespace": "a"}
        gpu("four", level, 500 * (index + 1), index=index, exported_pod="one.of-four", **exporter)
    gpu("named", 10, 5, index=1, namespace=UNRULY_TEAM, pod=UNRULY)
    gpu("lookalike", 100, 80_000, exported_namespace="a", exported_pod="one-of-four")
    for replica in "ab":
        gpu("twice", 40, replica=replica, **of("twice"))
    gpu("odd", lambda ago: SENTINEL if ago % 7 == 3 else 50, lambda ago: SENTINEL if ago == 80 else 900, **of("odd"))
    gpu("blank", SENTINEL, SENTINEL, **of("blank"))
    gpu("gappy", *[lambda ago: None if 70 < ago < 110 else 0] * 2, **of("gappy"))
    gpu("one-silent", 90, **of("one-silent"))
    gpu("stuck", 0, metric=ENGINE, **of("stuck"))
    series(UTIL, 90, 120, 60, UUID="GPU-stuck-0", gpu=0, Hostname="stuck", **of("stuck"))
    for number, name in enumerate(["slice", "blind-slice"]):
        gpu("mig", 0, 9000, GPU_I_ID=number, **of(name))
    series(ENGINE, 0.7, 120, 60, UUID="GPU-mig-0", gpu=0, Hostname="mig", GPU_I_ID=0, **of("slice"))
    gpu("shared", 90, **of("sharer"))
    series("gpu_gfx_activity", 30, 120, 60, hostname="amd", gpu_id=0, **of("amd"))
    series("gpu_used_vram", 2000, 120, 60, hostname="amd", gpu_id=0, **of("amd"))

    xids = {"struck": {62: 48, 61.5: 45}, "old-xid": {200: 48}, "later": {50: 48}, "neighbour": {}}
    for index, (name, changes) in enumerate(xids.items()):
        gpu("faulty", 90, index=index, **of(name))

        def last_xid(ago, changes=changes):
            return next((xid for at, xid in reversed(changes.items()) if ago <= at), 0)

        series(XID, last_xid, 130, 0, UUID=f"GPU-faulty-{index}", gpu=index, Hostname="faulty")

    for index in range(4):
        gpu("g1", 10 * index, first=60, last=0, index=index, hpc_job=1 + index // 2)
        gpu("g2.hpc.example", 20 * index, first=60, last=0, index=index)
        gpu("g3", 50, first=60, last=0, index=index)
    return "\n".join([*(line for key in sorted(lines) for line in sorted(lines[key], key=time_of)), "# EOF\n"])


def time_of(line):
    return int(line.rpartition(" ")[2])


def cluster(now):
    def ran(name, on, gpus=1, first=120, last=60, code=0, team="a"):
        started, ended = stamp(now - 60 * first), stamp(now - 60 * last)
        terminated = {"exitCode": code, "reason": "Error" if code else "Completed"}
        state = {"terminated": terminated | {"startedAt": started, "finishedAt": ended}}
        status = {"startTime": started, "containerStatuses": [{"name": "main", "state": state}]}
        phase, meta = "Failed" if code else "Succeeded", {"creationTimestamp": started}
        return pod(f"{team}/{name}", on, gpus, cpu=4, phase=phase, status=status, meta=meta)

    alone = ["twice", "odd", "blank", "gappy", "stuck"]
    return [
        *(node(name, 2) for name in [*alone, "named", "half", "one-silent"]),
        *(ran(name, name) for name in alone),
        *(ran("first", "named"), ran("second", "named", first=60, last=30), ran("forgotten", "named", 1, 900, 800)),
        *(node("plain", 1), ran("unnamed", "plain"), ran("one-silent", "one-silent", 2)),
        *(ran("half", "half"), ran(UNRULY, "named", team=UNRULY_TEAM)),
        pod("a/running", "plain", cpu=4, status={"startTime": stamp(now - 3600)}),
        *(node("four"), ran("one.of-four", "four", 4)),
        *(node("mig", {SLICE: 4}), ran("slice", "mig", {SLICE: 1}), ran("blind-slice", "mig", {SLICE: 1})),
        *(node("shared", {GPU: 0, f"{GPU}.shared": 8}, H100), ran("sharer", "shared", {f"{GPU}.shared": 1})),
        *(node("amd", {"amd.com/gpu": 2}, {}), ran("amd", "amd", {"amd.com/gpu": 1})),
        *(node("faulty"), *(ran(name, "faulty", code=1) for name in ("struck", "old-xid", "later", "neighbour"))),
    ]


@pytest.fixture(scope="module")
def now():
    return int(time.time())


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, now):
    with running_prometheus(tmp_path_factory.mktemp("prometheus"), history(now)) as url:
        yield f"""prometheus = {{url = "{url}", selector = 'site="here"'}}\n"""


def about(figures):
    return {key: pytest.approx(figure, rel=0.02) for key, figure in figures.items()}


def on_gpus(busy, unused, peak):
    return {"gpu_busy": busy, "gpus_unused": unused, "gpu_memory_peak_mib": peak}


FIRST = on_gpus(mean_of(wavy, 120, 60), 0, 70_000) | {"cpu_busy": 0.75, "memory_peak_mib": 14 * 1024}
TRUTH = {
    "first": FIRST,
    "second": on_gpus(0.2, 0, 11_000) | {"gpu_hours": 0.5, "cpu_busy": 0.25, "memory_peak_mib": 5 * 1024},
    "unnamed": on_gpus(mean_of(wavy, 120, 60), 0, 70_000),
    "one.of-four": on_gpus((0.8 + 1 / 120) / 4, 2, 2000) | {"gpu_hours": 4},
    UNRULY: on_gpus(0.1, 0, 5),
    "twice": on_gpus(0.4, 0, 1000),
    "odd": on_gpus(0.5, 0, 900),
    "stuck": on_gpus(0.9, 0, 1000),
    "slice": on_gpus(0.7, 0, 9000),
    "amd": on_gpus(0.3, 0, 2000),
    "blind-slice": {},
    "blank": {},
    "gappy": {},
    "half": {},  # of a node whose exporter names no pods
    "sharer": {},
    "one-silent": {"gpu_hours": 2},
    "forgotten": {"gpu_hours": 100 / 60},
}


@pytest.mark.parametrize("name", TRUTH)
def test_an_ended_job_gets_its_own_figures_or_none(prometheus, now, ask, monkeypatch, name):
    forms, fetch = [], http.fetch
    monkeypatch.setattr(http, "fetch", lambda url, **more: forms.append(more["form"]) or fetch(url, **more))
    found = ask(cluster(now), f"job {name} -o json", config=prometheus).json["efficiency"]
    assert found == NOTHING | about({"gpu_hours": 1} | TRUTH[name])
    assert 0 < sum("time" in form for form in forms) <= 3  # the others are about the present


def test_a_running_job_gets_nothing_of_the_one_before_it(prometheus, now, ask):
    found = ask(cluster(now), "job running -o json", config=prometheus).json["efficiency"]
    assert (found["gpus_unused"], found["gpu_memory_peak_mib"]) == (1, 4)
    assert found["gpu_busy"] == pytest.approx(0, abs=0.01)
    assert (found["cpu_busy"], found["memory_peak_mib"]) == pytest.approx((0.5, 6 * 1024), rel=0.02)


def test_a_job_whose_name_is_hidden_is_measured_too(prometheus, now, ask):
    found = ask(cluster(now), "job first -o json", config=f"{prometheus}hide_names = true").json["efficiency"]
    assert found == about(FIRST | {"gpu_hours": 1})


def test_only_an_xid_on_its_own_gpu_at_its_end_is_a_jobs(prometheus, now, ask):
    def job(name):
        return ask(cluster(now), f"job {name} -o json", config=prometheus).json

    assert job("struck")["efficiency"].keys() == NOTHING.keys() | {"gpu_hours"}
    assert [job(name)["ended"]["cause"]["code"] for name in ("old-xid", "later", "neighbour")] == ["exit"] * 3
    ended = ask(cluster(now), "why struck -o json", config=prometheus).json["ended"]
    assert (ended["cause"]["code"], ended["whose"], ended["node"]) == ("gpu_fault", "cluster", "faulty")


@pytest.mark.parametrize(
    ("job_id", "order_agrees", "busy"), [(2, "false", 0.25), (3, "true", 0.1), (3, "false", None), (4, "false", 0.5)]
)
def test_a_slurm_job_is_found_by_its_id_its_indices_or_its_whole_node(
    prometheus, now, gpus, tmp_path, job_id, order_agrees, busy
):
    places = {2: ("g1", 2), 3: ("g2", 2), 4: ("g3", 4)}
    reply = {
        "nodes": [slurm_records.node(name, used) for name, used in places.values()],
        "jobs": [slurm_records.job(it, *place, start_time=wrapped(now - 3600)) for it, place in places.items()],
    }
    (tmp_path / "slurm.json").write_text(json.dumps(reply))
    settings = f'[[clusters]]\nname = "hpc"\nkind = "slurm"\ngpu_order_agrees = {order_agrees}\n{prometheus}'
    (tmp_path / "gpus.toml").write_text(settings)
    found = gpus(f"job {job_id} -o json", "--file", "slurm.json", "--config", "gpus.toml").json["efficiency"]
    assert found["gpu_busy"] == (busy and pytest.approx(busy, rel=0.02))


def test_an_ended_task_of_an_array_is_found_by_its_plain_id(prometheus, now, gpus, tmp_path):
    times = {"start_time": wrapped(now - 3600), "end_time": wrapped(now - 60), "tres_alloc_str": "gres/gpu=2"}
    array = {"array_job_id": wrapped(1), "array_task_id": wrapped(7)}
    task = slurm_records.job(2, "g1", 2, job_state=["COMPLETED"], tres_per_node="gres/gpu:2", **times, **array)
    (tmp_path / "slurm.json").write_text(json.dumps({"nodes": [slurm_records.node("g1")], "jobs": [task]}))
    (tmp_path / "gpus.toml").write_text(f'[[clusters]]\nname = "hpc"\nkind = "slurm"\n{prometheus}')
    found = gpus("job 1_7 -o json", "--file", "slurm.json", "--config", "gpus.toml").json["efficiency"]
    assert found["gpu_busy"] == pytest.approx(0.25, rel=0.02)
