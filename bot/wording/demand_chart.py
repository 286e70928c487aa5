"""The chart of `demand`: a bar for each model, as long as the waiting for it, and divided by cause."""

from collections.abc import Mapping, Sequence

from bot import languages
from bot.languages import tr
from bot.model.text import clip, printable
from bot.status.demand import Shortage
from bot.wording.drawing import as_png, drawing
from bot.wording.waits import shortage_name

# They differ in lightness as well as in hue, so that they stay apart for colour-blind readers.
_COLOURS: dict[Shortage, str] = {
    "hardware": "#17406b",
    "quota": "#f0a030",
    "fragmentation": "#8a74bd",
    "unknown": "#d5d5d5",
}
_FRAME, _ROW = 1.9, 0.5  # inches
_LONGEST_NAME = 32


def draw(bars: Sequence[tuple[str, Mapping[Shortage, float]]]) -> bytes:
    """Each name stands above its bar, since a phone has no room beside it."""
    rows = range(len(bars))
    with drawing(height=_FRAME + _ROW * len(bars)) as figure:
        axes = figure.subplots()
        totals = [0.0] * len(bars)
        for shortage, colour in _COLOURS.items():
            hours = [waited[shortage] for _, waited in bars]
            if any(hours):
                axes.barh(rows, hours, height=0.4, left=totals, color=colour, label=shortage_name(shortage))
                totals = [total + more for total, more in zip(totals, hours, strict=True)]
        for row, (name, _) in enumerate(bars):
            total = languages.figure(totals[row], 0 if totals[row] >= 10 else 1)
            axes.text(0, row - 0.25, f"{clip(printable(name), _LONGEST_NAME)}: {total}", va="bottom")
        axes.set_ylim(len(bars) - 0.6, -0.8)
        axes.set_axis_off()
        title = tr("Why jobs waited") + "\n" + tr("Hours waited × GPUs asked for")
        axes.set_title(title, loc="left", fontweight="bold", fontsize="medium")
        if any(totals):
            figure.legend(loc="outside lower left", frameon=False)
        return as_png(figure)
