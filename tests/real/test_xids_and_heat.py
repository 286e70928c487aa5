"""The same samples give the same faults through a real Prometheus and straight from the exporter."""

import time

import pytest

from bot.config import Idle
from bot.sources.telemetry.exporters import read_exposition
from bot.sources.telemetry.window import Window
from bot.status.faults import troubles_on
from tests.support.objects import node, pod
from tests.support.prometheus import running_prometheus

STEP = 10  # seconds between scrapes
AGES = range(2 * 3600, -1, -STEP)
BLANK_32, BLANK_64 = 0x7FFFFFF0, 0x7FFFFFFFFFFFFFF0


def gauge(*changes, labelled=False):
    """Each change is how many seconds ago, and the code. Newer exporters repeat the code in a label."""

    def series(ago):
        codes = [code for since, code in changes if ago <= since]
        if codes:
            yield "DCGM_FI_DEV_XID_ERRORS", f',err_code="{codes[-1]}"' if labelled else "", codes[-1]

    return series


def counted(since, *codes):
    """They came between two scrapes, and the exporter counts them for five minutes."""

    def series(ago):
        yield from gauge((9999, 0), (since, codes[-1]))(ago)
        if since - 300 < ago <= since:
            yield from (("DCGM_EXP_XID_ERRORS_COUNT", f',xid="{code}"', 1) for code in codes)
        else:
            yield "DCGM_EXP_XID_ERRORS_COUNT", "", 0

    return series


def metric(name, value):
    return lambda ago: [(f"DCGM_FI_DEV_{name}", "", value(ago))]


# By node: its series, and the faults that it has now.
CASES = {
    "hidden": (gauge((9999, 0), (600, 79), (590, 45)), [79]),
    "hidden-by-a-larger": (gauge((9999, 0), (600, 48), (590, 109)), [48]),
    "hidden-in-labels": (gauge((600, 48), (590, 45), labelled=True), [48]),
    "two": (gauge((9999, 0), (900, 48), (600, 63), (300, 45)), [48, 63]),
    "again": (gauge((9999, 79), (900, 45), (600, 79), (590, 45)), [79]),
    "old-then-harmless": (gauge((9999, 79), (600, 45)), []),
    "old-in-labels": (gauge((9999, 79), (600, 45), labelled=True), []),
    "over-an-hour-ago": (gauge((9999, 0), (3700, 79), (3690, 45)), []),
    "reset": (gauge((9999, 0), (900, 79), (890, 45), (300, 0)), []),
    "counted-now": (counted(60, 94, 45), [94]),
    "counted-earlier": (counted(1800, 48, 45), [48]),
    "counted-long-ago": (counted(5000, 48, 45), []),
    "counted-harmless": (counted(60, 31, 45), []),
    "hot-for-days": (metric("THERMAL_VIOLATION", lambda ago: (10**6 - ago) * 10**9), ["too_hot"]),
    "was-hot-for-days": (metric("THERMAL_VIOLATION", lambda _: 10**15), []),
    "heat-blank-once": (metric("THERMAL_VIOLATION", lambda ago: BLANK_64 if ago == 60 else 10**15), []),
    "ecc-blank": (metric("ECC_DBE_VOL_TOTAL", lambda _: BLANK_32), []),
    "clocks-blank": (metric("CLOCK_THROTTLE_REASONS", lambda _: BLANK_32), []),
}


def page(host, ago):
    labels = f'UUID="GPU-{host}",gpu="0",Hostname="{host}"'
    for name, more, value in [("DCGM_FI_DEV_GPU_UTIL", "", 50), *CASES[host][0](ago)]:
        yield f"{name}{{{labels}{more}}}", value


@pytest.mark.parametrize("host", CASES)
def test_straight_from_the_exporter(host):
    window = Window(Idle())
    for ago in AGES:
        text = "\n".join(f"{series} {value}" for series, value in page(host, ago))
        (device,) = window.record(read_exposition(text), 10**6 - ago)
    assert [trouble.count or trouble.code for trouble in troubles_on([(device, [])])] == CASES[host][1]


def test_through_prometheus(tmp_path, ask, monkeypatch):
    now = int(time.time())
    samples = sorted((series, now - ago, value) for host in CASES for ago in AGES for series, value in page(host, ago))
    history = "".join(f"{series} {value} {at}\n" for series, at, value in samples) + "# EOF\n"
    cluster = [it for host in CASES for it in (node(host, 2), pod(f"a/on-{host}", host))]
    (tmp_path / "prometheus").mkdir()
    with running_prometheus(tmp_path / "prometheus", history) as url:
        rows = ask(cluster, "health -o json", config=f'prometheus = "{url}"').json["out"]
        monkeypatch.setattr("bot.sources.telemetry.prometheus._MOST_CARDS_NAMED", 1)
        with_too_many_to_name = ask(cluster, "health -o json", config=f'prometheus = "{url}"').json["out"]
    reasons = {row["node"]: row["reason"] for row in rows}
    assert reasons == {row["node"]: row["reason"] for row in with_too_many_to_name}
    assert reasons.keys() == {host for host, (_, faults) in CASES.items() if faults}
    for host, reason in reasons.items():
        expected = ["too hot" if fault == "too_hot" else f"XID {fault}" for fault in CASES[host][1]]
        assert all(words in reason for words in expected) and reason.count("GPU 0") == len(expected)
