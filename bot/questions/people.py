"""Who is who, between the clusters and the chat. Never a guess from a similar name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from bot import languages
from bot.config import Cluster, Config
from bot.model.records import Preferences
from bot.model.zones import zone_called
from bot.questions.asker import Asker


class LookupFailed(Exception):
    """The directory can't say just now, which is not the same as there being no such person."""


class Directory(Protocol):
    def has_left(self, member: str) -> bool: ...

    async def member_with(self, email: str) -> str | None: ...

    async def email_of(self, member: str) -> str | None: ...

    async def locale_of(self, member: str) -> str | None:
        """None also where it can't say in a moment."""

    async def zone_of(self, member: str) -> str | None:
        """Likewise."""


class People:
    def __init__(
        self, config: Config, clusters: Sequence[Cluster], directory: Directory, preferences: Mapping[str, Preferences]
    ) -> None:
        self._preferences = preferences
        self._config = config
        self._clusters = clusters
        self._directory = directory
        self._domain = (config.slack.email_domain or "").lower().lstrip("@")

    async def asker(self, member: str, channel: str | None, public: bool = False) -> Asker:
        """A `public` answer may show only what the whole channel may see."""
        teams = [team for team in self._config.teams if member in self._config.team_contacts(team)]
        zone = zone_called(await self._directory.zone_of(member))
        asker = Asker(
            self._visible(None if public else member, channel), member, channel, teams=tuple(teams), zone=zone
        )
        try:
            return replace(asker, users=await self._users_of(member), sees_last_words="none" if public else "own")
        except LookupFailed:
            return replace(asker, lookup_failed=True)

    async def language_of(self, member: str, asked_in: str | None = None) -> str:
        """Commands are English whoever types them, so only another language `asked_in` goes before their locale."""
        chosen = self._preferences.get(member, Preferences()).language
        chosen = chosen or (asked_in if asked_in != languages.ENGLISH else None)
        return languages.nearest(chosen or await self._directory.locale_of(member)) or self._config.language

    def everyone_in(self, channel: str) -> Asker:
        return Asker(self._visible(None, channel), channel=channel)

    async def contacts(self, user: str | None, team: str) -> tuple[str, ...]:
        """The member who owns a workload, or failing that, its team's members and channels. May raise LookupFailed."""
        member = await self._member_of(user) if user else None
        return (member,) if member and not self._directory.has_left(member) else self._config.team_contacts(team)

    def _visible(self, member: str | None, channel: str | None) -> frozenset[str]:
        return frozenset(cluster.name for cluster in self._clusters if cluster.shows_to(member, channel))

    async def _users_of(self, member: str) -> tuple[str, ...]:
        mapped = tuple(user for user, its_member in self._config.people.items() if its_member == member)
        if mapped or not self._domain:
            return mapped
        email = (await self._directory.email_of(member) or "").lower()
        name, _, domain = email.rpartition("@")
        if domain != self._domain:
            return ()
        # A name that the config gives to someone else stays theirs.
        return tuple(user for user in (name, email) if user not in self._config.people)

    async def _member_of(self, user: str) -> str | None:
        if user in self._config.people:
            return self._config.people[user]
        email = user if "@" in user else f"{user}@{self._domain}"
        if self._domain and email.lower().endswith(f"@{self._domain}"):
            return await self._directory.member_with(email)
        return None
