"""Everything that a question may draw on. Nothing here can change anything."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVarTuple

from bot.config import Config
from bot.forecast import Forecast, Habits, Outlook
from bot.languages import tr, tr_as
from bot.model import Job, Node
from bot.model.allowance import Allowance
from bot.model.efficiency import Efficiency
from bot.model.incidents import Incident
from bot.model.job_runs import Accounts, JobRun
from bot.model.records import Preferences, Records
from bot.questions.asker import Asker
from bot.questions.cluster import ClusterView, NodeIn
from bot.sources.efficiencies import KnownEfficiencies
from bot.wording.document import Action, Table

Rest = TypeVarTuple("Rest")


@dataclass(frozen=True)
class Context:
    clusters: Sequence[ClusterView]  # those that could be read
    asked_clusters: Sequence[str]  # all that the asker may see, or the one that they named
    named_cluster: str | None  # as they typed it
    asker: Asker
    config: Config
    records: Records
    now: float
    outlooks: Mapping[str, Outlook]  # by cluster, for those that have one
    accounts: Mapping[str, Accounts]  # by cluster, for those whose accounting has been read
    efficiencies: Mapping[str, KnownEfficiencies] = field(default_factory=dict)  # by cluster
    habits: Mapping[str, Habits] = field(default_factory=dict)  # by cluster, for those whose run times are known
    allowance: Allowance = field(default_factory=Allowance)

    @property
    def nodes(self) -> Iterator[NodeIn]:
        return (NodeIn(cluster, node) for cluster in self.clusters for node in cluster.snapshot.nodes)

    @property
    def unread_clusters(self) -> list[str]:
        read = {cluster.name for cluster in self.clusters}
        return [name for name in self.asked_clusters if name not in read]

    @property
    def usage_known(self) -> bool:
        return any(not cluster.snapshot.usage_unknown for cluster in self.clusters)

    @property
    def has_telemetry(self) -> bool:
        return any(cluster.has_telemetry for cluster in self.clusters)

    @property
    def incidents(self) -> list[Incident]:
        """The incidents of the clusters that were asked, whether open or over."""
        return [incident for incident in self.records.incidents.values() if incident.cluster in self.asked_clusters]

    @property
    def member(self) -> str:
        """The asker's Slack id. Only a question that is `slack_only` can count on there being one."""
        assert self.asker.member
        return self.asker.member

    @property
    def preferences(self) -> Preferences:
        return self.records.preferences.get(self.asker.member or "", Preferences())

    def forecast_of_waiting(self, cluster: ClusterView, job: Job) -> Forecast:
        outlook = self.outlooks.get(cluster.name)
        if outlook is None:
            return Forecast("none")
        forecast = outlook.of_waiting(cluster.snapshot, job)
        was_played = forecast.likely is not None or forecast.no_time_because  # so it fits the empty cluster
        return Forecast("never") if not was_played and cluster.work.never(job) else forecast

    def forecast_of_new(self, cluster: ClusterView, job: Job) -> Forecast:
        outlook = self.outlooks.get(cluster.name)
        if outlook is None:
            return Forecast("none")
        with self.allowance.spending():
            return outlook.of_new(cluster.snapshot, job)
        return Forecast("none", no_time_because="stopped")  # the allowance ran out

    def efficiency_of(self, cluster: ClusterView, run: JobRun) -> Efficiency:
        """What is at hand. A result that shows it names the run in `wants_efficiency`."""
        return self.efficiencies.get(cluster.name, KnownEfficiencies()).of(run, self.now)

    # For laying a result out

    def with_cluster(self, cluster: ClusterView, text: str) -> str:
        """Adds the cluster's name, if the answer covers several."""
        return f"{text} ({cluster.name})" if len(self.clusters) > 1 else text

    def short_name(self, cluster: ClusterView, node: Node) -> str:
        """With its cluster's name only if another has such a node too."""
        has_a_namesake = sum(node.name in it.nodes for it in self.clusters) > 1
        return self.with_cluster(cluster, node.name) if has_a_namesake else node.name

    def button(self, label: str, command: str, cluster: ClusterView | None = None, subject: str = "") -> Action:
        """It asks the given cluster, or else the same ones again."""
        name = cluster.name if cluster else self.named_cluster
        return Action(label, f"{command} cluster={name}" if name else command, subject)

    def job_button(self, cluster: ClusterView, job: Job) -> Action:
        return self.button(tr_as("button", "Job"), f"job {job.whole_id or job.label}", cluster, job.label)

    def why_button(self, cluster: ClusterView, job: Job) -> Action:
        name = (job.whole_id if job.waiting else job.id) or job.label
        return self.button(tr("Why?"), f"why {name}", cluster, name)

    def node_table(
        self,
        rows: Sequence[tuple[ClusterView, Node, *Rest]],
        cells: Callable[[ClusterView, Node, *Rest], Sequence[str]],
        columns: Sequence[str] = (),
        title: str = "",
        brief: Sequence[int | Sequence[int]] = (),
    ) -> Table[tuple[ClusterView, Node, *Rest]]:
        """A table whose rows lead to their nodes' details. The node's name comes before `cells` and `columns`.

        `brief` is as for `Table.with_brief`. There, a node has its `short_name`.
        """

        def with_name(row: tuple[ClusterView, Node, *Rest]) -> list[str]:
            cluster, node, *_ = row
            return [self.with_cluster(cluster, node.name), *cells(*row)]

        def with_short_name(row: tuple[ClusterView, Node, *Rest]) -> list[str]:
            cluster, node, *_ = row
            return [self.short_name(cluster, node), *cells(*row)]

        def details(row: tuple[ClusterView, Node, *Rest]) -> Action:
            cluster, node, *_ = row
            return self.button(tr_as("button", "Open node"), f"node {node.name}", cluster, node.name)

        table = Table(rows, with_short_name, [tr("node"), *columns] if columns else (), title, details)
        return replace(table.with_brief(*brief) if brief else table, cells=with_name)
