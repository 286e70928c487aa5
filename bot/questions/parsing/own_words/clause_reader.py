"""Read words into a gist: what each number is a number of, which words are names, and the cues of the rest."""

from collections.abc import Mapping, Sequence

from bot.model.units import DAY, HOUR, MINUTE, WEEK, typed_duration
from bot.questions.parsing.own_words.gist import LIKE_A_NAME, SAY_LITTLE, Gist, Term
from bot.questions.parsing.own_words.negations import with_negations_settled
from bot.questions.parsing.own_words.said_periods import is_a_month
from bot.questions.parsing.own_words.words import NOTHING, UNITS, Word
from bot.questions.parsing.recent_days import DATE
from bot.questions.registry import questions

_SECONDS = {"minute": MINUTE, "hour": HOUR, "day": DAY, "week": WEEK, "month": 30 * DAY}
_GIGABYTES = {"gb": 1, "tb": 1024}
_ONLY_GPUS_HAVE = (10, 11, 12, 20, 24, 40, 48, 80, 94, 141, 180)  # GB
_MOST_ON_A_GPU = 288
_MOST_ON_A_USUAL_GPU = 192
_MOST_ON_A_NODE = 100  # GPUs: a larger number alone is a job's id
_MOST_ODD_TASKS = 1000  # a larger number beside "job" is its id, unless it is round
_NAME_MARKERS = ("node", "job", "user", "ns", "partition", "cluster")  # each is a concept, a kind of name and a slot
_WORDS_AS_SLOTS = {"kind": ("mig", "shared"), "code": ("en", "es", "zh"), "pack": ("pack",)}
_LEVELS = ("block", "rack", "zone", "nvlink")
_NEAR = 3  # words, within which "RAM" or "VRAM" says what a size is of


def _ends_a_clause(word: Word) -> bool:
    return word is NOTHING or word.means("pause")


def _is_of_gpus(word: Word) -> bool:
    """Whether a number before it counts GPUs."""
    return word.means("gpu", "times", "mig", "shared") or not {"model", "kind"}.isdisjoint(word.names)


def _size_of(unit: Word, sizes: Mapping[str, int]) -> int | None:
    return next((size for concept, size in sizes.items() if unit.means(concept)), None)


