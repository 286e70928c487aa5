"""When will it start? Begin at `outlook.py`, which asks `timeline.py` and corrects it by past waits."""

from bot.forecast.correction import FEWEST_FOR_TREES, Experience
from bot.forecast.habits import HORIZON
from bot.forecast.line import WAITS_FOR_ROOM
from bot.forecast.outlook import Basis, Forecast, Outlook, outlook_of
from bot.forecast.replay import ASKED_AFTER, Asked, Replay, learn
from bot.forecast.runs import by_run, is_a_service, run_id, running_run, waiting_run
from bot.forecast.scores import Score, score_of_recorded, scores_of_replay
from bot.forecast.sooner import starting_now, starting_sooner

__all__ = [
    "ASKED_AFTER",
    "FEWEST_FOR_TREES",
    "HORIZON",
    "WAITS_FOR_ROOM",
    "Asked",
    "Basis",
    "Experience",
    "Forecast",
    "Outlook",
    "Replay",
    "Score",
    "by_run",
    "is_a_service",
    "learn",
    "outlook_of",
    "run_id",
    "running_run",
    "score_of_recorded",
    "scores_of_replay",
    "starting_now",
    "starting_sooner",
    "waiting_run",
]
