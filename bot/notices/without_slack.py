"""While the bot has no Slack, incidents are only recorded, and marked for the day that it has."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from bot.model.incidents import NODE_KINDS, Incident
from bot.notices.posts import subject_of


def set_aside(incidents: Sequence[Incident], delivered: Iterable[str]) -> list[Incident]:
    """In place of announcing them. `delivered` has the keys of the posts that were sent while there was Slack."""
    told = set(map(subject_of, delivered))
    marked = []
    for incident in incidents:
        if incident.message in told or incident.id in told:
            incident = replace(incident, left_behind=True)
        elif incident.confirmed:
            condition = incident.condition
            if condition.kind in NODE_KINDS:  # nobody wants to hear next week that their job was hit today
                condition = replace(condition, owners=())
            incident = replace(incident, condition=condition, before_slack=True, message=None, channel=None)
        marked.append(incident)
    return marked
