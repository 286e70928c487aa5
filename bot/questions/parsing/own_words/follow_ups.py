"""A follow-up changes the last question, as "2 more" does, or asks something else of its subject, as "when?" does."""

import re
from dataclasses import dataclass

from bot.errors import InputError
from bot.languages import tr
from bot.model.units import parse_duration, typed_duration
from bot.questions.context import Context
from bot.questions.parsing.grammar import cleaned, question_named_in
from bot.questions.parsing.own_words.follow_up_words import said_in
from bot.questions.parsing.own_words.gist import SAY_LITTLE, Gist
from bot.questions.parsing.own_words.meanings import filled_in, meanings
from bot.questions.parsing.own_words.names import Names
from bot.questions.parsing.own_words.subjects import REQUEST, Slots, Subject, subject_of
from bot.questions.parsing.own_words.understanding import Certainty, Understanding, understand
from bot.questions.query import Query

ABOUT_A_FILE = "free -f"  # stands for a question that came with a job's file, which is not kept

_ALSO_A_COMMAND = re.compile(r"(?i)((when|why|snippet)( not| it| that| please)?|\d{1,2})[?!. ]*")
_ARITHMETIC = {"more", "fewer", "double", "half"}
_COUNTED = ("gpus", "nodes", "cpu", "time")
_SLOT_OF_A_UNIT = {"node": "nodes", "memory": "mem", "ram": "mem", "vram": "vram"}
# Cues that ask nothing of their own.
_IDLE = {
    *SAY_LITTLE,
    *("also", "it", "this", "if", "same", "each", "total", "whole", "times", "by", "past", "will", "working", "help"),
    *("gpu", "node", "memory", "ram", "vram", "cluster", "block", "rack", "zone", "nvlink", "mig", "shared", "any"),
    *("said_node", "said_job", "said_user", "said_ns", "said_partition", "said_cluster", "skipped", "model"),
}
_OF_GETTING_GPUS = {"get", "can", "free", "start", "use", "list", "me", "own"}
_NEGATIONS = {"not", "cannot_get", "except", "unsayable"}
# What else may be asked of a subject: the cues that ask it, and those that may stand beside them. The first wins.
_QUESTIONS = {
    "unwatch": ({"stop", "unwatch"}, {"notify", "tell", "when", "wait"}),
    "watch": ({"notify"}, {"tell", "when", "end"}),
    "snippet": ({"snippet", "how_to"}, {"tell", "submit", "hardware", "job"}),
    "why": ({"why"}, {"tell", "wait", "not", "cannot_get", "unused"}),
    "when": ({"when", "how_long", "sooner"}, {"tell", "wait", "how_to"}),
}
_COMMANDS = {
    "request": {verb: f"{verb} {REQUEST}" for verb in ("free", "when", "snippet", "watch", "unwatch")},
    "job": {"why": "why {job}", "when": "when {job}", "watch": "watch job {job}", "unwatch": "unwatch job {job}"},
    "node": {"why": "node {node}", "watch": "watch node {node}", "unwatch": "unwatch node {node}"},
}


def may_be_a_follow_up(command: str) -> bool:
    """The grammar takes "when?" and "4", but after another question they mean more than it sees."""
    return bool(_ALSO_A_COMMAND.fullmatch(cleaned(command)))


def follow_up(text: str, earlier: Query, context: Context) -> Understanding | None:
    """None if the text stands by itself."""
    names = Names(context.clusters, context.asked_clusters)
    moves, gist = said_in(text, names)
    says_no_more = not (gist.slots or gist.unknown_names or gist.unknown_words) and gist.cues <= _IDLE
    if moves == {"thanks"} and says_no_more:
        raise InputError(tr("You're welcome."))
    is_a_command = question_named_in(text) and gist.ordinary_words <= 1 and (gist.unknown_names or gist.slots)
    subject = subject_of(earlier, context, names)
    if is_a_command or subject is None:
        return None
    reader = _FollowUp(moves - {"thanks"}, gist, earlier.but(page=1, in_detail=False), subject, context)
    understanding = reader.read() or _with_its_subject_named(text, gist, subject, context)
    if understanding and str(earlier) == ABOUT_A_FILE:
        raise InputError(tr("I don't keep files. Send it again, with your question beside it."), ["help free"])
    return understanding


