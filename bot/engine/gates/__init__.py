"""May a job run at all? Quotas, queues, partitions and what the API server demands."""
