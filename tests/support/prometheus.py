"""A real Prometheus, with a past."""

import shutil
import subprocess
import urllib.request
from contextlib import contextmanager, suppress

import pytest

from tests.support.machine import free_port, until


@contextmanager
def running_prometheus(folder, history, config=None):
    if not shutil.which("promtool"):
        pytest.skip("needs prometheus and promtool; .ci/run installs them")
    address = f"127.0.0.1:{free_port()}"
    (folder / "history").write_text(history)
    (folder / "prometheus.yml").write_text("scrape_configs: []\n" if config is None else config)
    subprocess.run(
        ["promtool", "tsdb", "create-blocks-from", "openmetrics", "history", "data"],
        cwd=folder,
        check=True,
        capture_output=True,
    )
    argv = f"prometheus --config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address={address}"

    def is_ready():
        with (
            suppress(OSError),
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address}/-/ready"),
        ):
            return True

    with subprocess.Popen(argv.split(), cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            until(is_ready)
            yield f"http://{address}"
        finally:
            server.kill()
