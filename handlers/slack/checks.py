"""The doctor's checks on Slack. They post nothing."""

from collections.abc import AsyncIterator, MutableMapping

from bot.config import Config
from bot.errors import InputError
from bot.notices.delivery import NotSent, Unclear
from bot.sources.base import Check
from handlers.slack.api import Refused, Secrets, SlackApi, headers_of
from handlers.slack.connection import APP_TOKEN_FIX, BOT_TOKEN_FIX

SCOPES = {
    "commands",
    "chat:write",
    "app_mentions:read",
    "im:history",
    "im:write",
    "channels:history",
    "groups:history",
    "files:write",
}
EMAIL_SCOPES = {"users:read", "users:read.email"}
_GROUP_MESSAGE_FIX = "If that is a group message, use a channel, or add the scope mpim:history and reinstall."
_NETWORK_FIX = "Check the network, the proxy settings and SLACK_API_URL."


async def checks(config: Config, environment: MutableMapping[str, str]) -> AsyncIterator[Check]:
    try:
        slack = SlackApi(Secrets.take_from(environment))
    except InputError as error:
        yield Check("Slack tokens", "missing or of the wrong kind", str(error))
        return
    try:
        async for check in _bot_checks(slack, config):
            yield check
        if token := slack.secrets.app_token:
            try:
                await slack.call(slack.client.apps_connections_open(app_token=token))
                yield Check("Slack app token", "accepted")
            except (NotSent, Unclear) as error:
                yield Check(
                    "Slack app token", str(error), APP_TOKEN_FIX if isinstance(error, Refused) else _NETWORK_FIX
                )
    finally:
        await slack.close()


async def _bot_checks(slack: SlackApi, config: Config) -> AsyncIterator[Check]:
    try:
        identity = await slack.call(slack.client.auth_test())
    except (NotSent, Unclear) as error:
        yield Check("Slack bot token", str(error), BOT_TOKEN_FIX if isinstance(error, Refused) else _NETWORK_FIX)
        return
    yield Check("Slack bot token", f"accepted in {identity.get('team') or identity.get('team_id')}")

    granted = headers_of(identity).get("x-oauth-scopes")
    needed = SCOPES | (EMAIL_SCOPES if config.slack.email_domain else set())
    if granted is None:
        yield Check("Slack scopes", "Slack didn't list them", "Compare the app with manifests/slack-app.yaml.", True)
    elif missing := sorted(needed - {scope.strip() for scope in granted.split(",")}):
        yield Check(
            "Slack scopes", f"missing {', '.join(missing)}", "Add them under OAuth & Permissions, and reinstall."
        )
    else:
        yield Check("Slack scopes", "all granted")

    if granted is not None and "files:read" not in granted:
        fix = "Add the scope files:read and reinstall. Until then, people can paste a job's file."
        yield Check("Slack files", "attached job files can't be read", fix, optional=True)

    if identity.get("enterprise_id") and granted is not None and "users:read" not in granted.split(","):
        fix = "Add the scope users:read and reinstall, or list them in `workspaces` under [slack]."
        yield Check("Enterprise Grid", "colleagues from sibling workspaces may be refused", fix, optional=True)

    for channel in config.posting_channels:
        try:
            # Only members may read the history, and this needs no further scope.
            await slack.call(slack.client.conversations_history(channel=channel, limit=1))
            yield Check(f"Slack channel {channel}", "the bot is a member")
        except (NotSent, Unclear) as error:
            lacks_a_scope = isinstance(error, Refused) and error.code == "missing_scope"
            fix = _GROUP_MESSAGE_FIX if lacks_a_scope else "Invite the bot there with /invite, or correct the ID."
            yield Check(f"Slack channel {channel}", error.code if isinstance(error, Refused) else str(error), fix)
