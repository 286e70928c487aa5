"""Which language the terminal speaks."""

import argparse
import os
from collections.abc import Sequence

from bot import languages

_LOCALE_VARIABLES = ("LC_ALL", "LC_MESSAGES", "LANG")  # the first that is set decides


def language_for(argv: Sequence[str] | None) -> str:
    """It is needed before the options are parsed, for their own help and errors."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--language", nargs="?")
    parser.add_argument("-o", "--output", nargs="?", default="table")
    options, others = parser.parse_known_args(argv)
    if options.output != "table" or "serve" in others:  # scripts and logs
        return languages.ENGLISH
    locale = next(filter(None, map(os.environ.get, _LOCALE_VARIABLES)), None)
    return languages.nearest(options.language or locale) or languages.ENGLISH
