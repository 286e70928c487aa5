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
from bot.model.hardware import is_model
from bot.questions.context import Context
from bot.questions.parsing.grammar import parse
from bot.questions.parsing.own_words.gist import LIKE_A_NAME, Gist
from bot.questions.parsing.own_words.said_periods import typed_period
from bot.questions.query import Query
from bot.questions.registry import questions

_MOST_ALTERNATIVES = 3
# Cues that no meaning passes over, unless it overlooks them.
_CHANGE_A_QUESTION = {"later", "back_then", "unsayable", "top_few"}
_JOINTS = {"node": " ", "exclude": ","}
_OCCASIONS = {"unused": "idle", "failed": "failed", "stalled": "stalled"}  # the kind of message that a cue names
_SLOT = re.compile(r"\{(\w+)\}")


class Meaning(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    command: str
    needs: str | None = None  # a slot
    asked_by: tuple[str, ...] = ()  # cues, one of which it needs
    overlooks: tuple[str, ...] = ()  # cues and slots that change nothing here
    refuses: tuple[str, ...] = ()  # cues that make it the opposite, so that it isn't even offered
    will_do_for: tuple[str, ...] = ()  # other meanings, so that there is no need to ask which is meant
    may_be_ones_own: bool = False  # "my" fills its user
    is_of_a_wait: bool = False  # or an ending, so "why is it slow?" doesn't mean it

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
        for key in ("asked_by", "overlooks", "refuses"):
            meaning[key] = meaning.get(key, "").format_map(file).split()
    return msgspec.convert(file["meanings"], dict[str, Meaning])


def is_possible(meaning: Meaning, gist: Gist) -> bool:
    if meaning.asked_by and gist.cues.isdisjoint(meaning.asked_by):
        return False
    if meaning.is_of_a_wait and gist.is_of_a_running_job:
        return "why" in gist.cues and not gist.cues.isdisjoint(("wait", "past", "failed"))
    if meaning.needs == "period":
        return bool(gist.period) or ("time" in gist.slots and "past" in gist.cues)
    if meaning.needs == "node" and "exclude" in gist.slots:  # "I can't reach wrk-3"
        return True
    return meaning.needs is None or meaning.needs in gist.slots or len(gist.unknown_names) == 1


def reading_of(meaning: Meaning, gist: Gist, context: Context) -> Reading:
    if not gist.cues.isdisjoint(meaning.refuses):
        return Reading([], is_complete=False)
    slots = _slots_for(meaning, gist, context)
    places = {"cluster", *_SLOT.findall(meaning.command)}
    left_out = (slots.keys() - places - gist.in_passing) | (gist.cues & _CHANGE_A_QUESTION)
    if meaning.needs == "period" and meaning.may_be_ones_own and "user" not in slots:
        left_out.add("whose")
    if gist.unknown_names and gist.unknown_names not in slots.values():
        could_narrow_it = bool(places & {"user", "ns"}) and slots.keys().isdisjoint(("user", "ns", "node"))
        if could_narrow_it or any(map(LIKE_A_NAME.search, gist.unknown_names)):
            left_out.add("a name")
    return Reading(list(filled_in(meaning.command, slots, context)), left_out <= set(meaning.overlooks))


def _slots_for(meaning: Meaning, gist: Gist, context: Context) -> dict[str, list[str]]:
    slots = dict(gist.slots)
    if "{period}" in meaning.command and (period := slots.pop("time", None) or (gist.period and [gist.period])):
        slots["period"] = period
    is_their_own = meaning.may_be_ones_own and gist.asking_cues & {"me", "mine"} and "ns" not in gist.cues
    if is_their_own and slots.keys().isdisjoint(("user", "ns")) and (own_names := _own_names(context)):
        slots["user"] = own_names[:1]
    if meaning.is_for_a_request:
        slots.setdefault("gpus", ["1"])
    if "{for}" in meaning.command and "time" in slots and ("next" in gist.cues or not meaning.is_for_a_request):
        slots["for"] = slots.pop("time")
    if "{for}" in meaning.command and "this_period" in gist.asking_cues and gist.period:  # "watch for it this week"
        slots.setdefault("for", [gist.period])
    if meaning.fixed_words == ["snippet"] and (clusters := _clusters_for_its_file(gist, context)):
        slots.setdefault("cluster", clusters)
    if "{interactive}" in meaning.command and "interactive" in gist.cues:
        slots["interactive"] = ["interactive"]
    if "{occasion}" in meaning.command and (cues := sorted(gist.asking_cues & _OCCASIONS.keys())):
        slots["occasion"] = [_OCCASIONS[cue] for cue in cues]
    if meaning.needs == "node" and "exclude" in slots:
        slots.setdefault("node", slots["exclude"])
    if meaning.fixed_words == ["mute"] and "node" in slots:  # it takes one word, and the rest is its reason
        slots["node"] = [",".join(slots["node"])]
    if meaning.needs and meaning.needs not in slots:
        slots[meaning.needs] = gist.unknown_names  # the command's own error then says that there is no such thing
    return slots


def _own_names(context: Context) -> list[str]:
    users = context.asker.users
    if not context.asker.member:  # a login name may mean nothing on the clusters
        users = tuple(user for user in users if any(user in cluster.names.users for cluster in context.clusters))
    return [*filter(None, [context.preferences.user]), *users]


def _clusters_for_its_file(gist: Gist, context: Context) -> list[str]:
    """For "an sbatch line" or "a pod": the clusters that take one, if another might answer in their place."""
    taking = [cluster for cluster in context.clusters if cluster.snapshot.profile.file_format in gist.cues]
    others = [cluster for cluster in context.clusters if cluster not in taking]
    if "kind" in gist.slots:  # a slice or a share
        others = [cluster for cluster in others if any(row.kind != "whole" for row in cluster.fleet.tally)]
    their_models = [model for cluster in others for model in cluster.names.models]
    wanted = gist.slots.get("model")
    has_a_rival = any(is_model(it, model) for it in their_models for model in wanted) if wanted else bool(others)
    return [cluster.name for cluster in taking] if has_a_rival else []


def filled_in(command: str, slots: Mapping[str, list[str]], context: Context) -> Iterator[Query]:
    """Several nodes go into one command. Several of anything else make one command for each."""
    parts = [*command.split(), "cluster={cluster}"]
    used = {slot: values for slot, values in slots.items() if f"{{{slot}}}" in " ".join(parts)}
    choices = {slot: [_JOINTS[slot].join(values)] if slot in _JOINTS else values for slot, values in used.items()}
    if "period" in choices:
        choices["period"] = [typed for said in choices["period"] if (typed := typed_period(said, parts[0], context))]
    for chosen in itertools.islice(itertools.product(*choices.values()), _MOST_ALTERNATIVES):
        values = dict(zip(choices, chosen, strict=True))
        kept = [part.format_map(values) for part in parts if values.keys() >= set(_SLOT.findall(part))]
        try:
            query = parse(" ".join(kept))
            yield questions()[query.verb].canonical(query, context)
        except InputError:
            continue
