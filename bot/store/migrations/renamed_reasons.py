"""The reason codes that format 5 stored, and what each is now.

Each value is laid over the stored record, whose other figures stay: `record | TROUBLES.get(record["code"], {})`.
"""

Renames = dict[str, dict[str, object]]

# In an alert's `obstacle`. A partition's bound was stored with no `asked`, so ours says only on which side that lay.
OBSTACLES: Renames = {
    "too_few_other_gpus": {"code": "too_little"},
    "too_few_cpus": {"code": "too_little", "resource": "cpu"},
    "too_little_memory": {"code": "too_little", "resource": "memory"},
    "no_pod_slots": {"code": "too_little", "resource": "pods", "free": 0, "needed": 1},
    "nodes_too_weak": {"code": "nodes_too_small"},
    "planned_for_others": {"code": "runs_into_reservation", "reservation": None, "maintenance": False},
    "below_minimum": {"code": "out_of_bounds", "of": "quota"},
    "partition_min_nodes": {"code": "out_of_bounds", "of": "partition", "resource": "nodes", "asked": 0},
    "partition_time_limit": {"code": "out_of_bounds", "of": "partition", "resource": "time", "asked": 2**62},
}
# The new name of each figure that has one.
OBSTACLES_FIGURES = {
    "too_few_cpus": {"free_milli": "free", "needed_milli": "needed"},
    "too_little_memory": {"free_bytes": "free", "needed_bytes": "needed"},
    "nodes_too_weak": {"has": "largest"},
    "below_minimum": {"quota": "name", "minimum": "bound"},
    "partition_min_nodes": {"partition": "name", "min_nodes": "bound"},
    "partition_time_limit": {"partition": "name", "max_seconds": "bound"},
}

# In an incident's `condition.troubles` and an alert's `obstacle.why`, and in the `during` of each of those.
TROUBLES: Renames = {
    "kubelet_silent": {"code": "not_responding", "about": "kubelet"},
    "kubelet_never_reported": {"code": "not_reported_yet", "about": "kubelet"},
    "out_of_service": {"code": "marked_down", "about": "out_of_service"},
    "node_maintenance": {"code": "maintenance", "about": "node"},
    "disk_pressure": {"code": "short_of", "about": "disk"},
    "memory_pressure": {"code": "short_of", "about": "memory"},
    "pid_pressure": {"code": "short_of", "about": "pids"},
    "machine_config_update": {"code": "operation", "about": "machine_config"},
    "driver_upgrade": {"code": "operation", "about": "driver"},
    "kured_reboot": {"code": "operation", "about": "reboot"},
    "machine_config_failed": {"code": "operation_failed", "about": "machine_config"},
    "driver_upgrade_failed": {"code": "operation_failed", "about": "driver"},
    "kept_by_taints": {"code": "kept_for", "about": "taints"},
    "kept_for_virtual_machines": {"code": "kept_for", "about": "virtual_machines"},
    "reservation": {"code": "kept_for", "about": "reservation"},
    "exclusive_to_user": {"code": "kept_for", "about": "user"},
    "gpus_not_advertised": {"code": "no_gpus", "about": "not_advertised"},
    "gpus_vanished": {"code": "no_gpus", "about": "vanished"},
}

# In a watch's `outcome.unjudged`.
UNJUDGED: Renames = {
    "kueue": {"code": "queue_rules"},
    "other_resource": {"code": "quoted"},
    "host_ports": {"code": "quoted", "name": "hostPort"},
    "sbatch_option": {"code": "quoted"},
    "claimed_devices": {"code": "claims"},
    "allocated_claims": {"code": "claims", "about": "allocated"},
    "unreadable_rules": {"code": "unreadable", "about": "rules"},
    "unreadable_kind": {"code": "unreadable", "about": "kind"},
    "unreadable_cluster": {"code": "unreadable", "about": "cluster"},
    "unreadable_holder": {"code": "unreadable", "about": "holder"},
    "waiting_jobs": {"code": "planned"},
    "unix_groups": {"code": "partition", "about": "groups"},
    "partition_access": {"code": "partition", "about": "access"},
    "partition_state": {"code": "partition", "about": "state"},
    "quota_defaults": {"code": "limit", "about": "defaults"},
    "budget": {"code": "limit", "about": "budget"},
    "enforcement": {"code": "limit", "about": "enforcement"},
    "billing": {"code": "limit", "about": "billing"},
    "shared_node_limit": {"code": "limit", "about": "shared_nodes"},
    "empty_node_group": {"code": "new_nodes", "about": "empty"},
    "node_types": {"code": "new_nodes", "about": "types"},
    # These two are refusals now, and no doubts. What is left to show is the class or the resource that they name.
    "no_such_priority": {"code": "quoted"},
    "gpu_limit": {"code": "quoted"},
}

