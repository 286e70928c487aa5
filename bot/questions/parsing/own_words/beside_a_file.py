"""What the words beside a job's file ask of it."""

from typing import NamedTuple

from bot.errors import InputError
from bot.languages import tr
from bot.model.text import clip
from bot.questions.context import Context
from bot.questions.parsing.grammar import MAX_LENGTH, cleaned, parse, question_named_in
from bot.questions.parsing.job_file import OPTIONS_BESIDE_A_FILE
from bot.questions.parsing.own_words.follow_up_words import is_in_a_vocabulary
from bot.questions.parsing.own_words.gist import Gist
from bot.questions.parsing.own_words.message_reader import gist_in
from bot.questions.parsing.own_words.names import Names
from bot.questions.query import DETAILS, Query

_ASK_WHEN = {"when", "how_long", "sooner"}
_RULE_OUT = {"not", "unsayable", "unused"}  # as "not on hpc" does
_SAID_BY_THEIR_VALUE = ("model", "vram", "kind", "node", "job")
_MOST_NAMED = 6


class BesideAFile(NamedTuple):
    query: Query
    notes: list[str]  # of what was ignored


def question_beside_a_file(words: str, context: Context, refusal: InputError | None = None) -> BesideAFile:
    """The file says what to ask for. The words choose `free` or `when`, and may say where and for whom.

    The grammar's `refusal` of them stands if they are a command, and no sentence.
    """
    tokens = [token for token in cleaned(words[-MAX_LENGTH:]).split() if token != "-f"]
    typed = [token for token in tokens if "=" in token or token.lower() in ("pack", DETAILS)]
    gist = gist_in(" ".join(it for it in tokens if it not in typed), Names(context.clusters, context.asked_clusters))
    if refusal and (not tokens or (question_named_in(words) and gist.ordinary_words <= 1)):
        raise refusal
    if "ns" in gist.cues and "ns" not in gist.as_said and len(gist.unknown_names) == 1:
        gist.as_said["ns"] = [gist.unknown_names.pop()]  # one that runs nothing yet, or a misspelt one

    said = [] if gist.cues & _RULE_OUT else [slot for slot, values in gist.as_said.items() if len(values) == 1]
    used = [slot for slot in said if slot in ("cluster", *OPTIONS_BESIDE_A_FILE)]
    verb = "when" if gist.cues & _ASK_WHEN else "free"
    query = parse(" ".join([verb, *(f"{slot}={gist.as_said[slot][0]}" for slot in used), *typed]))
    notes = [tr("I can't watch a file, so I won't message you about it.")] if "notify" in gist.cues else []
    if ignored := _ignored(gist, used):
        notes.append(tr("I went by the file, and ignored {words}.", words=", ".join(ignored)))
    return BesideAFile(query.but(is_a_guess=bool(used)), notes)


def _ignored(gist: Gist, used: list[str]) -> list[str]:
    unused = [(slot, value) for slot, values in gist.as_said.items() if slot not in used for value in values]
    said = [value if slot in _SAID_BY_THEIR_VALUE else f"{slot}={value}" for slot, value in unused]
    texts = [term.text for term in gist.outline]
    unknown = [word for word in texts if word.isascii() and word.isalpha() and not is_in_a_vocabulary(word)]
    words = dict.fromkeys([*said, *gist.unknown_names, *unknown])
    return [f"“{clip(word, 40)}”" for word in list(words)[:_MOST_NAMED]]
