"""What sources conclude about nodes and jobs, as codes and figures. `bot.wording.statuses` has their sentences."""

from typing import Literal, get_args

from msgspec import Struct

GpuFault = Literal["double_bit_errors", "row_remap_failed", "xid", "too_hot", "gpu_unhealthy"]
GPU_FAULTS: tuple[GpuFault, ...] = get_args(GpuFault)
TroubleCode = Literal[
    "quoted",  # `detail` has the words of the cluster or its admin
    # Why a node is down
    "kubelet_silent",
    "kubelet_not_ready",
    "kubelet_never_reported",
    "out_of_service",
    "no_network",
    "shut_down",
    "too_little_hardware",
    "not_responding",
    "marked_down",
    "error_state",
    "not_reported_yet",
    "invalid_state",
    # Why it is drained
    "cordoned",
    "scaling_away",
    "joining",
    "node_maintenance",
    "disk_pressure",
    "memory_pressure",
    "pid_pressure",
    "no_reason_given",
    "expected_to_fail",
    "reboot_requested",
    "rebooting",
    # Who is at work on it
    "machine_config_update",
    "machine_config_failed",
    "driver_upgrade",
    "driver_upgrade_failed",
    "kured_reboot",
    # Why it is reserved, or asleep
    "kept_by_taints",
    "kept_for_virtual_machines",
    "reservation",
    "maintenance",
    "power_saving",
    # Faults
    "gpus_withdrawn",
    "gpus_not_advertised",
    "gpus_vanished",
    "mig_layout",
    "refuses_pods",  # `count` of them lately, and `detail` has what its kubelet last said
    GpuFault,  # `detail` names the GPU, `names` its jobs, and `count` is the XID
    # Why GPUs that look free can't be had
    "network_blocked",
    "powering_down",
    "exclusive_to_user",
    "completing",
    # Why a cluster can't be seen
    "no_news",
]
Kind = Literal["whole", "mig", "shared"]


class Trouble(Struct, frozen=True, gc=False, omit_defaults=True):
    """What is the matter with a node. Incidents store these, so a code is never removed."""

    code: TroubleCode
    detail: str = ""  # a message or a name, as upstream gave it
    names: tuple[str, ...] = ()  # taints, or a reservation's owners
    set_by: str = ""
    during: "Trouble | None" = None
    count: int = 0  # of `total` devices of this `kind`
    total: int = 0
    kind: Kind = "whole"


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


UnjudgedCode = Literal[
    # Of a job
    "volumes",
    "pod_affinity",
    "topology_spread",
    "host_ports",
    "scheduling_gates",
    "runtime_class",
    "other_scheduler",
    "other_resource",
    "device_selectors",
    "resource_claims",
    "allocated_claims",
    "claimed_devices",
    "kueue",
    "members_without_gpus",
    "rest_of_spec",
    "features",
    "own_reservation",
    "licences",
    "exclusive_use",
    "mix_of_models",
    "sbatch_option",
    "more_nodes",
    "placing_order",
    "unseen_pods",
    "gpu_toleration",
    "no_such_queue",
    "other_controller",
    "tolerates_cordon",
    # Of a node
    "usage",
    "unreadable_holder",
    "card_slots",
    "gpu_memory",
    "several_shares",
    "waiting_jobs",
    "partial_reservation",
    "planned",
    "default_memory",
    # Of the rules
    "unix_groups",
    "partition_access",
    "partition_state",
    "quota_defaults",
    "budget",
    "enforcement",
    "billing",
    "shared_node_limit",
    "empty_node_group",
    "node_types",
    "unreadable_rules",
    "unreadable_kind",
    "unreadable_cluster",
]


class Unjudged(Struct, frozen=True, gc=False, omit_defaults=True):
    """Something that the scheduler weighs and we can't."""

    code: UnjudgedCode
    name: str = ""  # of the runtime class, scheduler, resource, partition or cluster
    names: tuple[str, ...] = ()  # groups or resources
    count: int = 0
    harmless: bool = False  # a mere preference, say, which can't change whether the job starts


WaitCode = Literal[
    "quoted",  # `name` has a code of the scheduler's that we don't know
    "not_placed",
    "fits_by_our_check",
    "not_looked_at",
    "next_in_line",
    "behind_others",
    "preempted_pods_stopping",
    "scheduling_gate",
    "volume",
    "namespace_quota",
    "kueue_admission",
    "kueue_quota",
    "kueue_quota_too_small",
    "kueue_misconfigured",
    "kueue_other_namespace",
    "kueue_no_such_resource",
    "kueue_stopped",
    "kueue_no_flavor",
    "kueue_topology",
    "kueue_preempting",
    "kueue_earlier_workloads",
    "kueue_deactivated",
    "kueue_checks",
    "gang_not_placed",
    "gang_queued",
    "gang_over_limit",
    "gang_no_queue",
    "suspended",
    "dependency",
    "dependency_failed",
    "begin_time",
    "array_limit",
    "held_by_owner",
    "held_by_admin",
    "held_by_slurm",
    "launch_failed",
    "requeued_and_held",
    "requeued_too_often",
    "reservation_deleted",
    "reservation_invalid",
    "burst_buffer_failed",
    "nodes_unavailable",
    "node_down",
    "maintenance",
    "reservation_not_begun",
    "licence",
    "no_such_features",
    "partition_down",
    "partition_inactive",
    "partition_size",
    "partition_time",
    "partition_nodes",
    "invalid_account",
    "invalid_qos",
    "qos_not_allowed",
    "account_not_allowed",
    "share_used_up",
    "below_minimum",
    "above_limit",
    "at_limit",
]


class Limit(Struct, frozen=True, gc=False):
    """Which of an account's or a QOS's limits."""

    of: Literal["account", "qos"]
    resource: str  # gpu, cpu, memory, node, job, time, billing or resource
    in_minutes: bool = False
    per: str = ""


class WaitReason(Struct, frozen=True, gc=False, omit_defaults=True):
    """The scheduler's own reason for not starting a job."""

    code: WaitCode
    name: str = ""  # of the gate, the quota or the maintenance
    hosts: str = ""  # of the maintenance; empty for the whole cluster
    limit: Limit | None = None
