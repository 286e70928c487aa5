"""`gpus state copy FROM TO`."""

from collections.abc import Sequence

from bot.errors import InputError
from bot.languages import figure, tr
from bot.store.copying import copy_state


def run(words: Sequence[str]) -> int:
    match words:
        case ["state", "copy", path, url]:
            rows = copy_state(path, url)
            print(tr("Copied {number} rows. Now set `state` to that URL, and start the bot.", number=figure(rows)))
            return 0
    raise InputError(tr("Try: gpus state copy FILE postgresql://…"))
