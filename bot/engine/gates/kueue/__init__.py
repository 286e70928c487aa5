"""Kueue's admission. `deciding.py` is the gate, and the rest are its steps.

flavors.py          which flavors suit a role
line.py             whose turn it is
flavor_choice.py    which of those flavors it gets
nodes.py            whether it has nodes, where Kueue places the pods
reclaiming.py       whom it would preempt
later.py            when the jobs that end will have freed its quota
"""
