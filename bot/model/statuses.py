"""What sources conclude about nodes and jobs, as codes and figures. `bot.wording.statuses` has their sentences.

Reasons that differ only in which limit, queue or actor they name share a code, and `about` says which.
Incidents, alerts and watches store these, so renaming a code or an `about` takes a migration.
"""

from typing import TYPE_CHECKING, Literal, get_args

from msgspec import Struct

if TYPE_CHECKING:
    from bot.model.endings import Ending

GpuFault = Literal["double_bit_errors", "row_remap_failed", "xid", "too_hot", "gpu_unhealthy"]
GPU_FAULTS: tuple[GpuFault, ...] = get_args(GpuFault)
TroubleCode = Literal[
    "quoted",  # `detail` has the words of the cluster or its admin
    # Why a node is down
    "not_responding",
    "not_reported_yet",
    "kubelet_not_ready",
    "marked_down",
    "no_network",
    "shut_down",
    "too_little_hardware",
    "error_state",
    "invalid_state",
    # Why it is drained
    "cordoned",
    "scaling_away",
    "joining",
    "short_of",
    "no_reason_given",
    "expected_to_fail",
    "reboot_requested",
    "rebooting",
    # What an operator is doing to it
    "operation",
    "operation_failed",
    # Why it is reserved, or asleep
    "kept_for",
    "maintenance",
    "power_saving",
    # Faults
    "no_gpus",
    "gpus_withdrawn",
    "mig_layout",
    "refuses_pods",  # `count` of them lately, and `detail` has what its kubelet last said
    GpuFault,  # `detail` names the GPU, `names` its jobs, and `count` is the XID
    # Why GPUs that look free can't be had
    "network_blocked",
    "powering_down",
    "completing",
    # Why a cluster can't be seen
    "no_news",
]
_Shortage = Literal["disk", "memory", "pids"]
_Operation = Literal["machine_config", "driver", "reboot"]
_KeptFor = Literal["taints", "virtual_machines", "reservation", "user"]
_NoGpus = Literal["not_advertised", "vanished"]
TroubleAbout = Literal["", "kubelet", "out_of_service", "node", _Shortage, _Operation, _KeptFor, _NoGpus]
Kind = Literal["whole", "mig", "shared"]


class Trouble(Struct, frozen=True, gc=False, omit_defaults=True):
    """What is the matter with a node."""

    code: TroubleCode
    detail: str = ""  # a message or a name, as upstream gave it
    names: tuple[str, ...] = ()  # taints, or a reservation's owners
    set_by: str = ""
    during: "Trouble | None" = None
    count: int = 0  # of `total` devices of this `kind`
    total: int = 0
    kind: Kind = "whole"
    about: TroubleAbout = ""


class OwnFault(Struct, frozen=True):
    """What the bot itself can't do just now: write its state, post, or look up who is asking."""

    code: Literal["state", "posting", "who"]
    detail: str = ""


class Failure(Struct, frozen=True, gc=False):
    """Why a member that holds its GPUs doesn't run."""

    code: Literal["crash_loop", "image", "cannot_start"]
    scheduler_code: str  # as in CrashLoopBackOff
    last_exit: str = ""  # as in OOMKilled
    restarts: int = 0
    ending: "Ending | None" = None  # of its last crash
    memory_limit: int = 0  # in bytes. It is killed only there, which may be far above its request
    last_words: str = ""  # as a job's: never stored, and only for its owner


UnjudgedCode = Literal[
    # Of a job
    "quoted",  # `name` has a resource or an option that it asks for
    "volumes",
    "volume",  # `name` has its claim
    "pod_affinity",
    "topology_spread",
    "scheduling_gates",
    "runtime_class",
    "security_context",
    "other_scheduler",
    "device_selectors",
    "resource_claims",
    "claims",  # we can't even say which pool it needs
    "queue_rules",
    "members_without_gpus",
    "rest_of_spec",
    "features",
    "own_reservation",
    "licences",
    "exclusive_use",
    "mix_of_models",
    "placing_order",
    "too_much_work",  # the question's allowance ran out
    "unseen_pods",
    "gpu_toleration",
    "no_such_queue",
    "other_controller",
    "tolerates_cordon",
    # Of a node
    "usage",
    "card_slots",
    "gpu_memory",
    "driver",  # `name` has the version of CUDA that it needs
    "several_shares",
    "partial_reservation",
    "planned",
    "default_memory",
    "sockets",
    # Of the rules
    "partition",
    "limit",
    "new_nodes",
    "unreadable",
]
_OfAPartition = Literal["groups", "access", "state", "reservation"]
_OfALimit = Literal["ignored", "defaults", "budget", "enforcement", "billing", "shared_nodes"]
_OfNewNodes = Literal["empty", "types"]
_Unreadable = Literal["holder", "rules", "kind", "cluster"]
_OfAVolume = Literal["shared", "attached", "zone"]
UnjudgedAbout = Literal["", "allocated", _OfAVolume, _OfAPartition, _OfALimit, _OfNewNodes, _Unreadable]


