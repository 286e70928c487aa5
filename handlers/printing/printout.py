"""All that a terminal shows of one reply. The running bot sends the same to `gpus --server`."""

from datetime import timedelta, timezone, tzinfo
from typing import Literal

from msgspec import Struct

from bot.model.zones import zone_called

ZONE_HEADER = "Gpus-Time-Zone"  # not in the body, where an older server would refuse it

Output = Literal["table", "json", "plain", "csv"]
Styled = tuple[str, str]  # a line, and its style for rich


class Printout(Struct, frozen=True):
    lines: list[Styled]
    errors: list[str]  # for standard error
    status: int
    chart: bytes | None = None  # if it was asked for


class Request(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A question, and how the terminal that asks wants it."""

    q: str = ""
    file: str | None = None  # a job's
    file_name: str = "file"
    output: Output = "json"
    one_line: bool = False  # of JSON
    width: int = 100
    language: str = "en"
    time_zone: str | None = None  # such as Asia/Kolkata, from the ZONE_HEADER
    utc_offset: int | None = None  # seconds, for a zone without a name
    explain: bool = False  # only say which command it means
    all: bool = False
    chart: bool = False
    namespace: str | None = None
    user: str | None = None  # whose view it is, which grants nothing

    @property
    def zone(self) -> tzinfo | None:
        fixed = None if self.utc_offset is None else timezone(timedelta(seconds=self.utc_offset))
        return zone_called(self.time_zone) or fixed
