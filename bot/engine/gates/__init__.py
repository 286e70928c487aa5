"""Gates: may a job run at all?

`passing.py` lists those that a whole job goes through, once. `admission.py` then asks, for each kind of node, its
`partitions.py` and its `quotas.py`.
"""
