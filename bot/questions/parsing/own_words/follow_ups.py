"""A follow-up changes the last question, as "2 more" does, or asks something else of its subject, as "when?" does."""

import re
from dataclasses import dataclass, replace

from bot.errors import InputError
from bot.languages import tr
from bot.questions.context import Context
from bot.questions.parsing.grammar import cleaned, question_named_in
from bot.questions.parsing.own_words.changed_slots import ARITHMETIC, NEGATIONS, changed
from bot.questions.parsing.own_words.follow_up_words import said_in
from bot.questions.parsing.own_words.gist import SAY_LITTLE, Gist, Slots
from bot.questions.parsing.own_words.meanings import filled_in, meanings
from bot.questions.parsing.own_words.names import Names
from bot.questions.parsing.own_words.subjects import REQUEST, Subject, subject_of
from bot.questions.parsing.own_words.understanding import Certainty, Understanding, understand
from bot.questions.query import Query

ABOUT_A_FILE = "free -f"  # stands for a question that came with a job's file, which is not kept

_ALSO_A_COMMAND = re.compile(r"(?i)((when|why|snippet)( not| it| that| please)?|\d{1,2})[?!. ]*")
_ASK_NOTHING = {
    *SAY_LITTLE,
    *("also", "it", "this", "if", "same", "each", "total", "whole", "times", "by", "past", "will", "working", "help"),
    *("gpu", "node", "memory", "ram", "vram", "cluster", "block", "rack", "zone", "nvlink", "mig", "shared", "any"),
    *("said_node", "said_job", "said_user", "said_ns", "said_partition", "said_cluster", "skipped", "model"),
    *("again", "deadline", "next", "other_model", "between_names", "cuda"),
}
_OF_GETTING_GPUS = {"get", "can", "free", "start", "use", "list", "me", "own"}
_OF_A_WATCH = {"notify", "unwatch", "no_news"}  # a bare "stop" stops only what was just set
# What else may be asked of a subject: the cues that ask it, and those that may stand beside them. The first wins.
_QUESTIONS = {
    "unwatch": ({"stop", "unwatch", "no_news"}, {"notify", "tell", "when", "wait", "end"}),
    "watch": ({"notify"}, {"tell", "when", "end"}),
    "snippet": ({"snippet", "how_to", "interactive"}, {"tell", "submit", "hardware", "job", "sbatch", "pod"}),
    "why": ({"why"}, {"tell", "wait", "not", "unused"}),
    "when": ({"when", "how_long", "sooner"}, {"tell", "wait", "how_to"}),
}
_COMMANDS = {
    "request": {verb: f"{verb} {REQUEST}" for verb in ("free", "when", "snippet", "watch", "unwatch")},
    "job": {"why": "why {job}", "when": "when {job}", "watch": "watch job {job}", "unwatch": "unwatch {job}"},
    "node": {"why": "node {node}", "watch": "watch node {node}", "unwatch": "unwatch {node}"},
}


def may_be_a_follow_up(command: str) -> bool:
    """The grammar takes "when?" and "4", but after another question they mean more than it sees."""
    return bool(_ALSO_A_COMMAND.fullmatch(cleaned(command)))


def follow_up(text: str, earlier: Query, context: Context) -> Understanding | None:
    """None if the text stands by itself."""
    names = Names(context.clusters, context.asked_clusters)
    moves, gist = said_in(text, names)
    says_no_more = not (gist.slots or gist.unknown_names or gist.unknown_words) and gist.cues <= _ASK_NOTHING
    if moves == {"thanks"} and says_no_more:
        raise InputError(tr("You're welcome."))
    is_a_command = question_named_in(text) and gist.ordinary_words <= 1 and (gist.unknown_names or gist.slots)
    subject = subject_of(earlier, context, names)
    if is_a_command or subject is None:
        return None
    reader = _FollowUp(text, moves - {"thanks"}, gist, earlier.but(page=1, in_detail=False), subject, context)
    understanding = reader.read() or reader.with_its_subject_named()
    understanding = understanding or _with_a_name_corrected(reader, names)
    if understanding and str(earlier) == ABOUT_A_FILE:
        raise InputError(tr("I don't keep files. Send it again, with your question beside it."), ["help free"])
    return understanding


