"""The commands in meanings.toml that a text's gist can fill in."""

import itertools
import re
import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from bot.errors import InputError
from bot.questions.context import Context
from bot.questions.parsing.grammar import parse
from bot.questions.parsing.own_words.gist import Gist
from bot.questions.query import Query
from bot.questions.registry import questions

_MOST_ALTERNATIVES = 3
# Cues that no meaning passes over, unless it overlooks them.
_CHANGE_A_QUESTION = {"not", "later", "unsayable", "top_few"}
_SLOT = re.compile(r"\{(\w+)\}")


class Meaning(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    command: str
    needs: str | None = None  # a slot
    overlooks: tuple[str, ...] = ()
    refuses: tuple[str, ...] = ()  # cues that make it the opposite
    will_do_for: tuple[str, ...] = ()  # other meanings, so that there is no need to ask which is meant
    may_be_ones_own: bool = False  # "my" fills its user

    @property
    def is_for_a_request(self) -> bool:
        return "{vram}" in self.command

    @property
    def fixed_words(self) -> list[str]:
        return [word for word in self.command.split() if "{" not in word]

    def could_be(self, command: str) -> bool:
        return command.split()[: len(self.fixed_words)] == self.fixed_words


class Reading(NamedTuple):
    queries: list[Query]  # several for "an H100 or an A100"
    is_complete: bool  # it leaves out no number, name or negation


@cache
def meanings() -> dict[str, Meaning]:
    file = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    for meaning in file["meanings"].values():
        meaning["command"] = meaning["command"].replace("{request}", file["request"])
    return msgspec.convert(file["meanings"], dict[str, Meaning])


def is_possible(meaning: Meaning, gist: Gist) -> bool:
    return meaning.needs is None or meaning.needs in gist.slots or len(gist.unknown_names) == 1


def reading_of(meaning: Meaning, gist: Gist, context: Context) -> Reading:
    slots = _slots_for(meaning, gist, context)
    has_every_slot = slots.keys() <= {"cluster", *_SLOT.findall(meaning.command)}
    unknown_name_fills_a_slot = gist.unknown_names in slots.values()
    has_every_name = not gist.unknown_names or unknown_name_fills_a_slot
    is_complete = has_every_slot and has_every_name and _heeds_every_cue(meaning, gist)
    return Reading(list(filled_in(meaning.command, slots, context)), is_complete)


def _heeds_every_cue(meaning: Meaning, gist: Gist) -> bool:
    passed_over = gist.cues & {*_CHANGE_A_QUESTION, *meaning.refuses}
    if gist.period and "past" in gist.cues and "{period}" not in meaning.command:
        passed_over.add("past")
    return passed_over <= set(meaning.overlooks)


def _slots_for(meaning: Meaning, gist: Gist, context: Context) -> dict[str, list[str]]:
    slots = dict(gist.slots)
    if "{period}" in meaning.command and (period := slots.pop("time", None) or (gist.period and [gist.period])):
        slots["period"] = period
    own_names = [*filter(None, [context.preferences.user]), *context.asker.users]
    is_their_own = meaning.may_be_ones_own and not gist.cues.isdisjoint(("me", "mine")) and "ns" not in gist.cues
    if is_their_own and own_names and slots.keys().isdisjoint(("user", "ns")):
        slots["user"] = own_names[:1]
    if meaning.is_for_a_request:
        slots.setdefault("gpus", ["1"])
    if meaning.needs and meaning.needs not in slots:
        slots[meaning.needs] = gist.unknown_names  # the command's own error then says that there is no such thing
    return slots


def filled_in(command: str, slots: Mapping[str, list[str]], context: Context) -> Iterator[Query]:
    """Several nodes go into one command. Several of anything else make one command for each."""
    parts = [*command.split(), "cluster={cluster}"]
    used = {slot: values for slot, values in slots.items() if f"{{{slot}}}" in " ".join(parts)}
    choices = {slot: [" ".join(values)] if slot == "node" else values for slot, values in used.items()}
    for chosen in itertools.islice(itertools.product(*choices.values()), _MOST_ALTERNATIVES):
        values = dict(zip(choices, chosen, strict=True))
        kept = [part.format_map(values) for part in parts if values.keys() >= set(_SLOT.findall(part))]
        try:
            query = parse(" ".join(kept))
            yield questions()[query.verb].canonical(query, context)
        except InputError:
            continue