class Unjudged(Struct, frozen=True, gc=False, omit_defaults=True):
    """Something that the scheduler weighs and we can't."""

    code: UnjudgedCode
    name: str = ""  # of the runtime class, scheduler, resource, partition or cluster
    names: tuple[str, ...] = ()  # groups or resources
    count: int = 0
    harmless: bool = False  # a mere preference, say, which can't change whether the job starts
    about: UnjudgedAbout = ""

    @property
    def may_add_tolerations(self) -> bool:
        return self.code in ("queue_rules", "runtime_class", "rest_of_spec", "gpu_toleration") and not self.harmless


WaitCode = Literal[
    "quoted",  # `name` has a code of the scheduler's that we don't know
    # It has found no room yet
    "not_placed",
    "not_looked_at",
    "next_in_line",
    "fits_by_our_check",
    # Its turn has not come
    "behind_others",
    "not_admitted",
    "waits_for",
    "nodes_unavailable",
    "maintenance",
    "dependency",
    "dependency_failed",
    "begin_time",
    "array_limit",
    "held",
    # A queue, a partition or an account keeps it out
    "no_such_queue",
    "queue_refuses",
    "stopped",
    "no_such",
    "not_allowed",
    "below_minimum",
    "above_limit",  # by itself
    "at_limit",  # with what is in use
]
_WhoseRule = Literal["queue", "gang", "flavor", "namespace", "partition", "account", "qos", "share"]
_AskedFor = Literal["size", "resource", "time", "nodes", "features"]
_Awaited = Literal["preemption", "volume", "topology", "checks", "licence", "reservation"]
_HeldBy = Literal["owner", "admin", "gate"]
_HeldFor = Literal["error", "launch", "requeue", "requeues", "lost_reservation", "burst_buffer"]
WaitAbout = Literal["", "down", "inactive", _WhoseRule, _AskedFor, _Awaited, _HeldBy, _HeldFor]


class Limit(Struct, frozen=True, gc=False):
    """Which of an account's or a QOS's limits."""

    of: Literal["account", "qos"]
    resource: str  # gpu, cpu, memory, node, job, time, billing or resource
    in_minutes: bool = False
    per: str = ""


class WaitReason(Struct, frozen=True, gc=False, omit_defaults=True):
    """The scheduler's own reason for not starting a job."""

    code: WaitCode
    about: WaitAbout = ""
    name: str = ""  # of the gate, the quota or the maintenance
    by: str = ""  # what stands before the scheduler and says so
    hosts: str = ""  # of the maintenance; empty for the whole cluster
    limit: Limit | None = None

    @property
    def only_lacks_room(self) -> bool:
        """With any other reason the scheduler holds the job back, however much room there is."""
        return self.code in ("not_placed", "not_looked_at", "next_in_line")

    @property
    def has_preempted(self) -> bool:
        """Its victims are leaving already."""
        return self.code == "waits_for" and self.about == "preemption"

    @property
    def is_final(self) -> bool:
        """No waiting will start it."""
        return self.code in ("dependency_failed", "no_such_queue", "queue_refuses")

    @property
    def is_vague(self) -> bool:
        """A queue holds it back, perhaps for a cause that we can name."""
        return self.code == "not_admitted" or self.about == "gang"

    @property
    def is_about_its_shape(self) -> bool:
        """The same job might start if it asked for something else."""
        return self.code in ("not_looked_at", "above_limit") or self.about == "flavor"
