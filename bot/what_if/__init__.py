"""A changed job or cluster: remedies, preemption, deadlocks and drains."""
