"""Turn ordinary words into a command. Nothing here answers anything.

`words` looks each word up, in a language's `vocabulary` and among the clusters' `names`. `gist` gathers those into
cues and slots. `meanings` weighs the commands by the cues, and keeps those that have a place for every slot.
"""

from bot.questions.own_words.meanings import Understanding, near_misses, understand

__all__ = ["Understanding", "near_misses", "understand"]
