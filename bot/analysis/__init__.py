"""What does it mean? Pure functions of a snapshot, a time and settings."""
