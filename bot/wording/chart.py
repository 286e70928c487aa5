"""The report's chart: GPUs by what they were doing, hour by hour."""

import math
from datetime import datetime, tzinfo
from typing import Any

from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, num2date
from matplotlib.patches import Patch

from bot import languages
from bot.languages import tr
from bot.model.units import HOUR
from bot.status.accounting import CATEGORIES, Report
from bot.wording.drawing import as_png, drawing
from bot.wording.fleet_map import cell_for, cell_name

# They differ in lightness as well as in hue, so that they stay apart for colour-blind readers.
_COLOURS = {
    "used": "#1f5f9e",
    "idle": "#f0a030",
    "free": "#c5e6c8",
    "stranded": "#9a86c4",
    "reserved": "#2a8f85",
    "out": "#4a4a4a",
}
_GAP: dict[str, Any] = {"facecolor": "white", "edgecolor": "#bbbbbb", "hatch": "///", "linewidth": 0}
_LONGEST_IN_HOURS = 48  # a longer period is labelled in days


def draw(report: Report, zone: tzinfo | None = None) -> bytes:
    hours = range(int(report.start // HOUR) * HOUR, int(report.end) + HOUR, HOUR)
    with drawing(height=3.8) as figure:
        axes = figure.subplots()
        legend = [Patch(color=_COLOURS[it], label=cell_name(cell_for(it))) for it in report.categories]
        if _fill(axes, report, hours, zone):
            legend.append(Patch(label=tr("not observed"), **_GAP))
        axes.xaxis.set_major_locator(AutoDateLocator(minticks=2, maxticks=4))  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_formatter(lambda days, _: _tick(num2date(days), len(hours)))  # type: ignore[no-untyped-call]
        axes.margins(x=0)
        axes.set_ylim(bottom=0)
        axes.set_title(tr("What the GPUs were doing"), loc="left", fontweight="bold")
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(handles=legend, loc="outside lower center", ncols=2, frameon=False)
        return as_png(figure)


def _fill(axes: Axes, report: Report, hours: range, zone: tzinfo | None) -> bool:
    """Returns whether any hour was not observed."""
    edges: list[Any] = [datetime.fromtimestamp(hour, zone).replace(tzinfo=None) for hour in hours]
    below = [0.0] * (len(hours) - 1)
    for category in CATEGORIES:
        gpus = [report.by_hour.get(hour, {}).get(category, math.nan) for hour in hours[:-1]]
        above = [floor + number for floor, number in zip(below, gpus, strict=True)]
        axes.fill_between(edges, [*below, below[-1]], [*above, above[-1]], step="post", color=_COLOURS[category], lw=0)
        below = above
    unseen = [math.isnan(number) for number in below]
    # An edge is hatched if the hour on either side of it is.
    spans = [after or before for after, before in zip([*unseen, False], [False, *unseen], strict=True)]
    axes.fill_between(edges, 0, 1, where=spans, transform=axes.get_xaxis_transform(), zorder=0, **_GAP)
    return any(unseen)


def _tick(moment: datetime, hours: int) -> str:
    catalog = languages.current()
    return catalog.day(moment) if hours > _LONGEST_IN_HOURS else f"{catalog.weekday(moment)} {moment:%H:%M}"
