"""The jobs that hold no GPUs yet or any more: those that wait, and those that have just ended."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from operator import attrgetter

from msgspec.structs import replace

from bot.config import Slurm
from bot.model import Job, Member, Node, Reservation, Role, Shape, Unjudged, Wait, WaitReason
from bot.model.amounts import Amounts
from bot.model.arrays import array_size, array_throttle
from bot.model.jobs import ANY_NODE, Array, Exclusive
from bot.model.units import MINUTE
from bot.sources.slurm.constraints import named_nodes, node_choices
from bot.sources.slurm.endings import ending_of
from bot.sources.slurm.gres import (
    Gres,
    gpus_in,
    hosts_in,
    other_gres,
    parse_gres,
    parse_tres,
    spread_evenly,
)
from bot.sources.slurm.jobs import (
    HOLDING,
    gres_in_tres,
    id_of,
    licences_in,
    name_of,
    owner_of,
    shape_of,
    state_of,
    user_of,
    with_its_division,
)
from bot.sources.slurm.reasons import read_reason
from bot.sources.slurm.records import JobRecord, moment, number, words

Maintenance = Sequence[tuple[Reservation, Sequence[Node]]]

_FAILED = ("FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "DEADLINE")
_ENDED = ("COMPLETED", "CANCELLED", "PREEMPTED", *_FAILED)
_MOST_WITHOUT_GPUS = 1000  # twice as many as backfill tries by default
_REQUEST_FIELDS = (
    *("tres_req_str", "tres_per_job", "tres_per_node", "tres_per_socket", "tres_per_task"),
    *("node_count", "tasks", "sockets_per_node", "features", "required_nodes", "excluded_nodes"),
    *("exclusive", "shared", "partition", "qos", "resv_name", "licenses"),
)
_request_fields = attrgetter(*_REQUEST_FIELDS)


class Queue:
    """Reads the records of jobs that wait or have ended, against the rest of the cluster."""

    def __init__(
        self, records: Sequence[JobRecord], maintenance: Maintenance, now: float, settings: Slurm, knows_features: bool
    ) -> None:
        self._knows_features = knows_features
        self._maintenance = maintenance
        self._now = now
        self._settings = settings
        self._windows_by_needs: dict[Hashable, list[Reservation]] = {}
        self._requests: dict[Hashable, Job | None] = {}
        self._running_tasks: Counter[int] = Counter()  # by array
        self._ended_tasks: Counter[int] = Counter()
        for record in records:
            if array := number(record.array_job_id):
                self._running_tasks[array] += state_of(record) in HOLDING
                self._ended_tasks[array] += state_of(record) in _ENDED

    def waiting_job(self, record: JobRecord) -> Job | None:
        job = self._job(record) if state_of(record) == "PENDING" else None
        return self._as_waiting(with_its_division(job, record), record) if job else None

    def ended_job(self, record: JobRecord) -> Job | None:
        if state_of(record) == "COMPLETING" and not record.gres_detail:  # it is among the holders no more
            record = replace(record, job_state=words(record.job_state)[0])
        job = self._job(record) if state_of(record) in _ENDED else None
        if job is None:
            return None
        gpus = max(job.gpus, gpus_in(record.tres_alloc_str or ""))  # with --exclusive, more than it asked for
        started = moment(record.start_time)
        own_id = str(record.job_id) if number(record.array_job_id) else None
        placed = tuple(  # by now Slurm no longer says which GPUs they were
            Member(host, job.team or "", job.name, job.id, own_id, gpus=share, since=started)
            for host, share in spread_evenly(gpus, hosts_in(record.nodes or ""))
        )
        return replace(job, ending=ending_of(record), placed=placed, total_gpus=gpus)

    def job_without_gpus(self, record: JobRecord) -> Job | None:
        job = self._job(record, with_gpus=False)
        return self._as_waiting(job, record) if job else None

    def _as_waiting(self, job: Job, record: JobRecord) -> Job:
        return replace(job, wait=self._wait(record, job), array=self._array(record))

    def _job(self, record: JobRecord, with_gpus: bool = True) -> Job | None:
        request = self._request_in(record, with_gpus)
        if request is None:
            return None
        minutes = number(record.time_limit)
        return replace(
            request,
            owner=owner_of(record, self._settings),
            name=name_of(record, self._settings),
            team=record.account or "none",
            user=user_of(record),
            id=id_of(record),
            since=moment(record.submit_time),
            tasks=array_size(record.array_task_string or ""),
            seconds=minutes * MINUTE if minutes else None,
        )

    def _request_in(self, record: JobRecord, with_gpus: bool) -> Job | None:
        """Thousands of jobs ask for the same. It is read once, from a record that has only what they share."""
        fields = _request_fields(record)
        key = fields, with_gpus
        if key not in self._requests:
            only_those = JobRecord(job_id=0, job_state=None, **dict(zip(_REQUEST_FIELDS, fields, strict=True)))
            is_wanted = asks_for_gpus(only_those) == with_gpus
            self._requests[key] = _read_request(only_those, self._knows_features) if is_wanted else None
        return self._requests[key]

    def _array(self, record: JobRecord) -> Array | None:
        array = number(record.array_job_id)
        if not array or not record.array_task_string:
            return None
        at_once = array_throttle(record.array_task_string) or number(record.array_max_tasks)
        return Array(at_once or None, self._running_tasks[array], self._ended_tasks[array])

    def _wait(self, record: JobRecord, job: Job) -> Wait:
        code = _code_of(record)
        cause, reason = read_reason(code, record.state_description or "")
        if code == "ReqNodeNotAvail" and (window := self._maintenance_in_the_way(job)):
            cause = "maintenance"
            reason = WaitReason("maintenance", name=window.name, hosts=window.hosts)
        message = record.state_description or (record.dependency if cause == "dependency" else None)
        after = tuple(re.findall(r":([0-9]+(?:_[0-9]+)?)", record.dependency)) if record.dependency else ()
        starts, deadline = moment(record.start_time), moment(record.deadline)
        planned_on, rank = hosts_in(record.scheduled_nodes or ""), number(record.priority) or 0
        return Wait(cause, reason, code, message or None, starts, deadline, after, planned_on, rank)

    def _maintenance_in_the_way(self, job: Job) -> Reservation | None:
        needs = (job.partitions, job.shape.resource, job.shape.node_choices)
        if needs not in self._windows_by_needs:
            windows = [window for window, nodes in self._maintenance if any(_would_do(node, job) for node in nodes)]
            self._windows_by_needs[needs] = windows
        ends = self._now + (job.seconds or math.inf)
        return next((window for window in self._windows_by_needs[needs] if window.start < ends), None)


def rivals_without_gpus(records: Sequence[JobRecord], nodes: Sequence[Node]) -> list[JobRecord]:
    """The first of the waiting jobs that ask for no GPUs, and could still get one of these nodes."""
    partitions = {name for node in nodes for name in node.partitions}
    rivals = []
    for record in records:
        is_in_line = state_of(record) == "PENDING" and read_reason(_code_of(record))[0] not in ("held", "dependency")
        if is_in_line and not partitions.isdisjoint(words(record.partition)) and not asks_for_gpus(record):
            rivals.append(record)
    rivals.sort(key=lambda record: (not record.scheduled_nodes, -(number(record.priority) or 0)))
    return rivals[:_MOST_WITHOUT_GPUS]


def asks_for_gpus(record: JobRecord) -> bool:
    return bool(_wanted(record, 1))


def _code_of(record: JobRecord) -> str:
    return (record.state_reason or "None").partition(",")[0]


def _would_do(node: Node, job: Job) -> bool:
    in_partition = set(job.partitions).intersection(node.partitions)
    has_them = any(pool.answers_to(job.shape.resource or "") for pool in node.pools)
    return bool(in_partition) and has_them and job.shape.selects(node)


def _read_request(record: JobRecord, knows_features: bool) -> Job:
    nodes = number(record.node_count) or 1
    wanted = _wanted(record, nodes)
    choices = node_choices(record.features, nodes) if record.features and knows_features else None
    shape = replace(_shape(record, wanted, nodes), node_choices=choices or ANY_NODE)
    shape = shape.narrowed(*named_nodes(record.required_nodes, record.excluded_nodes, nodes))
    unjudged = [Unjudged("features")] if record.features and not choices else []
    return Job(
        roles=(Role(shape, nodes),),
        licences=licences_in(record.licenses),
        total_gpus=sum(gres.count for gres in wanted),
        spread="own nodes",
        partitions=tuple(words(record.partition)),
        traits=(("qos", record.qos),) if record.qos else (),
        unjudged=(*unjudged, *_unjudged(record, wanted, nodes)),
    )


def _wanted(job: JobRecord, nodes: int) -> list[Gres]:
    """The GPUs of the whole job. Its TRES string leaves them out unless the site accounts for them."""
    requests = (
        (job.tres_per_job, 1),
        (job.tres_per_node, nodes),
        (job.tres_per_socket, nodes * (number(job.sockets_per_node) or 1)),
        (job.tres_per_task, number(job.tasks) or nodes),
    )
    asked: list[Gres] = []
    for text, times in requests:
        if text and not asked:
            asked = [replace(gres, count=gres.count * times) for gres in parse_gres(text) if gres.count]
    tracked = gres_in_tres(job.tres_req_str) if "gres/" in (job.tres_req_str or "") else []
    return tracked if sum(g.count for g in tracked) > sum(g.count for g in asked) else asked


def _shape(record: JobRecord, wanted: Sequence[Gres], nodes: int) -> Shape:
    shape = shape_of(wanted[0]) if wanted else Shape(gpus=0)
    if len(wanted) > 1:
        shape = replace(shape, model=None, resource=wanted[0].name)
    in_all = parse_tres(record.tres_req_str or "")
    cpu, memory = in_all.get("cpu", 1000) // nodes, in_all.get("memory", 0) // nodes
    return replace(
        shape,
        gpus=math.ceil(sum(gres.count for gres in wanted) / nodes),
        amounts=Amounts(other_gres(record.tres_per_node or ""), cpu=cpu, memory=memory),
        exclusive=_exclusive(record),
    )


def _exclusive(record: JobRecord) -> Exclusive | None:
    if isinstance(record.exclusive, bool):
        return "job" if record.exclusive else None
    by_new_field = {word.lower() for word in words(record.exclusive)} - {"false", "no", "none"}
    by_old_field = {"none", "user", "mcs"}.intersection(words(record.shared))
    said = by_new_field | by_old_field
    if not said:
        return None
    return "user" if said <= {"user", "mcs"} else "job"


def _unjudged(record: JobRecord, wanted: Sequence[Gres], nodes: int) -> Iterator[Unjudged]:
    if record.resv_name:
        yield Unjudged("own_reservation")
    if "|" in (record.licenses or ""):
        yield Unjudged("licences")
    if len(wanted) > 1:
        yield Unjudged("mix_of_models")
