"""Start the Slurm of slurm-lab.sh, and submit to it."""

import os
import pwd
import random
import shlex
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.machine import isolated_environment, until

SCRIPT = Path(__file__).with_name("slurm-lab.sh")


class Lab:
    def __init__(self, folder, exports):
        self.folder, self.variables = folder, dict(pair.split("=", 1) for pair in shlex.split(exports)[1:])
        self.environment = isolated_environment() | {"SLURM_CONF": self.variables["SLURM_CONF"]}

    def run(self, *argv, user="root"):
        if user != "root":  # with subprocess's own `user`, each call would fork the whole of this process
            argv = ("setpriv", "--reuid", user, "--regid", str(pwd.getpwnam(user).pw_gid), "--clear-groups", *argv)
        return subprocess.run(argv, env=self.environment, cwd="/", capture_output=True, text=True)

    def starts(self, options, user, *, behind_others=False):
        """Submit for real: `--test-only` gets limits and backfill wrong."""
        submitted = self.run("sbatch", "--parsable", "-o", "/dev/null", *options, "--wrap", "exec sleep 600", user=user)
        if submitted.returncode:
            return False
        job = submitted.stdout.strip()

        def verdict():
            state, reason = self.run("squeue", "-hj", job, "-o", "%T %r").stdout.split(" ", 1)
            # Behind others it first pends, and starts only when backfill comes round.
            return None if state == "PENDING" and (behind_others or reason.strip() == "None") else state

        started = until(verdict) == "RUNNING"
        self.run("scancel", job)
        until(lambda: not self.run("squeue", "-hj", job).stdout)
        return started


def _first_of_free_ports(count=20):
    """Several labs run at once. These ports are below those that the kernel hands out."""
    while True:
        first = random.SystemRandom().randrange(17000, 30000, count)
        with suppress(OSError):
            for port in range(first, first + count):
                socket.create_server(("127.0.0.1", port)).close()
            return first


@contextmanager
def running_lab(seeded=True, more_nodes=False, conf=""):
    if os.geteuid() or not shutil.which("slurmrestd", path=f"{os.environ['PATH']}:/usr/sbin"):
        pytest.skip("needs root, and Slurm's servers; .ci/run installs them")
    folder = Path(tempfile.mkdtemp(prefix="slurm", dir="/tmp"))  # socket paths must be short
    folder.chmod(0o755)
    settings = {"LAB_PORT": str(_first_of_free_ports()), "LAB_SEED": str(int(seeded)), "LAB_CONF": conf}
    environment = isolated_environment() | settings | ({"LAB_MORE": "1"} if more_nodes else {})
    up = subprocess.run(["bash", SCRIPT, "up", folder], env=environment, capture_output=True, text=True)
    assert up.returncode == 0, up.stderr
    try:
        yield Lab(folder, up.stdout)
    finally:
        subprocess.run(["bash", SCRIPT, "down", folder], env=environment, check=True)
        shutil.rmtree(folder)
