"""One language's sentences, plurals, lists and dates. Babel is loaded only for a language other than English."""

import gettext
import io
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Literal

ENGLISH = "en"
FOLDER = Path(__file__).parent

Conjunction = Literal["and", "or"]


class Catalog:
    """English, in which the sentences are written."""

    code = ENGLISH
    name = "English"  # in its own words
    separators: dict[int, str] = {}  # for its numbers, in place of English's
    sentences = gettext.NullTranslations()

    def translation(self, message: str) -> str:
        return message and self.sentences.gettext(message)  # to gettext, "" asks for the catalog's header

    def joined(self, items: Sequence[str], conjunction: Conjunction) -> str:
        """Of two or more."""
        return f"{', '.join(items[:-1])} {conjunction} {items[-1]}"

    def day(self, moment: datetime, with_weekday: bool = False) -> str:
        return f"{moment:%a %d %b}" if with_weekday else f"{moment:%d %b}"

    def weekday(self, moment: datetime) -> str:
        return f"{moment:%a}"


class TranslatedCatalog(Catalog):
    """What it has no translation for stays in English."""

    def __init__(self, code: str) -> None:
        from babel import Locale, numbers
        from babel.messages.mofile import write_mo
        from babel.messages.pofile import read_po

        self.code = code
        self._locale = Locale.parse(code)
        self.name = self._locale.display_name or code
        self.separators = {ord(","): numbers.get_group_symbol(code), ord("."): numbers.get_decimal_symbol(code)}
        compiled = io.BytesIO()  # here, so that no compiled file can lag behind its source
        with open(FOLDER / code / "messages.po", "rb") as file:
            write_mo(compiled, read_po(file, code))
        self.sentences = gettext.GNUTranslations(io.BytesIO(compiled.getvalue()))

    def joined(self, items: Sequence[str], conjunction: Conjunction) -> str:
        from babel.lists import format_list

        # Chinese sets its conjunctions close, but keeps a space between them and Latin letters.
        before_last, last = items[-2] + " " * items[-2][-1:].isascii(), " " * items[-1][:1].isascii() + items[-1]
        joined = format_list(
            [*items[:-2], before_last, last], "or" if conjunction == "or" else "standard", self._locale
        )
        return joined.replace("  ", " ")

    def day(self, moment: datetime, with_weekday: bool = False) -> str:
        from babel.dates import format_skeleton

        return format_skeleton("MMMEd" if with_weekday else "MMMd", moment, locale=self._locale)

    def weekday(self, moment: datetime) -> str:
        from babel.dates import format_date

        return format_date(moment, "EEE", self._locale)


@cache
def available() -> tuple[str, ...]:
    return (ENGLISH, *sorted(path.parent.name for path in FOLDER.glob("*/messages.po")))


@cache
def catalog_of(code: str) -> Catalog:
    return Catalog() if code == ENGLISH else TranslatedCatalog(code)
