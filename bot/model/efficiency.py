"""What a job used of what it held. This is stored as JSON: a new field needs a default, or a migration."""

from msgspec import UNSET, Struct, UnsetType, structs


class Xid(Struct, frozen=True, gc=False, order=True):
    node: str
    gpu: str  # as `Device.card_name`
    code: int


class Efficiency(Struct, frozen=True, gc=False):
    """None is what wasn't measured."""

    gpu_hours: float | None = None
    gpu_busy: float | None = None  # from 0 to 1, over all its GPUs and all its time
    gpus_unused: int | None = None  # that were never at work
    gpu_memory_peak_mib: float | None = None  # on any one GPU
    cpu_busy: float | None = None  # from 0 to 1, of the CPUs that it held
    memory_peak_mib: float | None = None  # of any one member
    xids: tuple[Xid, ...] | UnsetType = UNSET  # if any came to its own GPUs as it failed, harmless ones too

    def filled_from(self, other: "Efficiency") -> "Efficiency":
        """With the other's figures, where it has none of its own."""
        missing = [name for name in self.__struct_fields__ if getattr(self, name) in (None, UNSET)]
        return structs.replace(self, **{name: getattr(other, name) for name in missing})
