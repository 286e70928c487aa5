"""Gates: may a job run at all? `passing.py` has those that it passes whole, and `admission.py` those at each pool."""