# In an alert's `wait`.
WAITS: Renames = {
    "preempted_pods_stopping": {"code": "waits_for", "about": "preemption"},
    "scheduling_gate": {"code": "held", "about": "gate"},
    "volume": {"code": "waits_for", "about": "volume"},
    "namespace_quota": {"code": "at_limit", "about": "namespace"},
    "kueue_admission": {"code": "not_admitted", "about": "queue", "by": "Kueue"},
    "kueue_quota": {"code": "at_limit", "about": "queue", "by": "Kueue"},
    "kueue_quota_too_small": {"code": "queue_refuses", "about": "size", "by": "Kueue"},
    "kueue_misconfigured": {"code": "no_such_queue", "about": "queue", "by": "Kueue"},
    "kueue_other_namespace": {"code": "queue_refuses", "about": "namespace", "by": "Kueue"},
    "kueue_no_such_resource": {"code": "queue_refuses", "about": "resource", "by": "Kueue"},
    "kueue_stopped": {"code": "stopped", "about": "queue", "by": "Kueue"},
    "kueue_no_flavor": {"code": "not_admitted", "about": "flavor", "by": "Kueue"},
    "kueue_topology": {"code": "waits_for", "about": "topology", "by": "Kueue"},
    "kueue_preempting": {"code": "waits_for", "about": "preemption", "by": "Kueue"},
    "kueue_earlier_workloads": {"code": "behind_others", "about": "queue", "by": "Kueue"},
    "kueue_deactivated": {"code": "held", "about": "queue", "by": "Kueue"},
    "kueue_checks": {"code": "waits_for", "about": "checks", "by": "Kueue"},
    "gang_not_placed": {"code": "not_placed", "about": "gang"},
    "gang_queued": {"code": "not_admitted", "about": "gang"},
    "gang_over_limit": {"code": "at_limit", "about": "gang"},
    "gang_no_queue": {"code": "no_such_queue"},
    "held_by_owner": {"code": "held", "about": "owner"},
    "held_by_admin": {"code": "held", "about": "admin"},
    "held_by_slurm": {"code": "held", "about": "error"},
    "launch_failed": {"code": "held", "about": "launch"},
    "requeued_and_held": {"code": "held", "about": "requeue"},
    "requeued_too_often": {"code": "held", "about": "requeues"},
    "reservation_deleted": {"code": "held", "about": "lost_reservation"},
    "reservation_invalid": {"code": "held", "about": "reservation"},
    "burst_buffer_failed": {"code": "held", "about": "burst_buffer"},
    "node_down": {"code": "nodes_unavailable", "about": "down"},
    "reservation_not_begun": {"code": "waits_for", "about": "reservation"},
    "licence": {"code": "waits_for", "about": "licence"},
    "no_such_features": {"code": "no_such", "about": "features"},
    "partition_down": {"code": "stopped", "about": "down"},
    "partition_inactive": {"code": "stopped", "about": "inactive"},
    "partition_size": {"code": "above_limit", "about": "partition"},
    "partition_time": {"code": "above_limit", "about": "time"},
    "partition_nodes": {"code": "above_limit", "about": "nodes"},
    "invalid_account": {"code": "no_such", "about": "account"},
    "invalid_qos": {"code": "no_such", "about": "qos"},
    "qos_not_allowed": {"code": "not_allowed", "about": "qos"},
    "account_not_allowed": {"code": "not_allowed", "about": "account"},
    "share_used_up": {"code": "at_limit", "about": "share"},
    "suspended": {"code": "quoted", "name": "suspended"},
}