@dataclass(frozen=True)
class _FollowUp:
    moves: set[str]
    gist: Gist
    earlier: Query
    subject: Subject
    context: Context

    def read(self) -> Understanding | None:
        cues = self.gist.cues - _IDLE
        if "any_model" in self.moves:
            cues -= _NEGATIONS  # "not H100s, anything else"
        if "undo" in self.moves:
            cues.add("stop")
        for verb, (asking, beside) in _QUESTIONS.items():
            if cues & asking and cues <= asking | beside | _OF_GETTING_GPUS:
                return self._another_question(verb)
        leans_on_it = self.moves and self.subject.kind == "request"
        if cues <= (_OF_GETTING_GPUS if leans_on_it else set()):
            return self._same_question()
        if self.moves & _ARITHMETIC and self.subject.kind == "request" and "gpus" in self.gist.as_said:
            # Read by itself, "2 more" would ask for 2.
            return Understanding(self._filled_in(self._same_command()))
        return None

    def _another_question(self, verb: str) -> Understanding | None:
        said, earlier = self.gist.as_said.keys(), self.earlier
        is_a_bare_number = said == {"gpus"} and "gpu" not in self.gist.cues
        has_its_own_subject = said - {"time", "cluster"} and not (self.moves or is_a_bare_number)
        if has_its_own_subject or self.gist.unknown_names or self.gist.unknown_words:
            return None
        command = _COMMANDS.get(self.subject.kind, {}).get(verb)
        if verb == "unwatch" and earlier.verb == "mute":
            command = "unmute {node}"
        elif verb == "unwatch" and earlier.verb != "watch" and self.gist.cues.isdisjoint({"notify", "unwatch"}):
            return None
        elif verb == "why" and self.subject.kind == "request":
            command = _COMMANDS["request"]["when" if earlier.verb == "when" else "free"]
        elif verb == "why" and not command and not said:
            return _sure(earlier.but(in_detail=True))
        queries = self._filled_in(command)
        if len(queries) != 1:
            return Understanding(queries, Certainty.CLOSE) if queries else None
        (query,) = queries
        is_answered_above = query.verb == earlier.verb and not said and not self.moves - {"instead"}
        wants_the_grounds = verb in ("why", "when") and (is_answered_above or query.verb == "free")
        return _sure(query.but(in_detail=wants_the_grounds))

    def _same_question(self) -> Understanding | None:
        gist, earlier = self.gist, self.earlier
        is_unclear = bool(gist.unknown_words or gist.unknown_names)
        changes_something = gist.as_said or gist.period or self.moves & {*_ARITHMETIC, "any_model"}
        if not changes_something:
            if is_unclear or self.moves.isdisjoint({"details", "again"}):
                return None
            return _sure(earlier.but(in_detail="details" in self.moves))
        queries = self._filled_in(self._same_command())
        if not queries:
            return None
        unchanged = self._filled_in(self._same_command(), self.subject.slots)
        if is_unclear:
            is_a_sentence = gist.unknown_words > 1 and not self.moves
            return None if is_a_sentence else Understanding([query for query in queries if query not in unchanged])
        if len(queries) > 1:
            return Understanding(queries, Certainty.CLOSE)
        if queries == unchanged and not gist.as_said:  # "anything else", where no model was named
            return _sure(earlier.but(in_detail=True)) if "any_model" in self.moves else None
        return _sure(queries[0])

    def _same_command(self) -> str | None:
        if self.subject.kind == "request":
            return _COMMANDS["request"].get(self.earlier.verb)
        if self.earlier.verb == "watch":
            return _COMMANDS[self.subject.kind]["watch"] if self.subject.kind != "other" else None
        asked = [it for it in meanings().values() if not it.is_for_a_request and it.could_be(str(self.earlier))]
        return max(asked, key=lambda it: len(it.fixed_words)).command if asked else None

    def _filled_in(self, command: str | None, slots: Slots | None = None) -> list[Query]:
        """Nothing, unless the command has a place for all that was said."""
        if command is None:
            return []
        slots = dict(self._changed_slots() if slots is None else slots)
        if "{period}" in command:
            period = [self.gist.period] if self.gist.period else slots.get("time")
            slots.pop("time", None)
            slots |= {"period": period} if period else {}
        if any(f"{{{slot}}}" not in command for slot in slots.keys() - {"cluster"}):
            return []
        return list(filled_in(command, slots, self.context))

    def _changed_slots(self) -> Slots:
        slots, said = dict(self.subject.slots), dict(self.gist.as_said)
        if said.keys() & {"node", "job"}:
            slots.pop("cluster", None)  # it may be on another
        if said.get("cluster", slots.get("cluster")) != slots.get("cluster"):
            slots.pop("partition", None)
        if "any_model" in self.moves:
            named = slots.pop("model", None)
            if said.get("model") == named or self.gist.cues & _NEGATIONS:
                said.pop("model", None)
        if self.moves & _ARITHMETIC and self.subject.kind == "request":
            return slots | said | self._worked_out(slots, said)
        if said.keys() >= {"gpus", "nodes"} or "whole" in self.gist.cues:
            said |= self.gist.slots  # which count GPUs for each node
        elif "total" in self.gist.cues and said.keys() & {"gpus", "nodes"} and "gpus" in slots:
            said |= _shared_out(slots, said)
        return slots | said

    def _worked_out(self, slots: Slots, said: Slots) -> Slots:
        """As "2 more", "one node fewer" or "double that"."""
        amounts = [slot for slot in (*_COUNTED, "mem", "vram") if slot in said]
        unit = next((slot for cue, slot in _SLOT_OF_A_UNIT.items() if cue in self.gist.cues), "gpus")
        slot, *other_slots = amounts or [unit]
        move, *other_moves = self.moves & _ARITHMETIC
        old = _amount_in({"nodes": ["1"]} | slots, slot)
        step = _amount_in(said, slot) if amounts else 1
        is_one_sum = not (other_slots or other_moves) and (move in ("more", "fewer") or not amounts)
        if is_one_sum and old and step:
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


def _with_its_subject_named(text: str, gist: Gist, subject: Subject, context: Context) -> Understanding | None:
    """As "who is using it?", or "mute it for 2 hours"."""
    points_back = "it" in gist.cues or len(gist.outline) == 1
    asks_something = gist.cues - _IDLE - {"not", "stop"}
    if not (points_back and asks_something) or gist.slots.keys() - {"time"} or gist.unknown_names or gist.unknown_words:
        return None
    name = next((subject.slots[slot] for slot in ("job", "node", "model", "user", "ns") if slot in subject.slots), None)
    if name is None:
        return None
    understanding = understand(" ".join([text.rstrip("?!. ？。"), *name]), context)
    loses_the_request = subject.kind == "request" and any(query.job for query in understanding.readings[:1])
    if loses_the_request:
        command = f"{understanding.readings[0].verb} {REQUEST}"
        queries = list(filled_in(command, subject.slots | gist.slots, context))
        understanding = understanding._replace(readings=queries)
    return understanding if understanding.readings and understanding.certainty is not Certainty.PARTIAL else None


def _sure(query: Query) -> Understanding:
    return Understanding([query], Certainty.SURE)
