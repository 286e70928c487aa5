"""Everything that a question may draw on. Nothing here can change anything."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bot.config import Config
from bot.forecast.outlook import Forecast, Outlook
from bot.languages import tr
from bot.model import Job, Node
from bot.model.incidents import Incident
from bot.model.job_runs import Accounts
from bot.model.records import Preferences, Records
from bot.questions.asker import Asker
from bot.questions.cluster import ClusterView, NodeIn
from bot.wording.document import Action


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
    accounts: Mapping[str, Accounts]  # likewise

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
        """Open or over, on the clusters that were asked."""
        return [incident for incident in self.records.incidents.values() if incident.cluster in self.asked_clusters]

    @property
    def member(self) -> str:
        """For the questions that are `slack_only`, which nobody else reaches."""
        assert self.asker.member
        return self.asker.member

    @property
    def preferences(self) -> Preferences:
        return self.records.preferences.get(self.asker.member or "", Preferences())

    def forecast_of_waiting(self, cluster: ClusterView, job: Job) -> Forecast:
        outlook = self.outlooks.get(cluster.name)
        return outlook.of_waiting(cluster.snapshot, job) if outlook else Forecast("none")

    def forecast_of_new(self, cluster: ClusterView, job: Job) -> Forecast:
        outlook = self.outlooks.get(cluster.name)
        return outlook.of_new(cluster.snapshot, job) if outlook else Forecast("none")

    # For laying a result out

    def with_cluster(self, cluster: ClusterView, text: str) -> str:
        """Where there are several."""
        return f"{text} ({cluster.name})" if len(self.clusters) > 1 else text

    def button(self, label: str, command: str, cluster: ClusterView | None = None, subject: str = "") -> Action:
        """It asks the given cluster, or else the same ones again."""
        name = cluster.name if cluster else self.named_cluster
        return Action(label, f"{command} cluster={name}" if name else command, subject)

    def details_button(self, cluster: ClusterView, node: Node) -> Action:
        return self.button(tr("Details"), f"node {node.name}", cluster, node.name)

    def why_button(self, cluster: ClusterView, job: Job) -> Action:
        name = (job.whole_id if job.waiting else job.id) or job.label
        return self.button(tr("Why?"), f"why {name}", cluster, name)
