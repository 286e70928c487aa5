"""A model, ns=, user= and partition=, which narrow `busy`, `queue`, `idle` and `top`."""

from collections.abc import Sequence
from dataclasses import dataclass

from bot.errors import InputError, did_you_mean
from bot.languages import tr
from bot.model import Job, Member, Node
from bot.model.hardware import is_model
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.parsing.typed_names import find_model, resolve_partition, resolve_team, resolve_user, unknown_model
from bot.questions.query import Query
from bot.status.wanted import pools_that_would_do

NARROWING_OPTIONS = ("ns", "user", "partition")


@dataclass(frozen=True)
class Narrowing:
    """A field that is None leaves nothing out."""

    model: str | None = None
    team: str | None = None
    user: str | None = None
    partition: str | None = None

    def __bool__(self) -> bool:
        return any((self.model, self.team, self.user, self.partition))

    @property
    def words(self) -> str:
        """The words that narrow another question in the same way."""
        options = {"ns": self.team, "user": self.user, "partition": self.partition}
        return " ".join(filter(None, [self.model, *(f"{name}={value}" for name, value in options.items() if value)]))

    def headline(self, text: str) -> str:
        # Translators: {filter} is what was typed to narrow the question, such as user=otter.
        return tr("For {filter}: {headline}", filter=self.words, headline=text) if self else text

    def takes_holder(self, node: Node, holder: Member) -> bool:
        if self.model and not is_model(node.pool(holder.resource).model, self.model):
            return False
        return self._takes_owner(holder) and self.partition in (None, holder.partition)

    def takes_waiting(self, cluster: ClusterView, job: Job) -> bool:
        if not self._takes_owner(job) or self.partition not in (None, *job.partitions):
            return False
        return not self.model or any(
            is_model(it.model, self.model) for it in pools_that_would_do(cluster.snapshot, job)
        )

    def takes_empty(self, node: Node) -> bool:
        """An empty node is nobody's, so a team or a user leaves it out."""
        if self.team or self.user or self.partition not in (None, *node.partitions):
            return False
        return not self.model or any(is_model(pool.model, self.model) for pool in node.pools)

    def _takes_owner(self, work: Member | Job) -> bool:
        return self.team in (None, work.team) and self.user in (None, work.user)


def narrowing_of(query: Query, context: Context, model_words: Sequence[str]) -> Narrowing:
    clusters = context.clusters
    typed_model = " ".join(model_words).lower().rstrip("?")
    model = find_model(clusters, typed_model) if typed_model else None
    if typed_model and model is None:
        raise unknown_model(clusters, typed_model)
    team, user, partition = map(query.option, NARROWING_OPTIONS)
    return Narrowing(
        model=model,
        team=team and _unless_mistyped(resolve_team(team, clusters)[0], [it.names.teams for it in clusters]),
        user=user and _unless_mistyped(resolve_user(user, clusters)[0], [it.names.users for it in clusters]),
        partition=partition and resolve_partition(partition, clusters)[0],
    )


def _unless_mistyped(name: str, known: Sequence[set[str]]) -> str:
    """Where we can't list everyone, an empty answer would pass a typo off as someone who holds nothing."""
    if not any(name in names for names in known) and (hint := did_you_mean(name, set().union(*known))):
        raise InputError(tr("I have seen nothing of {name}.", name=name[:80]) + hint)
    return name
