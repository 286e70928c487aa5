"""What all pictures share: a size that reads on a phone, and a font that has their letters."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font

from bot import languages

WIDTH = 4.4  # inches. A phone shows about 350 px of it, so type of 11 points comes to 12 px.
_TYPE_SIZE = 11
_DOTS_PER_INCH = 220
_USUAL_FONT = "DejaVu Sans"  # which comes with matplotlib


@contextmanager
def in_a_drawable_language() -> Iterator[None]:
    """English, where no installed font has the letters of the language."""
    catalog = languages.current()
    with languages.speaking(catalog.code if _font_with(catalog.name) else languages.ENGLISH):
        yield


@contextmanager
def drawing(height: float) -> Iterator[Figure]:
    settings: Any = {
        "font.size": _TYPE_SIZE,
        "font.family": [_USUAL_FONT, _font_with(languages.current().name) or _USUAL_FONT],
        "text.parse_math": False,
    }
    with in_a_drawable_language(), matplotlib.rc_context(settings):
        yield Figure(figsize=(WIDTH, height), dpi=_DOTS_PER_INCH, layout="constrained")


def as_png(figure: Figure) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()


@cache
def _font_with(letters: str) -> str | None:
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name != _USUAL_FONT):
        is_a_stand_in = "Last Resort" in font.name  # it has a box for every letter
        if not is_a_stand_in and all(map(FT2Font(font.fname).get_char_index, map(ord, letters))):
            return font.name
    return None
