"""Turn ordinary words into a command. Nothing here answers anything.

`words` looks each word up, in a language's `vocabulary` and among the clusters' `names`. `asides` sets apart what
is said in passing, `negations` turns words round, and `clause_reader` and `message_reader` gather them into a `gist`.
`weights` says how likely each of the `meanings` is, and `understanding` fills in the likeliest.
`follow_ups` reads a text that leans on the question before it.
"""

from bot.questions.parsing.own_words.near_misses import near_misses
from bot.questions.parsing.own_words.understanding import Certainty, Understanding, understand

__all__ = ["Certainty", "Understanding", "near_misses", "understand"]
