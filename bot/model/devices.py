"""What telemetry says of each GPU."""

from typing import Self

from msgspec import Struct, structs

from bot.model.statuses import GpuFault


class Device(Struct, frozen=True, gc=False):
    """What telemetry says of one card or slice. Activity is in per cent; None is unknown."""

    hosts: tuple[str, ...]  # every name that may be its node's
    uuid: str = ""
    index: str = ""
    instance: str = ""  # set for a slice
    workloads: tuple[tuple[str, str], ...] = ()  # team and name, as the exporter believes
    job_ids: tuple[str, ...] = ()  # likewise
    utilization: float | None = None
    memory_used_mib: float | None = None
    memory_total_mib: float | None = None
    celsius: float | None = None
    watts: float | None = None
    last_xid: int | None = None  # 0 where the exporter says that there has been none
    new_xids: tuple[int, ...] = ()  # all that came lately, since a harmless one often follows a grave one
    faults: tuple[GpuFault, ...] = ()  # besides the XIDs
    time_too_hot: float | None = None  # ever; only its growth counts
    driver: str = ""
    # Over the idle window:
    peak: float | None = None
    mean: float | None = None
    coverage: float = 0  # the fraction of it that has samples
    quiet_since: float | None = None  # the last activity, or the first sample if there was none
    last_active: float | None = None
    # Over the shorter stall window, and only if it has samples all through:
    recent_peak: float | None = None
    recent_floor: float | None = None
    recent_watts: float | None = None  # the most

    @property
    def card_name(self) -> str:
        return self.index or self.uuid[4:10]

    def with_fault(self, fault: GpuFault) -> Self:
        return self if fault in self.faults else structs.replace(self, faults=(*self.faults, fault))

    @property
    def memory_percent(self) -> float | None:
        if self.memory_used_mib is None or not self.memory_total_mib:
            return None
        return 100 * self.memory_used_mib / self.memory_total_mib
