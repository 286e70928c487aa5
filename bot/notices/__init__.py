"""Who needs telling? Conditions become incidents, and incidents become posts that are due."""
