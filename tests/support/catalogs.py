"""The sentences that the source says, and the catalogs that translate them.

python -m tests.support.catalogs    brings every messages.po up to date with the source
"""

import io
from contextlib import redirect_stderr
from pathlib import Path

from babel.messages.catalog import Catalog
from babel.messages.extract import extract_from_file
from babel.messages.pofile import read_po, write_po

from bot.languages.catalog import ENGLISH, FOLDER

_ROOT = Path(__file__).parents[2]
_FUNCTIONS = {"tr": (1,), "tr_spans": (1,), "mark": (1,), "tr_n": (1, 2), "tr_as": ((1, "c"), 2)}
_HEADER = "# Model-translated. `make catalogs` adds new sentences, and removes those that are no longer said."


def said_in_the_source(code=None):
    about = {"project": "gpus", "version": "0", "last_translator": "a model", "language_team": "none"}
    catalog = Catalog(code, header_comment=_HEADER, fuzzy=False, charset="utf-8", msgid_bugs_address="none", **about)
    for path in sorted([*_ROOT.glob("bot/**/*.py"), *_ROOT.glob("handlers/**/*.py")]):
        with redirect_stderr(io.StringIO()):  # Babel warns of an f-string among the values too
            found = extract_from_file("python", path, _FUNCTIONS, ["Translators:"], {}, strip_comment_tags=True)
        for _, message, comments, meaning in found:
            entry = catalog.add(message, None, [(str(path.relative_to(_ROOT)), None)], (), comments, context=meaning)
            entry.flags.clear()
    return catalog


def translated(code):
    with open(FOLDER / code / "messages.po", "rb") as file:
        return read_po(file, code)


def update(code):
    path = FOLDER / code / "messages.po"
    old = translated(code) if path.exists() else Catalog(code)
    new = said_in_the_source(code)
    for entry in new:
        known = old.get(entry.id, entry.context) if entry.id else None
        if known and known.id == entry.id:
            entry.string = known.string
        elif entry.pluralizable:
            entry.string = ("",) * new.num_plurals
    for entry in new:
        entry.flags.clear()
    new.creation_date = new.revision_date = old.creation_date
    with open(path, "wb") as file:
        write_po(file, new, width=0, include_lineno=False)


if __name__ == "__main__":
    for folder in FOLDER.glob("*/words.toml"):
        if folder.parent.name != ENGLISH:
            update(folder.parent.name)
