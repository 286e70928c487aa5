"""What a question is: its words, what it reads, and a function from a query to a result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, get_args

from bot.model import Scope, Topic
from bot.model.job_runs import JobRun
from bot.questions.changes import StateChange
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.parsing.canonical import plainly
from bot.questions.query import Query
from bot.wording.document import Document

Takes = Literal[
    "nothing",
    "words",
    "text",  # in which a word with = is just a word
    "patterns",  # words, of which any may stand for nodes, so the last may end in the wildcard ?
    "a node",  # this and the next two can't be left out
    "nodes",
    "a job",
    "a job or a request",
]
Flag = Literal["-f", "--chart", "-o csv"]  # -f supplies the job
Extra = Literal[
    "telemetry",  # `cluster.activity`, and what is concluded from it
    "history",  # `context.records`
    "endings",  # all of `snapshot.ended`
    "forecasts",  # `context.outlooks` and `context.habits`
    "accounts",  # `context.accounts`
    "asker",  # the names in `context.asker`. A question that is not personal and goes without is answered once for all
]
Kind = Literal[
    "plain",
    "card",  # a slash command puts its headline in the channel, and the rest in that thread
    "personal",  # it is about the asker, so no channel ever sees it
    "slack only",  # personal, and about what the running bot keeps for them
    "changes state",  # slack only, and its result's `changes` are made
]


class Result(ABC):
    """A question's conclusions, as values. Those that it marks as published are its JSON: see `published.py`."""

    has_failed: ClassVar[bool] = False  # what it needs could not be read

    @abstractmethod
    def document(self, context: Context) -> Document:
        """Lays it out for Slack and the terminal."""

    def asked_again(self, query: Query) -> Query:
        """The command that gives this answer again, for Details, Refresh and Share."""
        return query

    def plain(self) -> list[str] | None:
        """The lines of `-o plain`, where scripts have a format of their own."""
        return None

    def spreadsheet(self) -> Sequence[Sequence[str | float | None]]:
        """The rows of `-o csv`, the header first."""
        return ()

    def wants_forecasts(self) -> Sequence[ClusterView]:
        """The clusters on which something waits. If their outlooks are then renewed, it is asked again."""
        return ()

    def wants_habits(self) -> Sequence[ClusterView]:
        """The clusters whose run times it needs, though not their plans. If any are learned, it is asked again."""
        return ()

    def wants_efficiency(self) -> Sequence[tuple[ClusterView, JobRun]]:
        """The runs whose use it tells of. The first few are measured, and if that brings news, it is asked again."""
        return ()

    def changes(self) -> Sequence[StateChange]:
        """What to change in the bot's own state, if its question `may_change` that and the asker has the right."""
        return ()


@dataclass(frozen=True)
class Prose(Result):
    """A result that is only for people to read, and has no keys for scripts."""

    text: Document

    def document(self, context: Context) -> Document:
        return self.text


@dataclass(frozen=True, kw_only=True)
class Question:
    verb: str
    answer: Callable[[Query, Context], Result]  # raises InputError for a bad question

    # Its words. The grammar refuses any others, and every question takes cluster= and page=.
    synonyms: tuple[str, ...] = ()
    takes: Takes = "nothing"  # after the verb
    most_words: int | None = None
    options: tuple[str, ...] = ()  # each typed as name=value
    flags: tuple[Flag, ...] = ()  # of the terminal's
    read_words: Callable[[Query], Query] = lambda query: query  # tidies or checks them before any cluster is read
    canonical: Callable[[Query, Context], Query] = plainly  # the one way of writing it

    # Its lines in `help`: what to type, and what that gives, in `mark`.
    examples: Mapping[str, str] = field(default_factory=dict)
    more_examples: Mapping[str, str] = field(default_factory=dict)  # only in its own help
    lists_its_names: str = ""  # the command to offer after an error, if not its help

    # The terminal fetches nothing else, and gaps in anything else go unmentioned.
    reads: tuple[Topic | Extra, ...] = ("counts",)
    needs: Extra | None = None  # one of `reads` that it waits for, having no answer without it
    named_nodes: Callable[[Query], Sequence[str]] = lambda query: ()  # if any, the terminal reads only these
    looks_back: Callable[[Query], bool] = lambda query: False  # then it reads all that tells of past jobs too

    kind: Kind = "plain"

    @property
    def free_text(self) -> bool:
        return self.takes in ("text", "a job")

    @property
    def takes_patterns(self) -> bool:
        return self.takes in ("patterns", "nodes")

    @property
    def topics(self) -> frozenset[Topic]:
        return frozenset(topic for topic in get_args(Topic) if topic in self.reads)

    @property
    def is_about_clusters(self) -> bool:
        return bool(self.reads)

    @property
    def shows_names(self) -> bool:
        """It reads no cluster, and still uses those that have been read already."""
        return not self.reads and not self.slack_only

    @property
    def may_change(self) -> bool:
        return self.kind == "changes state"

    @property
    def slack_only(self) -> bool:
        return self.kind == "slack only" or self.may_change

    @property
    def personal(self) -> bool:
        return self.kind == "personal" or self.slack_only

    @property
    def knows_who_asks(self) -> bool:
        return self.personal or "asker" in self.reads

    def as_asked(self, query: Query) -> "Question":
        if not self.looks_back(query):
            return self
        return replace(self, reads=(*self.reads, "history", "endings", "accounts"))

    def reads_telemetry(self, query: Query) -> bool:
        """Only telemetry may know the drivers that cuda= goes by."""
        return "telemetry" in self.reads or query.option("cuda") is not None

    def scope(self, query: Query) -> Scope:
        """What the terminal reads for it. A job that it names is also looked for among those that ended."""
        names_a_job = self.takes == "a job" or (self.takes == "a job or a request" and len(query.words) == 1)
        job = " ".join(query.words) if names_a_job else ""
        return Scope(self.topics, tuple(self.named_nodes(query)), job, "endings" in self.reads)
