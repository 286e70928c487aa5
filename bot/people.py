"""Who is who, between the clusters and the chat. Never a guess from a similar name."""

from typing import Protocol

from bot.answers.question import Asker
from bot.config import Config


class Directory(Protocol):
    async def member_with(self, email: str) -> str | None: ...

    async def email_of(self, member: str) -> str | None: ...


class People:
    def __init__(self, config: Config, directory: Directory) -> None:
        self._config, self._directory = config, directory
        self._domain = (config.slack.email_domain or "").lower().lstrip("@")

    async def asker(self, member: str, channel: str | None, public: bool = False) -> Asker:
        users = [user for user, mapped in self._config.people.items() if mapped == member]
        if not users and self._domain and (email := await self._directory.email_of(member)):
            name, _, domain = email.lower().rpartition("@")
            # A name that the config gives to someone else stays theirs.
            users = [
                user for user in (name, email.lower()) if domain == self._domain and user not in self._config.people
            ]
        teams = [team for team in self._config.teams if member in self._config.team_contacts(team)]
        return Asker(member, channel, public, tuple(users), tuple(teams))

    async def contacts(self, user: str | None, team: str) -> tuple[str, ...]:
        """The member who owns a workload, or failing that, its team's members and channels."""
        member = self._config.people.get(user or "")
        if user and not member and self._domain:
            email = user if "@" in user else f"{user}@{self._domain}"
            if email.lower().endswith(f"@{self._domain}"):
                member = await self._directory.member_with(email)
        return (member,) if member else self._config.team_contacts(team)
