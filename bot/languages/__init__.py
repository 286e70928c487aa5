"""Which language is being spoken, and how a sentence is said in it. Each language is a folder here.

Sentences are written in English where they are used, and that text is their key in the catalogs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from bot.languages.catalog import ENGLISH, Catalog, available, catalog_of

__all__ = ["ENGLISH", "available", "current", "figure", "mark", "nearest", "speaking", "tr", "tr_as", "tr_n"]

_CURRENT: ContextVar[str] = ContextVar("language", default=ENGLISH)


@contextmanager
def speaking(code: str) -> Iterator[None]:
    """For this task, and for the tasks and threads that it starts with its context."""
    token = _CURRENT.set(code)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def current() -> Catalog:
    return catalog_of(_CURRENT.get())


def nearest(locale: str | None) -> str | None:
    """Our language for a locale such as es-LA or zh_CN.UTF-8, if we have one."""
    code = (locale or "").lower().replace("_", "-").replace(".", "-").partition("-")[0]
    return code if code in available() else None


def tr(message: str, /, **values: object) -> str:
    return current().translation(message).format_map(values)


def tr_n(singular: str, plural: str, n: float, /, **values: object) -> str:
    """The form that agrees with the number, which it may name as {n}."""
    whole = int(n) if n == int(n) else 2  # gettext takes no fractions, and they are never singular
    return current().sentences.ngettext(singular, plural, whole).format(n=figure(n), **values)


def tr_as(meaning: str, message: str, /, **values: object) -> str:
    """For English that has several translations, as "free" has on a button and beside a number."""
    return current().sentences.pgettext(meaning, message).format_map(values)


def mark(message: str) -> str:
    """Puts a constant in the catalogs. `tr` translates it when it is used."""
    return message


def figure(number: float, decimals: int | None = None) -> str:
    """By default with one decimal, unless it is whole."""
    if decimals is None:
        decimals = 0 if number == int(number) else 1
    return f"{number:,.{decimals}f}".translate(current().separators)
