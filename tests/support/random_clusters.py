"""Small random clusters of both schedulers, with troubles, telemetry and jobs in every state.

A cluster is a plan, which says what is true, and the raw payloads made from it, which go through the real parsers.
"""

from dataclasses import dataclass, field

from bot.model import Device
from bot.model.units import HOUR, MINUTE
from tests.support import objects, slurm_records
from tests.support.bots import MONDAY, Upstream
from tests.support.slurm_records import wrapped

USERS = {"otter": "U1", "heron": "U2"}  # each with their Slack member
TEAMS = ("nlp", "bio")
MODELS = {"h100": objects.H100, "a100": objects.A100}
STARTED = MONDAY - 5 * HOUR
CPUS = 32


@dataclass
class PlannedNode:
    name: str
    model: str
    gpus: int
    trouble: str | None = None  # one of its cluster's TROUBLES, which the scheduler knows of
    has_a_bad_gpu: bool = False  # which only telemetry knows of
    holders: list["PlannedJob"] = field(default_factory=list, repr=False)  # one for each GPU that is held

    @property
    def unheld(self):
        return self.gpus - len(self.holders)

    @property
    def cpus_held(self):
        return sum({job.number: job.cpus_each for job in self.holders}.values())


@dataclass
class PlannedJob:
    number: int
    team: str
    user: str
    state: str  # running, idle, stalled, half-started or waiting
    gpus_each: int
    nodes: list[str]  # one for each member that is placed
    members_waiting: int
    cpus_each: int = 1

    @property
    def name(self):
        return f"job{self.number}"


class RandomCluster:
    """Give `upstream` and `config` to a `Timeline`."""

    KIND: str
    TROUBLES: tuple[str, ...]
    JOB_STATES = ("running", "running", "idle", "stalled", "half-started", "waiting")

    def __init__(self, dice):
        self.dice, self.upstream = dice, Upstream()
        people = "\n".join(f'{user} = "{member}"' for user, member in USERS.items())
        self.config = f'[people]\n{people}\n[[clusters]]\nname = "c"\nkind = "{self.KIND}"\n'
        names = [f"wrk{number}" for number in range(dice.randint(5, 7))]
        self.nodes = {name: PlannedNode(name, dice.choice(list(MODELS)), dice.choice([4, 8])) for name in names}
        self.jobs = []
        for number in range(1, dice.randint(4, 8)):
            self._add_job(number)
        self.change_troubles()

    def change_troubles(self):
        """Some nodes break, some are mended, and some go from one trouble to another. The jobs stay."""
        for node in self.dice.sample(list(self.nodes.values()), 4):
            node.trouble = self.dice.choice([None, *self.TROUBLES])
            node.has_a_bad_gpu = self.dice.random() < 0.3
        self.publish()

    def publish(self):
        """After any change to the plan."""
        self._publish_cluster()
        self.upstream.devices = [
            self._device(node, index) for node in self.nodes.values() for index in range(node.gpus)
        ]

    def _add_job(self, number):
        dice = self.dice
        state, gpus = dice.choice(self.JOB_STATES), dice.choice([1, 2, 4])
        placed = {"waiting": 0, "stalled": dice.randint(2, 3)}.get(state, dice.randint(1, 3))
        *in_use, _ = self.nodes.values()  # one stays empty
        roomy = [node for node in in_use if node.unheld >= gpus and node.cpus_held < CPUS]
        if len(roomy) < placed:
            state, placed = "waiting", 0
        nodes = sorted(dice.sample(roomy, placed), key=lambda node: node.name)
        waiting = dice.randint(1, 2) if state in ("waiting", "half-started") else 0
        team, user = dice.choice(TEAMS), dice.choice(list(USERS))
        job = PlannedJob(number, team, user, state, gpus, [node.name for node in nodes], waiting)
        if not any(node.holders for node in nodes) and dice.random() < 0.4:
            job.cpus_each = CPUS - 1  # so few are left that GPUs are stranded
        for node in nodes:
            node.holders += [job] * gpus
        self.jobs.append(job)

    def _device(self, node, index):
        job = node.holders[index] if index < len(node.holders) else None
        if job is None or job.state == "idle":
            use = _steady(0) | {"quiet_since": STARTED}
        elif job.state == "stalled" and node.name == job.nodes[0]:
            stopped = MONDAY - 20 * MINUTE
            use = _steady(0) | {"peak": 100, "mean": 60, "quiet_since": stopped, "last_active": stopped}
        else:
            use = _steady(100 if job.state == "stalled" else 80)
        faults = ("double_bit_errors",) if node.has_a_bad_gpu and index == 0 else ()
        whose = self._exporter_labels(job, node) if job else {}
        return Device((node.name,), f"GPU-{node.name}-{index}", str(index), faults=faults, **use, **whose)

    def _publish_cluster(self):
        raise NotImplementedError

    def _exporter_labels(self, job, node):
        raise NotImplementedError


