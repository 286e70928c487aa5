"""When nodes should be back."""

from bot.languages import tr
from bot.model.track_record import Back
from bot.wording.document import Moment, Text, tr_spans
from bot.wording.forecasts import roughly, within


def back_text(back: Back, now: float) -> Text:
    """A sentence that suits one node or many. Repairs vary too much for a time of day."""
    if back.is_planned:
        return tr_spans("The maintenance lasts until {time}.", time=Moment(back.by))
    likely, by = roughly(back.likely - now), within(back.by - now)
    if likely == by:
        # Translators: of one node or several.
        return tr("Likely back in about {duration}.", duration=likely)
    # Translators: of one node or several.
    return tr("Likely back in about {duration}, and probably within {longest}.", duration=likely, longest=by)


def usual_repair_text(seconds: float) -> str:
    return tr("Nodes here are usually back in about {duration}.", duration=roughly(seconds))
