"""How much an answer may say before its table or its buttons."""

from collections.abc import Sequence

from bot.wording.document import Line, Moment, Text, spans

MOST_WORDS = 60
MOST_LINES = 3  # after the headline
_LONGEST_TIME = "Thu 31 Dec 16:00"


def cut_to_length(headline: Text, lines: Sequence[Line]) -> tuple[list[Line], list[Line]]:
    """The lines that there is room for after the headline, and the rest. Give the weightiest first."""
    room = MOST_WORDS - _words_in(headline) - 1  # the headline's mark
    first: list[Line] = []
    rest: list[Line] = []
    for line in lines:
        words = _words_in(line.text)
        if len(first) < MOST_LINES and words <= room:
            first.append(line)
            room -= words
        else:
            rest.append(line)
    return first, rest


def _words_in(text: Text) -> int:
    pieces = []
    for span in spans(text):
        if isinstance(span, Moment):
            pieces.append(_LONGEST_TIME)
        else:
            pieces.append(span if isinstance(span, str) else getattr(span, "words", "@someone"))
    return len("".join(pieces).split())
