"""How are the GPUs used? Pure functions of a snapshot, telemetry and history."""
