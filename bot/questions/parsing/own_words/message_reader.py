"""The gist of a whole message: what it asks, with what its asides add."""

import itertools
import re
from collections.abc import Sequence

from bot import languages
from bot.questions.parsing.grammar import cleaned
from bot.questions.parsing.own_words.asides import asked_and_asides
from bot.questions.parsing.own_words.clause_reader import ClauseReader
from bot.questions.parsing.own_words.gist import LIKE_A_NAME, Gist, Term
from bot.questions.parsing.own_words.names import Names
from bot.questions.parsing.own_words.vocabulary import tokens_in, vocabulary_of
from bot.questions.parsing.own_words.words import NOTHING, PAUSE_WORD, Word, with_typos_mended, words_in

_MOST_WORDS = 80
_WORDS_FOR_A_CHANCE_MATCH = 10
_FEWEST_BESIDE_AN_ERROR = 5  # words
_A_QUOTED_ERROR = re.compile(r'["“][^"“”\s]+(\s+[^"“”\s]+){2,}["”]')  # three words or more
_HOW_NODES_ARE_SAID = {"node", "each", "nodes_flag", "times"}
_ONLY_WHERE_ASKED = {"later", "several", "top_few", "back_then"}  # cues that an aside doesn't put on the question
_PART_OF_A_REQUEST = {"get", "iam", "job", "use", "said_ns"}
_NO_LENGTH_OF_A_JOB = {"past", "since", "wait", "later", "deadline", "failed"}  # as in "I have waited 3 hours"


def gist_in(text: str, names: Names) -> Gist:
    tokens = tokens_in(cleaned(_without_quoted_errors(text, names)))
    if len(tokens) > _MOST_WORDS:
        return Gist(slots={})
    gist = _gist_of(_words_in_the_likeliest_language(tokens, names), names)
    gist.is_of_a_running_job = any(map(names.is_running, gist.slots.get("job", ())))
    gist.has_a_question_mark = not set(text).isdisjoint("?¿？吗嗎")
    return gist


def _words_in_the_likeliest_language(tokens: Sequence[str], names: Names) -> list[Word]:
    """The one that knows most of them. Others know the English words too, and a few more by chance: "loss" is "los"."""
    words = {code: words_in(tokens, vocabulary_of(code), names) for code in languages.available()}
    unknown = {code: sum(not word.is_known for word in its_words) for code, its_words in words.items()}
    unknown[languages.ENGLISH] -= len(tokens) // _WORDS_FOR_A_CHANCE_MATCH
    code = min(unknown, key=unknown.__getitem__)
    return with_typos_mended(words[code], vocabulary_of(code), names)


def _without_quoted_errors(text: str, names: Names) -> str:
    """Only the jobs and nodes in them count. But a quotation with little else beside it is the question."""
    if len(tokens_in(_A_QUOTED_ERROR.sub(" ", text))) < _FEWEST_BESIDE_AN_ERROR:
        return text

    def jobs_and_nodes(error: re.Match[str]) -> str:
        return " ".join(token for token in tokens_in(error[0]) if names.exactly(token).keys() & {"job", "node"})

    return _A_QUOTED_ERROR.sub(jobs_and_nodes, text)


def _gist_of(words: Sequence[Word], names: Names) -> Gist:
    kept = [word for word, after in itertools.pairwise([*words, NOTHING]) if not _is_skipped(word, after)]
    asked, asides = asked_and_asides(kept)
    gist = ClauseReader(asked).read()
    gist.asking_cues = set(gist.cues)
    gist.asking_words = len(gist.outline)
    for aside in asides:
        _add_an_aside(gist, ClauseReader(aside).read())
    excepts_something_else = "except" in gist.cues and not gist.slots["exclude"]
    if excepts_something_else or ("other_model" in gist.cues and not gist.slots["model"] and "else" not in gist.cues):
        gist.cues.add("unsayable")
    if _may_count_all_tasks_together(gist):
        gist.cues.add("unsayable")
    gist.as_said = {slot: list(values) for slot, values in gist.slots.items() if values}
    _count_gpus_for_each_node(gist, names)
    if "several" in gist.cues and gist.slots["gpus"] and not gist.slots["nodes"]:
        gist.cues.add("unsayable")  # it doesn't say how many
    gist.slots = {slot: values for slot, values in gist.slots.items() if values}
    return gist


