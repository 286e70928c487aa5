"""Is this one of our own people, or a guest from another organisation in a shared channel?"""

from collections.abc import Sequence

from bot.questions.people import LookupFailed
from handlers.slack.api import SlackApi
from handlers.slack.blocks import Json
from handlers.slack.directory import SlackDirectory


class Membership:
    """On Enterprise Grid, a colleague may come from a sibling workspace, or from the organisation itself."""

    def __init__(self, slack: SlackApi, directory: SlackDirectory, workspaces: Sequence[str]) -> None:
        self._slack = slack
        self._directory = directory
        self._workspaces = workspaces

    @property
    def _organisation(self) -> str | None:
        return self._slack.identity.get("enterprise_id") or None

    @property
    def _ours(self) -> set[str]:
        return set(filter(None, [self._slack.identity.get("team_id"), self._organisation, *self._workspaces]))

    def admits_command(self, body: Json) -> bool:
        """Slack offers a command only where the app is installed, and names that place."""
        teams = set(filter(None, [body.get("team_id"), body.get("user_team_id")]))
        return teams <= self._ours or body.get("enterprise_id") in self._ours

    async def admits_click(self, body: Json) -> bool:
        """The payload's own team and enterprise are the app's, whoever clicked."""
        user = body["user"]
        return await self._admits(user["id"], user.get("team_id") or self._slack.identity["team_id"])

    async def admits_event(self, body: Json) -> bool:
        event = body["event"]
        uploads = [file.get("user_team") for file in event.get("files") or () if file.get("user") == event["user"]]
        team = event.get("user_team") or next(filter(None, uploads), None)
        if team is None and not body.get("is_ext_shared_channel"):
            # In a shared channel, `team` is ours even on an outsider's message.
            team = event.get("team") or self._slack.identity["team_id"]
        return await self._admits(event["user"], team)

    async def _admits(self, member: str, team: str | None) -> bool:
        if team in self._ours:
            return True
        if team and not self._organisation:
            return False
        try:
            profile = await self._directory.profile_of(member)
        except LookupFailed:
            return False
        return profile is not None and bool(profile.homes & self._ours)
