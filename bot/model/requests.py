"""What a job asks for."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from bot.model.nodes import UNITS, Kind, Taint
from bot.wording import GIB, count


class Requirement(Struct, frozen=True, gc=False):
    """A test on a node's labels or on a job's traits."""

    key: str
    operator: str = "In"
    values: tuple[str, ...] = ()

    def met_by(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        try:
            difference = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return {"Gt": difference > 0, "Lt": difference < 0}.get(self.operator, False)

    def __str__(self) -> str:
        values = "|".join(self.values)
        forms = {"In": f"={values}", "NotIn": f"≠{values}", "Exists": " set", "DoesNotExist": " unset"}
        return self.key + forms.get(self.operator, f" {self.operator} {values}")


def satisfies(labels: Mapping[str, str], requirements: Iterable[Requirement]) -> bool:
    return all(requirement.met_by(labels) for requirement in requirements)


class Toleration(Struct, frozen=True, gc=False):
    """Each None matches anything."""

    key: str | None = None
    value: str | None = None
    effect: str | None = None

    def covers(self, taint: Taint) -> bool:
        return (
            self.key in (None, taint.key) and self.value in (None, taint.value) and self.effect in (None, taint.effect)
        )


class Request(Struct, frozen=True, gc=False):
    """Amounts are per node."""

    gpus: int = 1
    kind: Kind = "whole"
    model: str | None = None
    profile: str | None = None
    gpu_memory_gb: int | None = None
    nodes: int = 1
    cpu_milli: int | None = None
    memory_bytes: int | None = None
    team: str | None = None
    user: str | None = None
    partition: str | None = None
    seconds: float | None = None
    tolerations: tuple[Toleration, ...] = ()
    pack: bool = False

    # The rest comes from real workloads. They name a resource, and tolerate only what they list.
    resource: str | None = None
    other_gpus: tuple[tuple[str, int], ...] = ()
    copies: int = 1  # unlike `nodes`, copies may share a node
    priority: int = 0
    node_choices: tuple[tuple[Requirement, ...], ...] = ((),)  # a node must meet one whole choice
    traits: tuple[tuple[str, str], ...] = ()  # what a quota's scope may select on
    charges: tuple[tuple[str, int], ...] = ()  # quota amounts that differ from what is asked
    unchecked: tuple[str, ...] = ()

    @property
    def cpu_milli_needed(self) -> int:
        return 1000 * self.gpus if self.cpu_milli is None else self.cpu_milli

    @property
    def memory_bytes_needed(self) -> int:
        return GIB * self.gpus if self.memory_bytes is None else self.memory_bytes

    def __str__(self) -> str:
        model = (self.model or "").upper()
        plain_model = self.kind == "whole" and model and not model.endswith("S")
        words = [model, self.profile, None if plain_model else UNITS[self.kind]]
        text = count(self.gpus, " ".join(filter(None, words)))
        return f"{text} of {self.gpu_memory_gb} GB or more" if self.gpu_memory_gb else text
