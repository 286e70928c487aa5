"""What did the operator choose? docs/configuration.md describes every key."""

import hashlib
import re
from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from bot import languages
from bot.errors import did_you_mean
from bot.languages import mark, tr
from bot.model.incidents import NoticeKind
from bot.model.units import DAY, HOUR, MINUTE


class Duration(float):
    """Seconds, written as 90s or 1h30m."""


Percent = Annotated[float, Meta(ge=0, le=100)]
Url = Annotated[str, Meta(pattern=r"^https?://[^/\s]+")]
Name = Annotated[str, Meta(pattern=r"^[\w.:@/-]+$")]
Channel = Annotated[str, Meta(pattern=r"^[CGD][A-Z0-9]+$")]
Member = Annotated[str, Meta(pattern=r"^[UW][A-Z0-9]+$")]
Workspace = Annotated[str, Meta(pattern=r"^[TE][A-Z0-9]+$")]
MemberOrChannel = Annotated[str, Meta(pattern=r"^[UWCG][A-Z0-9]+$")]


class Section(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    pass


class Prometheus(Section, frozen=True):
    url: Url
    token_file: str | None = None
    ca_file: str | None = None
    headers: dict[str, str] = {}
    selector: str = ""


class Cluster(Section, frozen=True, tag_field="kind", kw_only=True):
    name: Name
    timeout: Duration = Duration(2 * MINUTE)
    prometheus: Url | Prometheus | None = None
    exporters: tuple[Url, ...] = ()
    nvidia_smi: Literal["off", "local", "exec"] = "off"
    gpu_memory_gb: dict[str, Annotated[int, Meta(gt=0)]] = {}
    channels: tuple[Channel, ...] = ()
    members: tuple[Member, ...] = ()
    hide_names: bool = False

    def workload_name(self, name: str) -> str:
        """Sources pass every workload's name through here, so nothing downstream can leak one."""
        if not self.hide_names:
            return name
        return "job-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]

    @property
    def is_restricted(self) -> bool:
        return bool(self.channels or self.members)

    @property
    def numbers_gpus_as_exporters_do(self) -> bool:
        return False

    def shows_to(self, member: str | None, channel: str | None) -> bool:
        """`member` is None when everyone in the channel will read the answer."""
        return not self.is_restricted or channel in self.channels or member in self.members


class Probe(Section, frozen=True):
    enabled: bool = False
    namespace: str | None = None
    image: str = "ubuntu:24.04"  # the node mounts nvidia-smi into it, and that needs only glibc
    deadline: Duration = Duration(2 * MINUTE)


class Kubernetes(Cluster, frozen=True, tag="kubernetes"):
    kubeconfig: str | None = None
    context: str | None = None
    client: Literal["auto", "builtin", "kubectl", "oc"] = "auto"
    resources: dict[str, Literal["whole", "mig", "shared", "ignore"]] = {}
    dra_drivers: tuple[str, ...] = ()
    model_labels: tuple[str, ...] = ()
    memory_labels: tuple[str, ...] = ()
    gpu_taints: tuple[str, ...] = ()
    fault_conditions: tuple[str, ...] = ()
    user_keys: tuple[str, ...] = ()
    exporter_selector: str | None = None
    exporter_port: Annotated[int, Meta(gt=0, lt=65536)] = 9400
    probe: Probe = field(default_factory=Probe)


class Slurm(Cluster, frozen=True, tag="slurm"):
    url: Url | None = None
    user: str | None = None
    token_file: str | None = None
    ca_file: str | None = None
    gpu_order_agrees: bool = False

    @property
    def numbers_gpus_as_exporters_do(self) -> bool:
        """Slurm goes by their device files, and exporters by the driver's order. Only the site knows if those agree."""
        return self.gpu_order_agrees

    def __post_init__(self) -> None:
        if self.url and not self.token_file:
            raise ValueError(tr("`url` needs `token_file`, and usually `user`"))
        if self.nvidia_smi == "exec":
            raise ValueError(tr('`nvidia_smi = "exec"` is for Kubernetes; use "local"'))


class Route(Section, frozen=True):
    channel: Channel
    clusters: tuple[str, ...] = ()
    kinds: tuple[NoticeKind, ...] = ()


class Notices(Section, frozen=True):
    channel: Channel | None = None
    check_every: Duration = Duration(15)
    confirm_after: Duration = Duration(MINUTE)
    recover_after: Duration = Duration(2 * MINUTE)
    blind_after: Duration | None = None
    remind_after: Duration = Duration(DAY)
    routes: tuple[Route, ...] = ()
    admins: tuple[Member, ...] = ()

    def __post_init__(self) -> None:
        if not self.check_every:
            raise ValueError(tr("`check_every` must be more than 0s"))


class Idle(Section, frozen=True):
    window: Duration = Duration(HOUR)
    utilization: Percent = 5
    underused_utilization: Percent = 30
    underused_memory: Percent = 50
    grace: Duration = Duration(HOUR)

    def __post_init__(self) -> None:
        if not self.window:
            raise ValueError(tr("`window` must be more than 0s"))

    @property
    def stall_window(self) -> float:
        """Longer than a checkpoint or a short evaluation."""
        return min(15 * MINUTE, self.window)


class Slack(Section, frozen=True):
    command: Annotated[str, Meta(pattern=r"^/[a-z0-9_-]{1,31}$")] = "/gpus"
    channels: tuple[Channel, ...] = ()
    workspaces: tuple[Workspace, ...] = ()
    email_domain: str | None = None
    commands_per_minute: Annotated[int, Meta(gt=0)] = 600
    tables: bool = True


class Digest(Section, frozen=True):
    channel: Channel | None = None
    day: Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"] = "monday"
    hour: Annotated[int, Meta(ge=0, lt=24)] = 9


class Prices(Section, frozen=True):
    currency: Annotated[str, Meta(pattern=r"^[A-Z]{3}$")] = "USD"
    per_hour: dict[str, Annotated[float, Meta(ge=0, le=10**9)]] = {}


class Token(Section, frozen=True):
    name: Name
    token_file: str
    clusters: tuple[str, ...] | None = None
    per_minute: Annotated[int, Meta(gt=0)] = 600


class Api(Section, frozen=True):
    tokens: tuple[Token, ...] = ()

    def __post_init__(self) -> None:
        if len({token.name for token in self.tokens}) < len(self.tokens):
            raise ValueError(tr("two tokens have the same name"))


def _check_cluster_names(named: Iterable[str], configured: list[str], problem: str) -> None:
    for name in named:
        if configured and name not in configured:
            raise ValueError(tr(problem, cluster=name) + did_you_mean(name, configured))


class Config(Section, frozen=True):
    state: str = "gpus.db"
    listen: str = "127.0.0.1:8080"
    cache_ttl: Duration = Duration(10)
    language: str = languages.ENGLISH
    log_format: Literal["plain", "json"] = "plain"
    clusters: tuple[Kubernetes | Slurm, ...] = ()
    notices: Notices = field(default_factory=Notices)
    idle: Idle = field(default_factory=Idle)
    slack: Slack = field(default_factory=Slack)
    digest: Digest = field(default_factory=Digest)
    prices: Prices = field(default_factory=Prices)
    api: Api = field(default_factory=Api)
    people: dict[str, Member] = {}
    teams: dict[str, MemberOrChannel | tuple[MemberOrChannel, ...]] = {}

    def __post_init__(self) -> None:
        if not re.fullmatch(r".*:\d{1,5}", self.listen) or self.address[1] > 65535:
            raise ValueError(tr('`listen` must be a host and a port, like "127.0.0.1:8080"'))
        if self.language not in languages.available():
            raise ValueError(tr("`language` must be one of {choices}", choices=", ".join(languages.available())))
        names = [cluster.name for cluster in self.clusters]
        if len({name.lower() for name in names}) < len(names):
            raise ValueError(tr("two clusters have the same name"))
        for route in self.notices.routes:
            _check_cluster_names(route.clusters, names, mark("a route names the unknown cluster {cluster}."))
        for token in self.api.tokens:
            _check_cluster_names(token.clusters or (), names, mark("a token names the unknown cluster {cluster}."))

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]"), int(port)

    @property
    def posting_channels(self) -> list[str]:
        teams = [contact for team in self.teams for contact in self.team_contacts(team) if contact[0] in "CG"]
        named = [self.notices.channel, *(route.channel for route in self.notices.routes), self.digest.channel]
        return list(dict.fromkeys(filter(None, [*named, *teams])))

    @property
    def first_kubernetes(self) -> Kubernetes:
        """The settings for objects that come from a file rather than from a named cluster."""
        return next((c for c in self.clusters if isinstance(c, Kubernetes)), Kubernetes(name="kubernetes"))

    def team_contacts(self, team: str) -> tuple[str, ...]:
        contacts = self.teams.get(team, ())
        return (contacts,) if isinstance(contacts, str) else contacts
