import gc
import json
import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml
from hypothesis import settings

from handlers import cli
from tests.support import control_plane
from tests.support.bots import Timeline, Upstream, load_config
from tests.support.machine import isolated_environment
from tests.support.objects import NO_PODS
from tests.support.postgres import running_postgres
from tests.support.slack import Slack

ROOT = Path(__file__).parent.parent
# Those that compute alternate with those that mostly wait.
LONGEST = (
    "real/drains_agree",
    "real/slurm",
    "notices/faults",
    "real/demo_page",
    "real/backfill_agrees",
    "real/gangs_agree",
    "real/sbatch_agrees",
    "real/api_server_agrees",
    "real/replicas",
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--renew-golden", action="store_true", help="rewrite tests/golden from today's answers")


def _file_of(item):
    return f"{item.path.parent.name}/{item.path.stem.removeprefix('test_')}"


def pytest_collection_modifyitems(items):
    """The longest files go first, and then all real ones, so that no worker is left with one at the end."""
    items.sort(key=lambda item: ((*LONGEST, _file_of(item)).index(_file_of(item)), item.path.parent.name != "real"))


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk every module and test again


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI must run every test, but: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    safe = isolated_environment() | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "TZ": "UTC"}
    for name in os.environ.keys() - safe.keys():
        monkeypatch.delenv(name)
    for name, value in safe.items():
        monkeypatch.setenv(name, value)
    time.tzset()
    monkeypatch.chdir(tmp_path)


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def gpus(capsys, monkeypatch, tmp_path):
    """The command line, in this process."""

    def run(words, *options, stdin=b""):
        (tmp_path / "stdin").write_bytes(stdin)
        capsys.readouterr()
        with open(tmp_path / "stdin") as piped:
            monkeypatch.setattr(sys, "stdin", piped)
            status = cli.main([*words.split(), *map(str, options)])
        return Run(status, *capsys.readouterr())

    return run


@pytest.fixture
def ask(gpus, tmp_path):
    """A question about these objects, saved as kubectl would."""

    def run(items, words, *options, config=None):
        (tmp_path / "saved.json").write_text(json.dumps({"kind": "List", "items": items}) + json.dumps(NO_PODS))
        if config is not None:
            (tmp_path / "gpus.toml").write_text(f'[[clusters]]\nname = "prod"\nkind = "kubernetes"\n{config}')
            options = (*options, "--config", "gpus.toml")
        return gpus(words, "--file", "saved.json", *options)

    return run


@pytest.fixture
def slurm(gpus, tmp_path):
    """A question about this reply from Slurm."""

    def run(words, **reply):
        (tmp_path / "slurm.json").write_text(json.dumps(reply))
        return gpus(words, "--file", "slurm.json")

    return run


@pytest.fixture
async def slack():
    """It grants only the scopes that the shipped app manifest asks for."""
    manifest = yaml.safe_load((ROOT / "manifests/slack-app.yaml").read_text())
    async with Slack(manifest["oauth_config"]["scopes"]["bot"]) as stand_in:
        yield stand_in


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.postgresql)])
def state(request, tmp_path):
    """The config's `state`. A test that uses it runs on both databases."""
    return f"{tmp_path}/state.db" if request.param == "sqlite" else request.getfixturevalue("postgres").new_state()


@pytest.fixture
async def timeline(slack, tmp_path, state):
    """Starts a bot on a virtual clock, and lets it see the cluster as it first is."""
    started = []

    async def start(items=(), config="", notices="", upstream=None):
        settings = load_config(tmp_path, f'[notices]\nchannel = "CNOTICES"\n{notices}\n{config}', state)
        cluster = upstream or Upstream(items)
        started.append(Timeline(slack, settings, cluster))
        await started[-1].run(30)
        return started[-1], cluster

    yield start
    for each in started:
        await each.close()


@pytest.fixture(scope="session")
def _control_plane(tmp_path_factory):
    if not (control_plane.TOOLS / "helm").exists():
        pytest.skip(f"needs etcd, Helm and the Kubernetes servers in {control_plane.TOOLS}; .ci/run installs them")
    with control_plane.ControlPlane(tmp_path_factory.mktemp("kubernetes")) as plane:
        yield plane


@pytest.fixture
def kube(_control_plane, monkeypatch):
    """An empty real cluster, which KUBECONFIG points to."""
    _control_plane.wipe()
    monkeypatch.setenv("KUBECONFIG", _control_plane.kubeconfig)
    monkeypatch.setenv("KUBECACHEDIR", str(_control_plane.folder / "cache"))
    monkeypatch.setenv("PATH", f"{control_plane.TOOLS}{os.pathsep}{os.environ['PATH']}")
    return _control_plane


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a shell script on PATH."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")

    def write(name, script):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    return write