def _steady(percent):
    readings = ("utilization", "peak", "mean", "recent_peak", "recent_floor")
    return dict.fromkeys(readings, percent) | {"coverage": 1}


class RandomKubernetes(RandomCluster):
    KIND = "kubernetes"
    TROUBLES = ("down", "drain", "drain", "reserved", "withdrawn", "reserved and withdrawn")

    def _publish_cluster(self):
        self.upstream.items = {}
        # So that no taint is common to all, which would mark GPU nodes rather than keep them for someone.
        self.upstream.put(objects.node("spare", 1, objects.A100), *map(self._node, self.nodes.values()))
        for job in self.jobs:
            self.upstream.put(*self._pods(job))

    def _node(self, node):
        kept, withdrawn = {"taints": ["team=x"]}, {"healthy": node.gpus - 1}
        how = {
            None: {},
            "down": {"ready": "Unknown"},
            "drain": {"cordoned": True},
            "reserved": kept,
            "withdrawn": withdrawn,
            "reserved and withdrawn": kept | withdrawn,
        }
        return objects.node(node.name, node.gpus, MODELS[node.model], cpu=CPUS, **how[node.trouble])

    def _pods(self, job):
        owner = {"kind": "Job", "name": job.name, "uid": job.name, "controller": True}
        meta = {"ownerReferences": [owner], "creationTimestamp": objects.stamp(STARTED)}
        for member, node in enumerate([*job.nodes, *[None] * job.members_waiting]):
            started = {"startTime": objects.stamp(STARTED)} if node else {}
            label = f"{job.team}/{job.name}-{member}"
            yield objects.pod(label, node, job.gpus_each, job.cpus_each, user=job.user, meta=meta, status=started)

    def _exporter_labels(self, job, node):
        return {"workloads": ((job.team, f"{job.name}-{job.nodes.index(node.name)}"),)}


class RandomSlurm(RandomCluster):
    """Slurm starts all of a job or none, so none is half-started. Its jobs outlive a node, as with --no-kill."""

    KIND = "slurm"
    TROUBLES = ("down", "drain", "drain", "reserved", "maintenance", "partition down")
    JOB_STATES = tuple(state for state in RandomCluster.JOB_STATES if state != "half-started")

    def _publish_cluster(self):
        self.upstream.slurm = {
            "nodes": [self._node(node) for node in self.nodes.values()],
            "jobs": [self._job(job) for job in self.jobs],
            "partitions": [{"name": "main", "state": "UP"}, {"name": "shut", "state": "DOWN"}],
        }

    def _node(self, node):
        flags = {"down": ["DOWN"], "drain": ["DRAIN"], "reserved": ["RESERVED"], "maintenance": ["MAINTENANCE"]}
        return slurm_records.node(
            node.name,
            state=["MIXED" if node.holders else "IDLE", *flags.get(node.trouble, [])],
            gres=f"gpu:{node.model}:{node.gpus}",
            gres_used=f"gpu:{node.model}:{len(node.holders)}",
            alloc_cpus=node.cpus_held,
            partitions=["shut" if node.trouble == "partition down" else "main"],
        )

    def _job(self, job):
        members = len(job.nodes) + job.members_waiting
        about = {"name": job.name, "account": job.team, "user_name": job.user, "node_count": wrapped(members)}
        about["submit_time"] = wrapped(STARTED)
        if job.state == "waiting":
            about["time_limit"] = wrapped(60 * job.number)
            return slurm_records.pending(job.number, f"gres/gpu:{job.gpus_each}", **about)
        return slurm_records.job(
            job.number,
            ",".join(job.nodes),
            job.gpus_each,
            gres_detail=[f"gpu:{self.nodes[name].model}:{job.gpus_each}" for name in job.nodes],
            tres_alloc_str=f"cpu={job.cpus_each * members},node={members}",
            start_time=wrapped(STARTED),
            end_time=wrapped(STARTED + 10 * HOUR),
            **about,
        )

    def _exporter_labels(self, job, node):
        return {"job_ids": (str(job.number),)}