class ClauseReader:
    """Each step takes the words that it understands, so that the next sees only the others."""

    def __init__(self, words: Sequence[Word]) -> None:
        self._words = with_negations_settled(words)
        self._taken: set[int] = set()
        self._gist = Gist()
        self._seconds = 0.0

    def read(self) -> Gist:
        for step in (self._named_command, self._marked_name, self._amount, self._name, self._concept):
            for place, word in enumerate(self._words):
                if place not in self._taken and step(place, word):
                    self._taken.add(place)
        if self._seconds:
            self._gist.add("time", typed_duration(self._seconds))
        if self._gist.period and "past" in self._gist.cues and "until_now" not in self._gist.cues:
            self._gist.cues.add("back_then")
        self._gist.ordinary_words = sum(bool(word.concepts - {"times", "gb", "tb", "pause"}) for word in self._words)
        self._gist.outline = [self._in_outline(word) for word in self._words]
        return self._gist

    def _in_outline(self, word: Word) -> Term:
        if word.text in self._gist.unknown_names:
            kind = "{stranger}"
        elif word.concepts or not word.is_known or word.period:
            return Term(word.text, word.concepts - SAY_LITTLE)
        else:
            kind = f"{{{next(iter(word.names), 'number')}}}"
        return Term(kind, frozenset([kind]))

    def _at(self, place: int) -> Word:
        return self._words[place] if 0 <= place < len(self._words) else NOTHING

    def _is_near(self, place: int, concept: str) -> bool:
        return any(self._at(other).means(concept) for other in range(place - _NEAR, place + _NEAR + 1))

    def _named_command(self, place: int, word: Word) -> bool:
        """As "the watch command", "help with mute" or "how does quota work?"."""
        before, after = self._at(place - 1), self._at(place + 1)
        asks_how_it_works = before.means("how_to") and after.means("working")
        stands_alone = _ends_a_clause(after) or after.means("filler", "get")  # not "help with job 4203"
        is_introduced = before.means("a_command", "help_with") and stands_alone
        if not (after.means("a_command") or asks_how_it_works or is_introduced):
            return False
        for verb in (word.text, word.text.removesuffix("s"), word.text.removesuffix("es")):
            if verb in questions():
                self._gist.add("verb", verb)
                return True
        return False

    def _marked_name(self, place: int, word: Word) -> bool:
        """As "partition a100", "the nlp team" or "-u bob"."""
        for kind in _NAME_MARKERS:
            marker = place - 1 if self._at(place - 1).means(kind) else place + 1
            is_a_common_word = bool(word.concepts) and kind in ("node", "job", "user")
            if kind in word.names and not is_a_common_word and self._at(marker).means(kind):
                self._gist.add(kind, word.names[kind])
                self._taken.add(marker)
                self._gist.cues |= {f"said_{kind}", *self._at(marker).concepts - {kind}}
                return True
        return False

    def _time_without_a_number(self, place: int, word: Word) -> bool:
        after = self._at(place + 1)
        if word.means("this") and (seconds := _size_of(after, _SECONDS)):
            self._gist.period = typed_duration(seconds)  # it may be said in passing
            self._gist.cues |= {"past", "this_period"}
            return True
        if word.means("next"):
            self._gist.cues.add("next")
            if after.means("week", "month") and not self._at(place - 1).means("purpose"):
                self._gist.cues.add("later")
                return True
        if word.means("hour") and after.means("and_a_half"):  # "hora y media"
            self._duration(place, 1.5 * HOUR)
            return True
        return False

    def _amount(self, place: int, word: Word) -> bool:
        if self._time_without_a_number(place, word):
            return True
        after = self._at(place + 1)
        number = word.number
        if number is None and word.means("a", "past", "next") and after.means(*_SECONDS):  # "an hour", "last week"
            number = 1.0
            self._gist.cues |= word.concepts
        if number is None:
            return False
        if after.means("and_a_half") and self._at(place + 2).means(*_SECONDS):  # "two and a half hours"
            self._taken.add(place + 1)
            place, number = place + 1, number + 0.5
        self._number(place, word, number)
        return True

    def _number(self, place: int, word: Word, number: float) -> None:
        """The words beside it say what it is a number of."""
        before, after = self._at(place - 1), self._at(place + 1)
        is_of_people = self._at(place + 2).means("user", "ns", "most")  # "the top 5 GPU users"
        if before.means("most") and (is_of_people or not after.means(*UNITS)):  # "the top 5" are among all
            self._gist.cues.add("top_few")
            return
        is_of_something_else = self._counts_nodes(place) or (after.means(*UNITS) and not after.means("gpu"))
        if before.means("above") and is_of_something_else:
            self._gist.cues.add("unsayable")  # only of GPUs does "more than 8" mean 9
        if seconds := _size_of(after, _SECONDS):
            half = 0.5 if self._at(place + 2).means("and_a_half") else 0
            self._duration(place, (number + half) * seconds)
            self._taken.add(place + 1)
        elif gigabytes := _size_of(after, _GIGABYTES):
            self._memory(place, number * gigabytes)
            self._taken.add(place + 1)
        elif before.means("nodes_flag", "cpu_flag"):
            self._gist.add("nodes" if before.means("nodes_flag") else "cpu", number)
        elif after.means("cpu"):
            self._gist.add("cpu", number)
            self._taken.add(place + 1)
        elif self._counts_tasks(place, word, number):
            self._gist.add("tasks", number)
        elif after.means("no_hardware", "cluster") or (before.means("no_hardware") and not _is_of_gpus(after)):
            return  # "30 students", "step 400"
        elif self._counts_nodes(place):
            self._gist.add("nodes", number)
        else:
            self._count(place, word, number)

    def _duration(self, place: int, seconds: float) -> None:
        if self._at(place + 2).means("ago"):
            self._gist.period = typed_duration(seconds)
            self._gist.cues.add("past")
            return
        self._seconds += seconds
        if self._at(place - 1).means("from_now") and not self._at(place).means("past", "next"):
            self._gist.cues.add("later")

    def _counts_tasks(self, place: int, word: Word, number: float) -> bool:
        """As in "50 jobs", "50 one-GPU jobs" and "a sweep of 50"."""
        if number < 2 or "job" in word.names or (number > _MOST_ODD_TASKS and number % 100):
            return False
        after = self._at(place + 1)
        if after.number is not None:
            of_what = self._at(place + 2)
            return _is_of_gpus(of_what) and self._at(place + 3).means("job", "variant")
        if after.means("variant"):  # but "4 GPUs for 5 seeds" may be one job
            has_gpus = any(map(_is_of_gpus, self._words))
            return not has_gpus or any(other.means("each", "sweep") for other in self._words)
        counts_hardware = after.means(*UNITS, "times", "mig", "shared") or bool(after.names)
        return after.means("job") or (self._at(place - 1).means("sweep") and not counts_hardware)

    def _counts_nodes(self, place: int) -> bool:
        """As in "2 nodes", "2 whole H100 nodes", "2x8" and "two 8-GPU nodes"; but "an 8 H100 node" counts GPUs."""
        what = place + 3 if self._at(place + 2).means("times") else place + 2  # "two 8x H100 nodes"
        of_what = self._at(what)
        is_of_gpus = of_what.means("gpu") or "model" in of_what.names
        if self._at(place + 1).number and is_of_gpus and self._at(what + 1).means("node"):
            return True
        following = place + 1
        while self._at(following).means("whole", "free"):
            following += 1
        if self._at(following).means("times"):
            return self._at(following + 1).number is not None and not self._at(following + 2).means("gb")
        sizes_a_node = self._at(place - 1).means("a", "whole", "each") or self._at(place - 1).number is not None
        is_of_a_model = "model" in self._at(following).names and not sizes_a_node
        node = self._at(following + 1) if is_of_a_model else self._at(following)
        return node.means("node")

    def _memory(self, place: int, gigabytes: float) -> None:
        """Tell the memory of a node from that of a GPU."""
        before, after_its_unit = self._at(place - 1), self._at(place + 2)
        if before.means("under"):
            self._gist.cues.add("unsayable")  # a size is always the least that will do
        describes_a_gpu = "model" in before.names or "model" in after_its_unit.names or after_its_unit.means("gpu")
        is_of_the_node = gigabytes > _MOST_ON_A_GPU or after_its_unit.means("ram") or before.means("ram")
        is_of_the_node |= gigabytes > _MOST_ON_A_USUAL_GPU and after_its_unit.means("memory")
        if not (is_of_the_node or describes_a_gpu or self._is_near(place, "vram")):
            has_cpus = any(word.means("cpu") for word in self._words)
            is_memory = self._is_near(place, "memory") and gigabytes not in _ONLY_GPUS_HAVE
            is_of_the_node = has_cpus or is_memory or self._is_near(place, "ram")
        if is_of_the_node:
            self._gist.add("mem", f"{gigabytes:g}G")
        else:
            self._gist.add("vram", f"{gigabytes:g}gb")

    def _count(self, place: int, word: Word, number: float) -> None:
        after = self._at(place + 1)
        counts_gpus = _is_of_gpus(after)
        follows_job = self._at(place - 1).means("job") and not after.means("several")  # not "my run two times"
        is_a_wait = self._at(place - 1).means("from_now") and _ends_a_clause(after)  # "class starts in ten"
        if number == 1 and not counts_gpus and not word.text.isdecimal():  # "which one", "one block"
            self._gist.cues.add("same")
        elif not counts_gpus and (number > _MOST_ON_A_NODE or follows_job):
            self._gist.add("job", word.text.removeprefix("#"))
        elif self._at(place - 1).means("node") and not counts_gpus and _ends_a_clause(after):
            self._gist.unknown_names.append(word.text)
        elif not counts_gpus and (self._at(place - 1).means("at") or after.means("time_of_day") or is_a_wait):
            self._gist.cues.add("later")
        else:
            self._gist.add("gpus", number + 1 if self._at(place - 1).means("above") else number)

    def _name(self, place: int, word: Word) -> bool:
        if word.names and (not word.concepts or "cluster" in word.names):
            if "kind" in word.names:
                self._gist.slots.pop("kind", None)  # "MIG 1g.10gb"
            self._gist.add(*next(iter(word.names.items())))
            if "node" in word.names and self._at(place - 1).means("through") and "node" in self._at(place - 2).names:
                self._gist.cues.add("unsayable")  # only the range's ends are named
            if "cuda" in word.names and self._at(place - 1).means("under"):
                self._gist.cues.add("unsayable")  # a version is always the least that will do
            return True
        if word.is_known:
            return False
        if (self._stands_where_a_name_would(place) or LIKE_A_NAME.search(word.text)) and not self._is_a_purpose(place):
            self._gist.unknown_names.append(word.text.removesuffix("'s"))
        else:
            self._gist.unknown_words += 1
        return True

    def _is_a_purpose(self, place: int) -> bool:
        """As in "4 GPUs for llama-3", but not in "the queue for bob"."""
        is_introduced = self._at(place - 1).means("purpose") or self._at(place - 2).means("purpose")
        is_called_a_name = self._at(place - 1).means(*_NAME_MARKERS) or self._at(place + 1).means("ns", "partition")
        has_a_request = any(word.means("get", "free") or word.names.keys() & {"model", "node"} for word in self._words)
        return is_introduced and has_a_request and not is_called_a_name

    def _stands_where_a_name_would(self, place: int) -> bool:
        before, word, after = (self._at(place + step) for step in (-1, 0, 1))
        if not word.text.isascii() or word.text.endswith(("ing", "ed", "ly", "ndo")):
            return False
        if "-" in word.text and (before.means("job", "why", "when") or after.means("wait", "start", "status")):
            return True
        is_introduced = before.means("before_a_name", *_NAME_MARKERS[1:]) and before.concepts != {"job"}
        stands_alone = _ends_a_clause(after) or after.means(
            "use", "wait", "start", "status", "get", "free", "node", "before_a_name"
        )
        ends_what_is_used = before.means("use") and after is NOTHING  # "qué está usando pedro"
        is_marked_by_its_end = word.text.endswith("'s") or after.means("ns", "partition")
        return (is_introduced and stands_alone) or ends_what_is_used or is_marked_by_its_end

    def _concept(self, place: int, word: Word) -> bool:
        if word.period in ("yesterday", "last-night") and self._at(place - 1).means("since"):
            self._gist.period = "1d"
            self._gist.cues.add("until_now")
            return True
        self._gist.cues |= word.concepts
        if is_a_month(word.period) or DATE.fullmatch(word.period or ""):
            self._gist.cues.add("past")
        after = self._at(place + 1)
        what = self._at(place + 2) if after.means("gpu") or after.period else after
        if word.means("mine") and what.means("report"):  # "my usage", but not "my boss wants the usage"
            self._gist.cues.add("own_usage")
        if word.means("user") and self._at(place - 1).means("by", "each"):
            self._gist.cues.add("by_user")
        earlier = self._gist.period
        is_a_last_day = earlier and word.period and DATE.fullmatch(earlier) and DATE.fullmatch(word.period)
        self._gist.period = f"{earlier} {word.period}" if is_a_last_day else word.period or earlier
        for slot, concepts in _WORDS_AS_SLOTS.items():
            for concept in word.concepts.intersection(concepts):
                if concept != "mig" or slot not in self._gist.slots:  # "a 1g.10gb slice" has said which
                    self._gist.slots[slot] = [concept]  # in "no English, Chinese please", the last counts
        for level in word.concepts.intersection(_LEVELS):
            self._gist.add("same", level)
        return True
