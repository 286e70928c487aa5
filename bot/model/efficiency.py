"""What a job used of what it held. This is stored as JSON: a new field needs a default, or a migration."""

from msgspec import Struct, structs


class Xid(Struct, frozen=True, gc=False, order=True):
    node: str
    gpu: str  # as `Device.card_name`
    code: int


class Figures(Struct, frozen=True, gc=False):
    """These are the keys of the JSON. None is what wasn't measured."""

    gpu_hours: float | None = None
    gpu_busy: float | None = None  # from 0 to 1, over all its GPUs and all its time
    gpus_unused: int | None = None  # that were never at work
    gpu_memory_peak_mib: float | None = None  # on any one GPU
    cpu_busy: float | None = None  # from 0 to 1, of the CPUs that it held
    memory_peak_mib: float | None = None  # of any one member


class Efficiency(Figures, frozen=True):
    """All that measuring a job finds."""

    xids: tuple[Xid, ...] = ()  # that came to its own GPUs as it failed, harmless ones too

    @property
    def figures(self) -> Figures:
        return Figures(*(getattr(self, name) for name in Figures.__struct_fields__))

    def filled_from(self, other: "Efficiency") -> "Efficiency":
        """With the other's figures, where it has none of its own."""
        missing = [name for name in self.__struct_fields__ if getattr(self, name) in (None, ())]
        return structs.replace(self, **{name: getattr(other, name) for name in missing})
