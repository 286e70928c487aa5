"""The report's chart: GPUs by what they were doing, hour by hour."""

import io
import math
from datetime import datetime
from typing import Any

from matplotlib.dates import AutoDateLocator, DateFormatter
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from bot.model.units import HOUR
from bot.usage.accounting import CATEGORIES, Report

# They differ in lightness as well as in hue, so that they stay apart for colour-blind readers.
_COLOURS = {"used": "#1f5f9e", "idle": "#f0a030", "free": "#c5e6c8", "stranded": "#9a86c4", "out": "#4a4a4a"}
_LABELS = {"idle": "held idle"}


def draw(report: Report) -> bytes:
    hours = range(int(report.start), int(report.end) + HOUR, HOUR)
    edges: list[Any] = [datetime.fromtimestamp(hour) for hour in hours]
    figure = Figure(figsize=(8, 4), dpi=150, layout="constrained")
    axes = figure.subplots()
    below = [0.0] * (len(hours) - 1)
    for category in CATEGORIES:
        gpus = [report.by_hour.get(hour, {}).get(category, math.nan) for hour in hours[:-1]]
        above = [floor + number for floor, number in zip(below, gpus, strict=True)]
        axes.fill_between(edges, [*below, below[-1]], [*above, above[-1]], step="post", color=_COLOURS[category], lw=0)
        below = above

    legend = [Patch(color=_COLOURS[category], label=_LABELS.get(category, category)) for category in CATEGORIES]
    gap: dict[str, Any] = {"facecolor": "white", "edgecolor": "#bbbbbb", "hatch": "///", "linewidth": 0}
    if any(map(math.isnan, below)):
        unseen = [math.isnan(number) for number in below]
        # An edge is hatched if the hour on either side of it is.
        spans = [after or before for after, before in zip([*unseen, False], [False, *unseen], strict=True)]
        axes.fill_between(edges, 0, 1, where=spans, transform=axes.get_xaxis_transform(), zorder=0, **gap)
        legend.append(Patch(label="not observed", **gap))

    locator = AutoDateLocator(maxticks=9)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(DateFormatter("%a %d %b" if len(hours) > 96 else "%a %H:%M"))  # type: ignore[no-untyped-call]
    axes.margins(x=0)
    axes.set_ylim(bottom=0)
    axes.set_ylabel("GPUs")
    axes.set_title("What the GPUs were doing", loc="left", fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend), frameon=False)
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()
