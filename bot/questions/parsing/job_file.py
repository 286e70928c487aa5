"""A question that comes with a job's file: from -f, attached to a message, or pasted into it."""

import re
import textwrap
from typing import NamedTuple

from msgspec.structs import replace

from bot.config import Config
from bot.errors import InputError
from bot.languages import tr
from bot.model import Job, Snapshot
from bot.model.narrowing import narrowed_like
from bot.questions.parsing.grammar import before_slack
from bot.questions.query import Query
from bot.questions.registry import questions
from bot.sources.job_files import is_job_file, read_job_file

OPTIONS_BESIDE_A_FILE = ("ns", "tolerate", "user", "priority", "same", "exclude", "cuda")
_FENCED = re.compile(r"```(?:(?:ya?ml|json|bash|sh|shell|slurm)[ \t]*\n)?(.*?)(?:```|\Z)", re.DOTALL)
_BEGINNING = re.compile(r"""#!|#SBATCH|\{\s*["“]|(?:^|(?<=\s))(?:---|apiVersion:|kind:)""", re.MULTILINE)
_TYPOGRAPHY = str.maketrans({"“": '"', "”": '"', "‘": "'", "’": "'", "\xa0": " ", "—": "--", "\u200b": None})


class JobFile(NamedTuple):
    name: str
    content: bytes

    def __repr__(self) -> str:
        return f"JobFile({self.name!r})"  # its content must reach no log


def with_file(query: Query, file: JobFile, config: Config, default_namespace: str | None = None) -> Query:
    """The file says what to ask for, and a few typed options may change that."""
    if "-f" not in questions()[query.verb].flags or query.job is None or set(query.words) - {"pack"}:
        # Translators: "free" and "when" are commands, and stay as they are.
        message = tr("A job's file goes with free or when, and says itself what to ask for: free -f job.yaml")
        raise InputError(message)
    if extra := [name for name, _ in query.options if name not in OPTIONS_BESIDE_A_FILE]:
        raise InputError(tr("With a file, the file decides {option}=.", option=extra[0]))
    typed = query.job
    job = read_job_file(file.name, _as_first_written(file.content), config, typed.team, default_namespace)
    as_read_there = job.submitted_to
    if as_read_there is None:
        return query.but(job=_with_typed_options(job, typed))

    def submitted_to(snapshot: Snapshot, namespace: str) -> Job:
        return _with_typed_options(as_read_there(snapshot, namespace), typed)

    return query.but(job=replace(_with_typed_options(job, typed), submitted_to=submitted_to))


def _with_typed_options(job: Job, typed: Job) -> Job:
    job = job.with_every_shape(lambda shape: narrowed_like(shape, typed.shape).tolerating(typed.shape.tolerations))
    for trait, value in typed.traits:
        job = job.with_trait(trait, value)
    if same := typed.roles[0].same:
        job = replace(job, roles=tuple(replace(role, same=same) if role.shape.gpus else role for role in job.roles))
    return replace(job, user=typed.user)


def _as_first_written(content: bytes) -> bytes:
    """Undo the curly quotes, fences and indents that a file gets when it is copied out of a chat or a wiki."""
    text = content.decode().translate(_TYPOGRAPHY)
    if text.lstrip().startswith("```"):
        text = "\n---\n".join(_FENCED.findall(text))
    return textwrap.dedent(text).strip("\n").encode()


def split_off_pasted(message: str) -> tuple[str, JobFile | None]:
    """The question in a Slack message, and the file that was pasted after it, as it was before Slack had it."""
    if fenced := _FENCED.findall(message):
        words, pasted = _FENCED.sub(" ", message), "\n---\n".join(fenced)
    elif (beginning := _BEGINNING.search(message)) and ("\n" in message or beginning[0].startswith("{")):
        words, pasted = message[: beginning.start()], message[beginning.start() :]
    else:
        return message, None
    pasted = before_slack(pasted).translate(_TYPOGRAPHY)
    if not is_job_file(pasted) and "\n" not in pasted.strip():
        return message, None  # a question in a code block
    # Translators: in place of a file's name, before what is wrong with it.
    return words, JobFile(tr("What you pasted"), pasted.encode(errors="replace"))
