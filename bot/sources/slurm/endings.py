"""How a job ended, in the same terms from the controller and from accounting."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from bot.model.endings import Ending
from bot.model.text import clip
from bot.sources.slurm.jobs import state_of
from bot.sources.slurm.records import JobRecord, moment, wait_status

_OUT_OF_MEMORY = 125  # the signal that Slurm makes up for it
_NO_OUTPUT_FILE = 53  # the low bits of slurmd's ESLURMD_IO_ERROR, which pass for a signal
_BY_ITSELF = ("COMPLETED", "FAILED")


class Exit(NamedTuple):
    code: int = 0
    signal: int = 0

    @property
    def is_out_of_memory(self) -> bool:
        return self.signal == _OUT_OF_MEMORY


def exit_in_json(value: Any) -> Exit:
    status = wait_status(value)
    signal = status & 0x7F  # the next bit tells of a core dump
    return Exit(signal=signal) if signal else Exit(status >> 8)


def exit_in_text(text: str) -> Exit:
    """As in "0:11"."""
    code, _, signal = text.partition(":")
    return Exit(*(int(part) if part.isdecimal() else 0 for part in (code, signal)))


def state_in_text(text: str) -> str:
    """As in "CANCELLED by 0". In columns, sacct cuts a state off at ten characters."""
    state = text.partition(" ")[0].rstrip("+")
    return "OUT_OF_MEMORY" if state.startswith("OUT_OF_") else state


def ending_in(state: str, at: float | None, nodes: str, own: Exit, worst_step: Exit, failed_node: str = "") -> Ending:
    ending = Ending(state, at, nodes=clip(nodes, 80))
    if state in ("NODE_FAIL", "BOOT_FAIL"):
        is_one_node = "," not in nodes and "[" not in nodes
        return replace(ending, node=failed_node or (nodes if is_one_node else ""))
    if state not in _BY_ITSELF:
        return ending  # any signal is only how Slurm stopped it
    exit_code = own.code or (0 if state == "COMPLETED" else None)
    if own.is_out_of_memory or worst_step.is_out_of_memory:
        return replace(ending, how="OUT_OF_MEMORY", exit_code=exit_code)
    if own.signal == _NO_OUTPUT_FILE:
        return replace(ending, signal=own.signal, reason="NoOutputFile")
    if worst_step.signal and own.code == worst_step.signal:
        exit_code = 128 + own.code  # as srun passed it on: older releases of sacct take the 128 off
    if exit_code is None and not own.signal:
        return replace(ending, reason="NonZeroExitCode")  # the JSON of 22.05's accounting gives every code as 0
    return replace(ending, exit_code=exit_code, signal=own.signal)


def ending_of(record: JobRecord) -> Ending:
    own, worst_step = exit_in_json(record.exit_code), exit_in_json(record.derived_exit_code)
    nodes, failed_node = record.nodes or "", record.failed_node or ""
    return ending_in(state_of(record), moment(record.end_time), nodes, own, worst_step, failed_node)


def as_requeued(ending: Ending) -> Ending:
    """Of a run after which its job went back to the queue."""
    return ending if ending.how == "REQUEUED" else replace(ending, how="REQUEUED", reason=ending.how)
