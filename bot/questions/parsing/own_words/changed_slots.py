"""A subject's slots, once a follow-up has replaced some or done a sum with them."""

from bot.errors import InputError
from bot.languages import tr
from bot.model.units import parse_duration, typed_duration
from bot.questions.parsing.own_words.gist import Gist, Slots

ARITHMETIC = {"more", "fewer", "double", "half"}
NEGATIONS = {"not", "except", "unsayable"}
_COUNTED = ("gpus", "nodes", "tasks", "cpu", "time")
_SLOT_OF_A_UNIT = {"node": "nodes", "memory": "mem", "ram": "mem", "vram": "vram"}


def changed(before: Slots, moves: set[str], gist: Gist) -> Slots:
    slots, said = dict(before), dict(gist.as_said)
    if said.keys() & {"node", "job"}:
        slots.pop("cluster", None)  # it may be on another
    if said.get("cluster", slots.get("cluster")) != slots.get("cluster"):
        slots.pop("partition", None)
    if "exclude" in said:
        said["exclude"] = [*slots.get("exclude", ()), *said["exclude"]]
    if "any_model" in moves:
        named = slots.pop("model", None)
        if said.get("model") == named or gist.cues & NEGATIONS:
            said.pop("model", None)
    if moves & ARITHMETIC:
        return slots | said | _worked_out(slots, said, moves, gist.cues)
    if said.keys() >= {"gpus", "nodes"} or "whole" in gist.cues:
        said |= gist.slots  # which count GPUs for each node
    elif "total" in gist.cues and said.keys() & {"gpus", "nodes"} and "gpus" in slots:
        said |= _shared_out(slots, said)
    return slots | said


def _worked_out(slots: Slots, said: Slots, moves: set[str], cues: set[str]) -> Slots:
    """As "2 more", "one node fewer" or "double that"."""
    amounts = [slot for slot in (*_COUNTED, "mem", "vram") if slot in said]
    unit = next((slot for cue, slot in _SLOT_OF_A_UNIT.items() if cue in cues), "gpus")
    slot, *other_slots = amounts or [unit]
    move, *other_moves = moves & ARITHMETIC
    old = _amount_in({"nodes": ["1"]} | slots, slot)
    says_one = "another" in moves or "same" in cues or ("a" in cues and "filler" not in cues)  # not "a lot"
    step = _amount_in(said, slot) if amounts else 1
    says_how_many = bool(amounts or says_one) if move in ("more", "fewer") else not amounts
    if says_how_many and old and step and not (other_slots or other_moves):
        new = {"more": old + step, "fewer": old - step, "double": old * 2, "half": old / 2}[move]
        if new > 0 and new % 1 == 0:
            return {slot: [typed_duration(new) if slot == "time" else f"{new:.0f}"]}
    raise InputError(tr("I can't work that out. Say how much you need in all."), ["help free"])


def _amount_in(slots: Slots, slot: str) -> float | None:
    if slot not in _COUNTED or len(slots.get(slot, ())) != 1:
        return None
    (text,) = slots[slot]
    if slot == "time":
        return parse_duration(text)
    return int(text) if text.isdecimal() else None


def _shared_out(slots: Slots, said: Slots) -> Slots:
    """With "8 in total", the nodes share them. "Across 2 nodes" may keep the total, or the GPUs of each node."""
    nodes_before = _amount_in(slots, "nodes") or 1
    gpus, nodes = _amount_in(slots | said, "gpus"), _amount_in(said, "nodes") or nodes_before
    if gpus is None:
        return {}
    if "gpus" in said:
        return {"nodes": ["1"]} if gpus % nodes else {"gpus": [f"{gpus / nodes:g}"]}
    total = gpus * nodes_before
    return {} if total % nodes or nodes == nodes_before else {"gpus": [f"{total / nodes:g}", f"{gpus:g}"]}
