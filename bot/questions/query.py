"""What someone asked, once the grammar has read it."""

from typing import Any, Self

from msgspec import Struct, structs

from bot.model import Job

DETAILS = "-v"


class Query(Struct, frozen=True):
    verb: str = "overview"
    words: tuple[str, ...] = ()
    options: tuple[tuple[str, str], ...] = ()
    cluster: str | None = None
    page: int = 1
    in_detail: bool = False
    job: Job | None = None  # that the words describe, or that a file does
    is_a_guess: bool = False  # at what someone's own words meant

    def option(self, name: str) -> str | None:
        return dict(self.options).get(name)

    def has_word(self, word: str) -> bool:
        return any(typed.lower() == word for typed in self.words)

    def but(self, **changes: Any) -> Self:
        return structs.replace(self, **changes)

    @property
    def subject(self) -> str:
        return " ".join([*self.words, *(f"{name}={value}" for name, value in self.options)])

    @property
    def is_about_a_file(self) -> bool:
        """Then its words don't say it all, and it can't be asked again: we keep no file."""
        return self.job is not None and self.job.written_for is not None

    def __str__(self) -> str:
        """The command that asks this again, which is all that a button needs to carry."""
        parts = [self.verb, self.subject]
        if self.cluster:
            parts.append(f"cluster={self.cluster}")
        if self.in_detail:
            parts.append(DETAILS)
        if self.page > 1:
            parts.append(f"page={self.page}")
        return " ".join(filter(None, parts))
