"""From a text to the commands that it may mean, and how sure that is."""

from enum import Enum, auto
from typing import NamedTuple

from bot.questions.context import Context
from bot.questions.parsing.own_words.gist import SAY_LITTLE, Gist
from bot.questions.parsing.own_words.meanings import filled_in, is_possible, meanings, reading_of
from bot.questions.parsing.own_words.message_reader import gist_in
from bot.questions.parsing.own_words.names import Names
from bot.questions.parsing.own_words.weights import AN_ACTION, NO_QUESTION, chances
from bot.questions.query import Query

_SURE = 0.8  # the chance of the likeliest reading, or of the two likeliest together
_WORTH_OFFERING = 0.1
_MOST_OFFERED = 3
_SURELY_FOR_THE_BOT = 3  # words, all of them known
# In place of what the bot doesn't do, by the slot that says what it was about.
_INSTEAD_OF_AN_ACTION = {
    "job": ["job {job}", "watch job {job}"],
    "node": ["impact {node}", "busy {node}", "watch node {node}"],
    "gpus": ["free {gpus} {model} nodes={nodes}", "watch {gpus} {model} nodes={nodes}"],
    "model": ["free {model}", "watch {model}"],
}


class Certainty(Enum):
    SURE = auto()  # the first reading is meant
    CLOSE = auto()  # one of the readings is meant
    PARTIAL = auto()  # the readings, if there are any, leave out something that was typed
    AN_ACTION = auto()  # the readings are what the bot can do instead


class Understanding(NamedTuple):
    readings: list[Query]  # the likeliest first
    certainty: Certainty = Certainty.PARTIAL
    has_ordinary_words: bool = True  # after its first word


def understand(text: str, context: Context) -> Understanding:
    gist = gist_in(text, Names(context.clusters, context.asked_clusters))
    return _weighed(gist, possible_meanings(gist), context)._replace(has_ordinary_words=gist.ordinary_words > 1)


def possible_meanings(gist: Gist) -> list[str]:
    possible = [AN_ACTION, *(name for name, meaning in meanings().items() if is_possible(meaning, gist))]
    knows_every_word = not gist.unknown_words and not gist.unknown_names and gist.cues.isdisjoint(("not", "chat"))
    is_a_bare_number = not gist.cues and gist.slots.keys() == {"gpus"}  # as "+1"
    is_for_the_bot = knows_every_word and len(gist.outline) <= _SURELY_FOR_THE_BOT and not is_a_bare_number
    return possible if is_for_the_bot else [NO_QUESTION, *possible]


def _weighed(gist: Gist, candidates: list[str], context: Context) -> Understanding:
    chance_of = chances(gist, candidates) if gist.cues - SAY_LITTLE or gist.slots else {NO_QUESTION: 1.0}
    likeliest, *_ = chance_of
    if likeliest == AN_ACTION:
        return Understanding(_instead_of_an_action(gist, context), Certainty.AN_ACTION)

    if likeliest == NO_QUESTION and not gist.slots:
        return Understanding([])

    worth_offering = [name for name, chance in chance_of.items() if chance >= _WORTH_OFFERING and name in meanings()]
    readings = {name: reading_of(meanings()[name], gist, context) for name in worth_offering}
    offered = [query for reading in readings.values() for query in reading.queries][:_MOST_OFFERED]
    complete = [name for name, reading in readings.items() if reading.is_complete and reading.queries]
    if likeliest not in complete:
        return Understanding(offered)
    served = [likeliest, *(name for name in complete if name in meanings()[likeliest].will_do_for)]
    if sum(chance_of[name] for name in served) >= _SURE and len(readings[likeliest].queries) == 1:
        return Understanding(offered, Certainty.SURE)
    if sum(chance_of[name] for name in {*served, *complete[:2]}) >= _SURE:
        return Understanding(offered, Certainty.CLOSE)
    return Understanding(offered)


def _instead_of_an_action(gist: Gist, context: Context) -> list[Query]:
    about = next((slot for slot in _INSTEAD_OF_AN_ACTION if slot in gist.slots), None)
    commands = _INSTEAD_OF_AN_ACTION[about] if about else ["me", "busy"]
    return [query for command in commands for query in filled_in(command, gist.slots, context)][:_MOST_OFFERED]
