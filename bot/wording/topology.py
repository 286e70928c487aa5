"""The levels of a cluster's topology, in words. Any node label may serve as a level, and keeps its name."""

from bot.languages import mark, tr, tr_n

_LEVELS = {
    mark("rack"),
    # Translators: a group of racks.
    mark("block"),
    # Translators: a network switch.
    mark("switch"),
    mark("zone"),
}


def level_name(level: str) -> str:
    return tr(level) if level in _LEVELS else level


def domain_count(number: int, level: str) -> str:
    """As in "2 racks"."""
    match level:
        case "rack":
            return tr_n("{n} rack", "{n} racks", number)
        case "block":
            return tr_n("{n} block", "{n} blocks", number)
        case "switch":
            return tr_n("{n} switch", "{n} switches", number)
        case "zone":
            return tr_n("{n} zone", "{n} zones", number)
    # Translators: groups of nodes that share a label, as in "2 nvlinks".
    return tr_n("{n} {label}", "{n} {label}s", number, label=level)
