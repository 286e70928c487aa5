"""Patterns that name several jobs, as in ablation-*."""

import re
from collections.abc import Callable
from fnmatch import translate

from bot.model.units import DAY

PATTERNS_LOOK_BACK = 3 * DAY  # for jobs that their cluster has forgotten


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def matcher_of(pattern: str) -> Callable[[str], object]:
    """Whether a name matches, in any case."""
    return re.compile(translate(pattern), re.IGNORECASE).match
