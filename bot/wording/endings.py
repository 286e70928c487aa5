"""Why a job ended, in words."""

from bot.status import Diagnosis
from bot.wording.jobs import ending_text


def cause_text(diagnosis: Diagnosis) -> str:
    """Follows the job's name, as in "ran out of memory"."""
    return ending_text(diagnosis.ending)