def _add_an_aside(gist: Gist, aside: Gist) -> None:
    """An aside helps to choose the question, and fills what the rest left open."""
    if aside.cues & _NO_LENGTH_OF_A_JOB and (length := aside.slots.pop("time", None)) and "past" in aside.cues:
        aside.period = length[0]
    has_other_things = aside.unknown_words or not aside.cues.isdisjoint(("job", "user", "failed"))
    if has_other_things and aside.cues.isdisjoint(("gpu", "get")) and "model" not in aside.slots:
        aside.slots.pop("gpus", None)  # as in "three of my runs died"
    if "each" not in gist.cues | aside.cues and aside.cues.isdisjoint(("get", "submit", "sweep")):
        aside.slots.pop("tasks", None)  # as in "2 jobs died"
    says_who_asks = "iam" in aside.cues and "they" not in aside.cues
    is_about_that_user = says_who_asks or "they" in gist.asking_cues or "said_user" in aside.cues
    if gist.slots.keys() & {"gpus", "model"} and not is_about_that_user:
        aside.slots.pop("user", None)
    if gist.slots.keys() & {"gpus", "model", "vram", "job", "node"} and aside.cues.isdisjoint(_PART_OF_A_REQUEST):
        aside.slots.pop("ns", None)  # as in "a colleague in physics asked me"
    filling = {slot: values for slot, values in aside.slots.items() if slot not in gist.slots}
    gist.slots |= filling
    gist.in_passing |= filling.keys()
    if "node" in filling and aside.cues.isdisjoint(("broken", "failed", "past")):
        gist.in_passing.remove("node")  # it may be the only one that will do
    if "job" in aside.cues and "job" not in gist.slots:  # "my job train-99 is stuck, why?"
        gist.unknown_names += filter(LIKE_A_NAME.search, aside.unknown_names)
    gist.cues |= aside.cues - _ONLY_WHERE_ASKED
    gist.period = gist.period or aside.period
    gist.unknown_words += aside.unknown_words
    gist.ordinary_words += aside.ordinary_words
    gist.outline += [Term(PAUSE_WORD.text), *aside.outline]


def _may_count_all_tasks_together(gist: Gist) -> bool:
    """As "8 GPUs for 4 jobs". A command counts the GPUs of one task."""
    counts = [slot for slot, values in gist.slots.items() if slot in ("gpus", "tasks") and values]
    if len(counts) < 2 or "each" in gist.cues or gist.slots["gpus"] == ["1"]:
        return False
    return counts[0] == "gpus" or "total" in gist.cues


def _is_skipped(word: Word, after: Word) -> bool:
    """A word such as "of" is skipped between a number and its unit, but not where it brings in a name."""
    brings_in_a_name = word.means("before_a_name") and not after.is_known
    return word.means("skipped") and word.concepts <= {"skipped", "before_a_name"} and not brings_in_a_name


def _count_gpus_for_each_node(gist: Gist, names: Names) -> None:
    """The grammar counts GPUs for each node, and people often count them for the whole job, or in whole nodes."""
    slots = gist.slots
    are_gpus_on_nodes = [slot for slot in slots if slot in ("gpus", "nodes")] == ["gpus", "nodes"]
    if not all(number.isdecimal() for number in (*slots["gpus"], *slots["nodes"])):
        return
    if len(slots["gpus"]) == 2 and len(slots["nodes"]) == 1:
        each, total = sorted(map(int, slots["gpus"]))
        if each * int(slots["nodes"][0]) == total:  # "8 across 2 nodes, 4 each"
            slots["gpus"] = [str(each)]
        return
    if len(slots["gpus"]) > 1 or len(slots["nodes"]) > 1 or "0" in slots["gpus"]:
        return
    gpus, nodes = (int(slots[slot][0]) if slots[slot] else 0 for slot in ("gpus", "nodes"))
    largest = names.largest_node(next(iter(slots["model"]), None))
    is_a_total = "total" in (gist.cues if "gpus" in gist.in_passing else gist.asking_cues)
    wants_a_whole_node = {"whole", "node"} <= gist.cues and not slots["node"]
    if not gpus and (nodes or wants_a_whole_node):
        gpus = largest
    elif nodes and gpus % nodes == 0 and "each" not in gist.cues and (is_a_total or gpus > largest):
        gpus //= nodes
    elif are_gpus_on_nodes and nodes > 1 and gpus % nodes == 0 and gist.cues & _HOW_NODES_ARE_SAID == {"node"}:
        slots["gpus"].insert(0, str(gpus // nodes))  # "8 GPUs on 2 nodes" may mean either
        return
    elif not nodes and gpus > largest and gpus % largest == 0 and (slots["same"] or is_a_total):
        gpus, nodes = largest, gpus // largest
    slots["gpus"] = [str(gpus)] if gpus else []
    slots["nodes"] = [str(nodes)] if nodes > 1 else []
