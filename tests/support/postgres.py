"""A real PostgreSQL on loopback."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

from tests.support.machine import free_port, until


class Server:
    def __init__(self, folder, programs):
        self.folder, self.programs, self.port = folder, programs, free_port()
        self._serial = itertools.count()
        # It refuses to run as root.
        self._as = {"user": pwd.getpwnam("nobody").pw_uid} if os.geteuid() == 0 else {}
        if self._as:
            os.chown(folder, self._as["user"], -1)
        initdb = [
            programs / "initdb",
            "--no-sync",
            "-A",
            "trust",
            "-U",
            "gpus",
            "-E",
            "UTF8",
            "--no-locale",
            "-D",
            "data",
        ]
        subprocess.run(initdb, cwd=folder, check=True, capture_output=True, **self._as)

    def url(self, name):
        return f"postgresql://gpus@127.0.0.1:{self.port}/{name}"

    def new_state(self):
        """A schema is far quicker to make than a database."""
        name = f"state_{next(self._serial)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return self.url(f"postgres?options=-csearch_path%3D{name}")

    def start(self):
        argv = [self.programs / "postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self.process = subprocess.Popen(argv, cwd=self.folder, stderr=subprocess.DEVNULL, **self._as)
        until(self._is_ready)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait()

    @contextmanager
    def hanging(self):
        """Its connections stay open, and nothing comes back."""
        self.process.send_signal(signal.SIGSTOP)
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
        try:
            for child in children:
                os.kill(int(child), signal.SIGSTOP)
            yield
        finally:
            for child in children:
                os.kill(int(child), signal.SIGCONT)
            self.process.send_signal(signal.SIGCONT)

    def _is_ready(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
            return True


@contextmanager
def running_postgres():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    if not found[-1]:
        pytest.skip("needs PostgreSQL's server; .ci/run installs it")
    with tempfile.TemporaryDirectory(prefix="postgres", dir="/tmp") as folder:
        server = Server(Path(folder), Path(found[-1]).parent)
        server.start()
        try:
            yield server
        finally:
            server.stop()
