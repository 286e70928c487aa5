"""Weigh the commands in meanings.toml against the gist of a text."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from bot import languages
from bot.errors import InputError
from bot.questions.context import Context
from bot.questions.grammar import cleaned, parse
from bot.questions.own_words.gist import Gist, gist_of
from bot.questions.own_words.names import Names
from bot.questions.own_words.vocabulary import tokens_in, vocabulary_of
from bot.questions.own_words.words import with_typos_mended, words_in
from bot.questions.query import Query
from bot.questions.registry import questions

_LEAST_WEIGHT = 2
_CLOSE = 0.5  # two readings that differ by less are both offered
_MOST_UNKNOWN = 0.5  # of a text's words
_MOST_WORDS = 60
_MOST_OFFERED = 3
_MUST_BE_HEEDED = {"not", "later"}  # cues that change a question, so a meaning must list them
_SLOT = re.compile(r"\{(\w+)\}")


class Meaning(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    command: str
    cues: dict[str, float]
    needs: tuple[str, ...] = ()  # one of these slots
    is_an_offer: bool = False  # in place of something that the bot doesn't do


class _File(msgspec.Struct):
    request: str
    meaning: list[Meaning]


class Understanding(NamedTuple):
    readings: list[Query]  # the likeliest first
    is_complete: bool = False  # they leave out nothing that was typed
    is_sure: bool = False  # and the first is well ahead
    asks_for_an_action: bool = False  # the readings are then what the bot can do instead


class _Reading(NamedTuple):
    query: Query
    weight: float
    is_complete: bool
    is_an_offer: bool


def understand(text: str, context: Context, earlier: Query | None = None) -> Understanding:
    """`earlier` is the question above it, which it may change."""
    names = Names(context.clusters, context.asked_clusters)
    gist = _gist(text, names)
    readings = _readings(gist, context)
    if earlier and (changed := _follow_ups(gist, earlier, readings, names, context)):
        readings = changed
    if not readings or gist.unknown_share > _MOST_UNKNOWN:
        return Understanding([])
    best = readings[0]
    if best.is_an_offer:
        return Understanding(_queries([it for it in readings if it.is_an_offer]), asks_for_an_action=True)

    readings = [reading for reading in readings if not reading.is_an_offer]
    if not best.is_complete:
        return Understanding(_queries(readings))
    close = [it for it in readings if it.is_complete and best.weight - it.weight < _CLOSE]
    return Understanding(_queries(close), is_complete=True, is_sure=len(_queries(close)) == 1)


def near_misses(query: Query, context: Context) -> list[Query]:
    """For a command with a name that nothing has: the same with each of the nearest names."""
    names = Names(context.clusters, context.asked_clusters)
    for typed in (*query.words[:_MOST_OFFERED], *dict(query.options).values(), query.cluster or ""):
        word = typed.lower()
        is_a_name = len(word) > 2 and not word[0].isdecimal() and not vocabulary_of(languages.ENGLISH).knows((word,))
        if is_a_name and not names.exactly(word) and (near := names.near(word)):
            return [_with_name(query, typed, name) for name in near]
    return []


def _with_name(query: Query, old: str, new: str) -> Query:
    return query.but(
        words=tuple(new if word == old else word for word in query.words),
        options=tuple((name, new if value == old else value) for name, value in query.options),
        cluster=new if query.cluster == old else query.cluster,
    )


def _gist(text: str, names: Names) -> Gist:
    """In whichever language knows most of its words."""
    tokens = tokens_in(cleaned(text))
    if len(tokens) > _MOST_WORDS:
        return Gist()
    vocabularies = [vocabulary_of(code) for code in languages.available()]
    attempts = [(words_in(tokens, vocabulary, names), vocabulary) for vocabulary in vocabularies]
    words, vocabulary = min(attempts, key=lambda attempt: sum(not word.is_known for word in attempt[0]))
    return gist_of(with_typos_mended(words, vocabulary, names), names)


def _queries(readings: list[_Reading]) -> list[Query]:
    return list({str(reading.query): reading.query for reading in readings}.values())[:_MOST_OFFERED]


def _readings(gist: Gist, context: Context, verb: str | None = None) -> list[_Reading]:
    """The likeliest first. With `verb`, only of that question, however little speaks for it."""
    readings = []
    for meaning in _meanings():
        slots = _slots_for(meaning, gist)
        present = gist.cues | {f"{{{slot}}}" for slot, values in slots.items() if values is not gist.strangers}
        weight = sum(weight for cues, weight in meaning.cues.items() if present.issuperset(cues.split()))
        is_wanted = meaning.command.split()[0] == verb if verb else weight >= _LEAST_WEIGHT
        if not is_wanted or (meaning.needs and slots.keys().isdisjoint(meaning.needs)):
            continue
        for query in _filled_in(meaning.command, slots, context):
            readings.append(_Reading(query, weight, _is_complete(meaning, gist, slots), meaning.is_an_offer))
    # A reading that leaves something out comes first only if far more speaks for it.
    return sorted(readings, key=lambda it: -it.weight + (0 if it.is_complete or it.is_an_offer else _LEAST_WEIGHT))


def _slots_for(meaning: Meaning, gist: Gist) -> dict[str, list[str]]:
    slots = dict(gist.slots)
    if "{period}" in meaning.command and (period := slots.pop("time", None) or (gist.period and [gist.period])):
        slots["period"] = period
    # The command's own error then says that there is no such thing.
    if len(meaning.needs) == 1 and meaning.needs[0] not in slots and len(gist.strangers) == 1:
        slots[meaning.needs[0]] = gist.strangers
    return slots


def _is_complete(meaning: Meaning, gist: Gist, slots: Mapping[str, list[str]]) -> bool:
    has_every_slot = slots.keys() <= {"cluster", *_SLOT.findall(meaning.command)}
    has_every_name = not gist.strangers or gist.strangers in slots.values()
    heeded = {cue for cues in meaning.cues for cue in cues.split()}
    return has_every_slot and has_every_name and gist.cues & _MUST_BE_HEEDED <= heeded


def _filled_in(command: str, slots: Mapping[str, list[str]], context: Context) -> Iterator[Query]:
    """Several nodes go into one command. Several of anything else make one command for each."""
    choices = {slot: [" ".join(values)] if slot == "node" else values for slot, values in slots.items()}
    for chosen in itertools.islice(itertools.product(*choices.values()), _MOST_OFFERED):
        values = dict(zip(choices, chosen, strict=True))
        parts = [*command.split(), "cluster={cluster}"]
        kept = [part.format_map(values) for part in parts if values.keys() >= set(_SLOT.findall(part))]
        try:
            query = parse(" ".join(kept))
            yield questions()[query.verb].canonical(query, context)
        except InputError:
            continue


def _follow_ups(gist: Gist, earlier: Query, alone: list[_Reading], names: Names, context: Context) -> list[_Reading]:
    """As "and with 4?", which keeps the question, or "when?", which keeps what it was about."""
    before = _gist(str(earlier.but(page=1)), names)
    merged = replace(gist, slots={**before.slots, **gist.slots})
    has_its_own_question = bool(_readings(replace(gist, slots={}, strangers=[]), context)) and "also" not in gist.cues
    if (gist.slots or gist.period) and not has_its_own_question:
        if "node" in gist.slots or "job" in gist.slots or "model" in gist.slots:
            merged.slots = {slot: it for slot, it in merged.slots.items() if slot in gist.slots or slot != "node"}
        changed = _readings(replace(merged, cues=gist.cues | before.cues), context, earlier.verb)
    elif not gist.slots and (not alone or "it" in gist.cues):
        changed = _readings(merged, context) if gist.cues - {"filler", "also", "it"} else []
    else:
        return []
    return [reading for reading in changed if reading.is_complete]


@cache
def _meanings() -> list[Meaning]:
    file = msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=_File)
    return [msgspec.structs.replace(it, command=it.command.replace("{request}", file.request)) for it in file.meaning]
