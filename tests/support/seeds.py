"""The longest seeded runs. With GPUS_FEWER_CASES set, as CI does to keep to its time, they run two fifths."""

import os

SHARE = 0.4 if os.environ.get("GPUS_FEWER_CASES") else 1


def cases(number):
    return range(round(number * SHARE))
