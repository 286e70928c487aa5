"""When will it start? Begin at `outlook.py`, which asks a `timeline.py` and corrects it by past waits.

A timeline plays the jobs of `line.py` forward in `rounds.py`, and `leftovers.py` fits a new job in after them.
It begins from the plan that backfill has now, which `bookings.py` marks on the nodes.
On the likely one, the nodes of `comebacks.py` return to service.
`replay.py` learns `habits.py` and `correction.py` from a log, by forecasting each of its jobs in the same way.
"""

from bot.forecast.bookings import with_bookings
from bot.forecast.correction import FEWEST_FOR_TREES, Experience
from bot.forecast.emptying import emptying_of
from bot.forecast.habits import HORIZON, Habits
from bot.forecast.line import WAITS_FOR_ROOM
from bot.forecast.outlook import Basis, Forecast, Outlook, outlook_of
from bot.forecast.replay import ASKED_AFTER, Asked, Replay, learn
from bot.forecast.scores import Score, score_of_recorded, scores_of_replay
from bot.forecast.sooner import starting_now, starting_sooner
from bot.forecast.waves import Places, last_end

__all__ = [
    "ASKED_AFTER",
    "FEWEST_FOR_TREES",
    "HORIZON",
    "WAITS_FOR_ROOM",
    "Asked",
    "Basis",
    "Experience",
    "Forecast",
    "Habits",
    "Outlook",
    "Places",
    "Replay",
    "Score",
    "emptying_of",
    "last_end",
    "learn",
    "outlook_of",
    "score_of_recorded",
    "scores_of_replay",
    "starting_now",
    "starting_sooner",
    "with_bookings",
]
