"""What a question is: its words, what it reads, and a function from a query to a result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from bot.model import Topic
from bot.questions.changes import StateChange
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.parsing.canonical import plainly
from bot.questions.query import Query
from bot.wording.document import Document

Need = Literal["no", "optional", "needed"]
Section = Literal["find", "holders", "waits", "admins", "notices"]


class Result(ABC):
    """A question's conclusions, as values. Those that it marks as published are its JSON: see `published.py`."""

    has_failed: ClassVar[bool] = False  # what it needs could not be read

    @abstractmethod
    def document(self, context: Context) -> Document:
        """For Slack and the terminal."""

    def json(self) -> Mapping[str, object]:
        """Goes once every result publishes its keys."""
        return {}

    def plain(self) -> list[str] | None:
        """The lines of `-o plain`, where scripts have a format of their own."""
        return None

    def spreadsheet(self) -> Sequence[Sequence[str | float | None]]:
        """The rows of `-o csv`, the header first."""
        return ()

    def wants_forecasts(self) -> Sequence[ClusterView]:
        """The clusters on which something waits. If their outlooks are then renewed, it is asked again."""
        return ()

    def changes(self) -> Sequence[StateChange]:
        """To the bot's own state. They are made only for a question that `may_change`, and if the asker may."""
        return ()


@dataclass(frozen=True, kw_only=True)
class Question:
    verb: str
    answer: Callable[[Query, Context], Result]  # raises InputError for a bad question

    # Its words. The grammar refuses any others, and every question takes cluster= and page=.
    synonyms: tuple[str, ...] = ()
    options: tuple[str, ...] = ()  # each typed as name=value
    most_words: int | None = 0  # after the verb; None for any number
    free_text: bool = False  # a word with = in it is just a word
    takes_patterns: bool = False  # its last word may end in the wildcard ?
    read_words: Callable[[Query], Query] = lambda query: query  # tidies or checks them before any cluster is read
    canonical: Callable[[Query, Context], Query] = plainly  # the one way of writing it
    lists_its_names: str = ""  # the command to offer after an error, if not its help
    named_nodes: Callable[[Query], Sequence[str]] = lambda query: ()  # if any, the terminal reads only these
    named_job: Callable[[Query], str] = lambda query: ""  # the terminal also looks for it among the jobs that ended

    # Its lines in `help`: what to type, and what that gives, in `mark`.
    section: Section = "find"
    examples: Mapping[str, str] = field(default_factory=dict)
    more_examples: Mapping[str, str] = field(default_factory=dict)  # only in its own help

    # What it reads. The terminal fetches nothing else, and gaps in anything else go unmentioned.
    topics: tuple[Topic, ...] = ("counts",)
    telemetry: Need = "no"  # `cluster.activity` and `cluster.findings`
    history: Need = "no"  # `context.records`
    forecasts: Need = "no"  # `context.outlooks`
    reads_accounts: bool = False  # `context.accounts`
    shows_names: bool = False  # without topics, it still uses the clusters that have been read already

    # How it is asked and shown.
    personal: bool = False  # it is about the asker, so no channel ever sees it
    slack_only: bool = False  # it is about what the running bot keeps for them
    may_change: bool = False
    posts_card: bool = False  # a slash command puts its headline in the channel, and the rest in that thread
    takes_all: bool = False  # the terminal's -v adds the word "all"
    takes_file: bool = False  # the terminal's -f supplies the job
    has_chart: bool = False
    has_spreadsheet: bool = False

    @property
    def is_about_clusters(self) -> bool:
        return bool(self.topics) or self.history != "no"
