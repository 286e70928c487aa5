"""The pictures, by functions that can be named without loading matplotlib, which only the painter needs."""

from collections.abc import Mapping, Sequence
from datetime import tzinfo

from bot.status.accounting import Report
from bot.status.demand import Shortage
from bot.status.fleet_map import Group


def of_report(report: Report, zone: tzinfo | None) -> bytes:
    from bot.wording import chart

    return chart.draw(report, zone)


def of_demand(bars: Sequence[tuple[str, Mapping[Shortage, float]]]) -> bytes:
    from bot.wording import demand_chart

    return demand_chart.draw(bars)


def of_map(groups: Sequence[Group], in_detail: bool) -> bytes:
    from bot.wording import map_picture

    return map_picture.draw(groups, in_detail)
