"""One language's sentences, plurals, lists and dates. Babel is loaded only for a language other than English."""

import gettext
import math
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

    def translation(self, message: str, meaning: str | None = None) -> str:
        return message

    def plural_translation(self, singular: str, plural: str, number: float) -> str:
        return singular if number == 1 else plural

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
        from babel.messages.pofile import read_po

        self.code = code
        self._locale = Locale.parse(code)
        self.name = self._locale.display_name or code
        self.separators = {ord(","): numbers.get_group_symbol(code), ord("."): numbers.get_decimal_symbol(code)}
        with open(FOLDER / code / "messages.po", "rb") as file:
            catalog = read_po(file, code)
        self._form_for = gettext.c2py(catalog.plural_expr)
        self._forms: dict[tuple[str | None, str], Sequence[str]] = {}
        for entry in catalog:
            english = entry.id if isinstance(entry.id, str) else entry.id[0]
            forms = [entry.string] if isinstance(entry.string, str) else entry.string
            if english and forms and all(forms) and not entry.fuzzy:
                self._forms[entry.context, english] = forms

    def translation(self, message: str, meaning: str | None = None) -> str:
        return self._forms.get((meaning, message), [message])[0]

    def plural_translation(self, singular: str, plural: str, number: float) -> str:
        forms = self._forms.get((None, singular))
        if forms is None:
            return super().plural_translation(singular, plural, number)
        whole = int(number) if number == int(number) else max(2, math.ceil(number))  # a fraction is never singular
        return forms[self._form_for(whole)]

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
