"""How a job ended. This is stored as JSON: a new field needs a default, or a migration."""

from typing import Literal

from msgspec import Struct

from bot.model.statuses import Trouble

EndingCode = Literal[
    "completed",
    "out_of_memory",
    "time_limit",
    "preempted",
    "evicted",
    "node_failed",
    "gpu_fault",
    "refused_by_node",
    "cancelled",
    "exit",
    "unknown",
]

_SIGNALLED, _LAST_SIGNAL = 128, 31
BEFORE_IT_BEGAN = "Init:OOMKilled"  # as a reason, in kubectl's words
_DEVICE_REASONS = ("UnexpectedAdmissionError", "StartError")
# NVIDIA's and GKE's device plugins say this of a container that asks for several shares.
_TOO_MANY_SHARES = ("maximum request size for shared resources", "invalid request for sharing GPU")

_CODES: dict[str, EndingCode] = {
    "COMPLETED": "completed",
    "OUT_OF_MEMORY": "out_of_memory",
    "TIMEOUT": "time_limit",
    "DEADLINE": "time_limit",
    "PREEMPTED": "preempted",
    "EVICTED": "evicted",
    "NODE_FAIL": "node_failed",
    "BOOT_FAIL": "node_failed",
    "REFUSED": "refused_by_node",
    "CANCELLED": "cancelled",
}


class Ending(Struct, frozen=True, gc=False, omit_defaults=True):
    how: str  # in Slurm's words, as in FAILED or TIMEOUT; or EVICTED, REFUSED by its node, or GONE if we didn't see how
    at: float | None
    exit_code: int | None = None
    signal: int = 0
    nodes: str = ""  # a host list
    reason: str = ""  # the kubelet's or a controller's, as in UnexpectedAdmissionError or BackoffLimitExceeded
    message: str = ""  # likewise; never the container's own
    member: str = ""  # of several, the one that stopped first
    node: str = ""  # that member's, or the one that failed
    by: str = ""  # who cancelled it, or the job that preempted it
    trouble: Trouble | None = None  # of its own node or GPU, at that time
    is_doubtful: bool = False  # that trouble only may have ended it

    @property
    def cause(self) -> EndingCode:
        """As its scheduler has it."""
        if self.how == "FAILED" and (self.exit_code or self.signal or self.reason == "NonZeroExitCode"):
            return "exit"
        return _CODES.get(self.reason if self.how == "REQUEUED" else self.how, "unknown")

    @property
    def is_refused_by_devices(self) -> bool:
        return self.how == "REFUSED" and self.reason in _DEVICE_REASONS

    @property
    def is_about_shares(self) -> bool:
        return any(words in self.message for words in _TOO_MANY_SHARES)

    @property
    def fatal_signal(self) -> int:
        """Or 0. Shells and container runtimes give it as an exit code."""
        code = (self.exit_code or 0) - _SIGNALLED
        return self.signal or (code if 0 < code <= _LAST_SIGNAL else 0)
