"""Why jobs waited, in the words that `demand` and its chart share."""

from bot.languages import mark, tr
from bot.status.demand import Shortage

_NAMES: dict[Shortage, str] = {
    "hardware": mark("too few GPUs"),
    "quota": mark("quota used up"),
    "fragmentation": mark("GPUs free, but not together"),
    "unknown": mark("cause not seen"),
}


def shortage_name(shortage: Shortage) -> str:
    return tr(_NAMES[shortage])
