"""How is this node, and this job? Each fact is worked out here, once."""
