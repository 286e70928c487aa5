"""Clusters read from files."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence

from bot.config import Cluster, Config, Kubernetes, Slurm
from bot.errors import InputError, UpstreamError
from bot.languages import mark, tr
from bot.model import Scope, Snapshot, clock
from bot.model.efficiency import Efficiency
from bot.model.job_runs import JobRun
from bot.sources.base import Source
from bot.sources.files import Document, blaming, documents, read_utf8, shown
from bot.sources.slurm import accounting, normalise, text
from bot.sources.slurm.accounting import Accounted
from bot.sources.slurm.records import Replies

_SLURM_KEYS = {"nodes", "jobs", "reservations", "partitions", "qos", "QOS", "associations", "licenses"}
_BEGINNING = 1000  # bytes, which tell what a file is
_PROMPT = rb"\s*(?:[^\r\n{]*(?:scontrol|sinfo|squeue|kubectl|oc|nvidia-smi)\b[^\r\n]*[\r\n]\s*)?"  # if pasted too
_SLURM_TEXT = re.compile(
    _PROMPT
    + rb"(NodeName=|ReservationName=|PartitionName=|SwitchName=|BlockName=|LicenseName=|No reservations|No partitions)"
)
_SACCT_TEXT = re.compile(rb"\s*(?:\w+[ |]+)*JobID(?:Raw)?[ |]")
_COMMANDS = {
    "kubectl_command": "`kubectl get nodes,pods -A -o json`",
    "nodes_command": "`scontrol -a -d --json show nodes`",
    "jobs_command": "`… show jobs`",
}
# Text that people paste and that we can't count from, by how it begins.
_OTHER_TEXTS = {
    rb"JobId=|Current Association Manager": mark("job names can forge fields in this text form; save it with --json"),
    rb"Name: +\S+\s+(Roles|Namespace|Labels):": mark(
        "this is the text of `kubectl describe`; save {kubectl_command} instead"
    ),
    rb"NAME(SPACE)?  +[A-Z]": mark("this is a table from `kubectl get`; save {kubectl_command} instead"),
    rb"(PARTITION|NODELIST|JOBID)[ |]+[A-Z]": mark(
        "this is a table from sinfo or squeue; save {nodes_command} and {jobs_command} instead"
    ),
    rb"(.*\s+)?\+-{20}.*\s+\| NVIDIA-SMI": mark(
        "this is from nvidia-smi, which knows no scheduler; save {kubectl_command}"
    ),
}


class Saved(Source):
    def __init__(self, snapshot: Snapshot, accounted: Sequence[Accounted] = ()) -> None:
        self._snapshot, self._accounted = snapshot, accounted

    async def fetch(self, scope: Scope) -> Snapshot:
        return self._snapshot

    async def efficiency_of(self, run: JobRun) -> Efficiency:
        job = accounting.record_of(run, self._accounted)
        return job.efficiency(self._snapshot.observed_at) if job and job.run.ended else Efficiency()


def read_saved(paths: Sequence[str], config: Config) -> list[tuple[Cluster, Source]]:
    """A cluster for each scheduler in the files. The config's first of that kind lends its settings."""
    objects: dict[str, list[Document]] = {}  # Kubernetes', by path
    replies, slurm_paths = Replies(), []
    accounted: list[Accounted] = []
    for path in dict.fromkeys(paths):
        content = read_utf8(path)
        with blaming(shown(path)):
            if _SLURM_TEXT.match(content[:_BEGINNING]):
                _add_slurm_text(replies, content.decode())
                continue
            if _SACCT_TEXT.match(content[:_BEGINNING]):
                accounted += accounting.from_text(content.decode())
                continue
            for document in _documents(path, content):
                if "kind" in document or "items" in document:
                    objects.setdefault(path, []).append(document)
                elif past := accounting.jobs_in(document):
                    accounted += past
                else:
                    _add_slurm_reply(replies, document)
                    slurm_paths.append(path)

    clusters: list[tuple[Cluster, Source]] = []
    if objects:
        clusters.append((config.first_kubernetes, _kubernetes(objects, config.first_kubernetes)))
    if slurm_paths or not objects:
        slurm = next((it for it in config.clusters if isinstance(it, Slurm)), Slurm(name="slurm"))
        if not replies.nodes:
            raise InputError(f"{_names(slurm_paths or paths)}: {_no_nodes(replies)}")
        snapshot = normalise.snapshot_of(replies, slurm, _saved_at(slurm_paths), accounted=accounted, saved=True)
        clusters.append((slurm, Saved(snapshot, accounted)))
    return clusters


def _kubernetes(objects: Mapping[str, Sequence[Document]], settings: Kubernetes) -> Saved:
    # Imported here because it brings the Kubernetes client, half a second, with it.
    from bot.sources.kubernetes.saved import objects_in, snapshot_of

    items = []
    for path, found in objects.items():
        with blaming(shown(path)):
            items += [item for document in found for item in objects_in(document)]
    with blaming(_names(objects)):
        return Saved(snapshot_of(items, settings, _saved_at(objects)))


def _add_slurm_text(replies: Replies, content: str) -> None:
    replies.nodes += text.nodes(content)
    replies.reservations += text.reservations(content)
    replies.partitions += text.partitions(content)
    replies.topology += text.topology(content)
    replies.licences |= text.licences(content)


def _add_slurm_reply(replies: Replies, document: Document) -> None:
    if not document.keys() & _SLURM_KEYS:
        raise ValueError(tr("neither Kubernetes objects nor a Slurm reply; {advice}", advice=_how_to_save()))
    try:
        replies.add(document)
    except UpstreamError as error:  # one that was saved, so the file is at fault
        raise ValueError(error) from None


def _documents(path: str, content: bytes) -> list[Document]:
    for beginning, advice in _OTHER_TEXTS.items():
        if re.match(_PROMPT + b"(?:%b)" % beginning, content[:_BEGINNING]):
            raise ValueError(tr(advice, **_COMMANDS))
    found = documents(path, content)
    # YAML that is cut at a line's end is still YAML, but kubectl writes a list's kind after its items.
    if not re.match(rb"\s*[{[]", content) and any(it.keys() == {"apiVersion", "items"} for it in found):
        raise ValueError(tr("the list is cut off; save it again"))
    return found


def _no_nodes(replies: Replies) -> str:
    if replies.skipped:
        # Translators: follows a file's name and a colon.
        return tr("holds no nodes; skipped the unreadable {record}", record=replies.skipped[0])
    # Translators: follows a file's name and a colon.
    return tr("holds no nodes; {advice}", advice=_how_to_save())


def _how_to_save() -> str:
    return tr("save {kubectl_command}, or Slurm's nodes and jobs with --json", **_COMMANDS)


def _saved_at(paths: Iterable[str]) -> float:
    return min([clock.now(), *(os.path.getmtime(path) for path in paths if os.path.isfile(path))])


def _names(paths: Iterable[str]) -> str:
    return ", ".join(map(shown, dict.fromkeys(paths)))
