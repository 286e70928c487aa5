"""A job's own file, a manifest or an sbatch script. It may hold secrets, so nothing here keeps or logs it."""

import re

from msgspec.structs import replace

from bot.config import Config
from bot.model import Job, Snapshot
from bot.sources.files import blaming
from bot.sources.slurm.script import read_script

_SCRIPT = re.compile(r"(?m)\A\s*#!|^#SBATCH")
_MANIFEST = re.compile(r"""(?m)^[\s{-]*["']?(?:apiVersion|kind)["']?\s*:""")


def is_job_file(text: str) -> bool:
    return bool(_SCRIPT.search(text) or _MANIFEST.search(text))


def read_job_file(name: str, content: bytes, config: Config, team: str | None, default_namespace: str | None) -> Job:
    """`team` overrides the file's own namespace or account."""
    text = content.decode()
    with blaming(name):
        if _SCRIPT.search(text):
            job = read_script(text)
            return replace(job, team=team or job.team)
        # Imported here because it brings the Kubernetes client, half a second, with it.
        from bot.sources.kubernetes.manifest import Manifest
        from bot.sources.kubernetes.placeholders import documents_of_a_template

        manifest = Manifest(documents_of_a_template(name, content), config.first_kubernetes)
        team = team or manifest.namespace(default_namespace)
        as_written = manifest.as_written(team or "default")

    def submitted_to(snapshot: Snapshot, namespace: str) -> Job:
        with blaming(name):
            return manifest.job_on(snapshot, namespace)

    return replace(as_written, team=team, submitted_to=submitted_to, applied_to=manifest.applied_to)