@dataclass(frozen=True)
class _FollowUp:
    text: str
    moves: set[str]
    gist: Gist
    earlier: Query
    subject: Subject
    context: Context

    @property
    def _is_a_bare_number(self) -> bool:
        return self.gist.as_said.keys() == {"gpus"} and "gpu" not in self.gist.cues

    @property
    def _asks_again(self) -> bool:
        """As "and now?", or "is it still free?"."""
        return "again" in self.moves or (self.gist.cues >= {"it", "free"} and not self.gist.as_said)

    def read(self) -> Understanding | None:
        cues = self.gist.cues - _ASK_NOTHING
        if "any_model" in self.moves:
            cues -= NEGATIONS  # "not H100s, anything else"
        if "undo" in self.moves:
            cues.add("stop")
        for verb, (asking, beside) in _QUESTIONS.items():
            if cues & asking and cues <= asking | beside | _OF_GETTING_GPUS:
                return self._another_question(verb)
        leans_on_it = self.subject.kind == "request" and (self.moves or self._is_a_bare_number or self._asks_again)
        if cues <= (_OF_GETTING_GPUS if leans_on_it else set()):
            return self._same_question()
        if self.moves & ARITHMETIC and self.subject.kind == "request" and "gpus" in self.gist.as_said:
            # Read by itself, "2 more" would ask for 2.
            return Understanding(self._filled_in(self._same_command()))
        return None

    def with_its_subject_named(self) -> Understanding | None:
        """As "who is using it?" or "mute it for 2 hours", which are read as any other words would be."""
        gist, (kind, slots) = self.gist, self.subject
        if (
            gist.slots.keys() - {"time"}
            or gist.unknown_names
            or not gist.cues - _ASK_NOTHING - {"not", "stop", "later"}
        ):
            return None
        points_back = "it" in gist.cues or len(gist.outline) == 1
        if kind == "request":
            alone = understand(self.text, self.context)
            verb = next((query.verb for query in alone.readings[:1] if query.job), None)
            if verb and (points_back or verb != "free"):  # by itself, it would be about one GPU
                return alone._replace(readings=self._filled_in(f"{verb} {REQUEST}"))
        name = next((slots[slot] for slot in ("job", "node", "model", "user", "ns") if slot in slots), None)
        if name is None or not points_back or gist.unknown_words:
            return None
        named = understand(" ".join([self.text.rstrip("?!. ？。"), *name]), self.context)
        is_about_it = named.readings and (kind != "request" or not named.readings[0].job)
        return named if is_about_it and named.certainty is not Certainty.PARTIAL else None

    def _another_question(self, verb: str) -> Understanding | None:
        said, earlier = self.gist.as_said.keys(), self.earlier
        has_its_own_subject = said - {"time", "cluster"} and not (self.moves or self._is_a_bare_number)
        if has_its_own_subject or self.gist.unknown_names or self.gist.unknown_words:
            return None
        command = _COMMANDS.get(self.subject.kind, {}).get(verb)
        if verb == "unwatch" and earlier.verb == "mute":
            command = "unmute {node}"
        elif verb == "unwatch" and earlier.verb != "watch" and self.gist.cues.isdisjoint(_OF_A_WATCH):
            return None
        elif verb == "why" and self.subject.kind == "request":
            command = _COMMANDS["request"]["when" if earlier.verb == "when" else "free"]
        elif verb == "why" and not command and not said:
            return _sure(earlier.but(in_detail=True))
        queries = self._filled_in(command)
        if len(queries) != 1:
            return Understanding(queries, Certainty.CLOSE) if queries else None
        (query,) = queries
        if verb == "snippet" and (alone := understand(self.text, self.context).readings):
            query = query.but(cluster=alone[0].cluster or query.cluster)  # "the sbatch line" says where
        is_answered_above = query.verb == earlier.verb and not said and not self.moves - {"instead"}
        wants_the_grounds = verb in ("why", "when") and (is_answered_above or query.verb == "free")
        return _sure(query.but(in_detail=wants_the_grounds))

    def _same_question(self) -> Understanding | None:
        gist, earlier = self.gist, self.earlier
        is_unclear = bool(gist.unknown_words or gist.unknown_names)
        changes_something = gist.as_said or gist.period or self.moves & {*ARITHMETIC, "any_model"}
        if not changes_something:
            if is_unclear or not (self._asks_again or "details" in self.moves):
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
        return max(asked, key=lambda it: (len(it.fixed_words), len(it.command))).command if asked else None

    def _filled_in(self, command: str | None, slots: Slots | None = None) -> list[Query]:
        """Nothing, unless the command has a place for all that was said."""
        if command is None:
            return []
        slots = dict(changed(self.subject.slots, self.moves, self.gist) if slots is None else slots)
        if command.startswith("snippet") and ("interactive" in self.gist.cues or self.earlier.has_word("interactive")):
            command += " interactive"
        if "{period}" in command:
            period = [self.gist.period] if self.gist.period else slots.get("time", slots.get("period"))
            slots.pop("time", None)
            slots |= {"period": period} if period else {}
        if any(f"{{{slot}}}" not in command for slot in slots.keys() - {"cluster"}):
            return []
        return list(filled_in(command, slots, self.context))


def _with_a_name_corrected(misspelt: _FollowUp, names: Names) -> Understanding | None:
    """For "h10p instead": the same follow-up with each of the near names, to choose from."""
    if len(misspelt.gist.unknown_names) != 1 or question_named_in(misspelt.text):
        return None
    (typed,) = misspelt.gist.unknown_names
    readings = []
    for name in names.near(typed):
        text = misspelt.text.lower().replace(typed, name)
        corrected = replace(misspelt, text=text, gist=said_in(text, names).gist).read()
        readings += corrected.readings if corrected else []
    return Understanding(readings) if readings else None


def _sure(query: Query) -> Understanding:
    return Understanding([query], Certainty.SURE)
