"""The doctor's checks on Slack. They post nothing."""

from collections.abc import AsyncIterator, MutableMapping

from bot.config import Config
from bot.errors import InputError
from bot.languages import mark, tr, tr_as
from bot.notices.delivery import NotSent, Unclear
from bot.sources.base import Check
from handlers.slack.api import GARBLED, Refused, Secrets, SlackApi, error_text, headers_of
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
    "files:read",
    "users:read",
}
_GROUP_MESSAGE_FIX = mark("If that is a group message, use a channel, or add the scope mpim:history and reinstall.")
_INVITE_FIX = mark("Invite the bot there with /invite, or correct the ID.")
_NETWORK_FIX = mark("Check the network, the proxy settings and SLACK_API_URL.")


async def checks(config: Config, environment: MutableMapping[str, str]) -> AsyncIterator[Check]:
    try:
        slack = SlackApi(Secrets.take_from(environment))
    except InputError as error:
        # Translators: the finding is about the tokens.
        yield Check(tr("Slack tokens"), tr("missing or of the wrong kind"), str(error))
        return
    try:
        async for check in _bot_checks(slack, config):
            yield check
        if token := slack.secrets.app_token:
            try:
                await slack.call(slack.client.apps_connections_open(app_token=token))
                yield Check(tr("Slack app token"), tr_as("token", "accepted"))
            except (NotSent, Unclear) as error:
                fix = APP_TOKEN_FIX if isinstance(error, Refused) else _NETWORK_FIX
                yield Check(tr("Slack app token"), error_text(error), tr(fix))
    finally:
        await slack.close()


async def _bot_checks(slack: SlackApi, config: Config) -> AsyncIterator[Check]:
    try:
        identity = await slack.call(slack.client.auth_test())
    except (NotSent, Unclear) as error:
        fix = BOT_TOKEN_FIX if isinstance(error, Refused) else _NETWORK_FIX
        yield Check(tr("Slack bot token"), error_text(error), tr(fix))
        return
    if not identity.get("team_id") or not identity.get("user_id"):
        yield Check(tr("Slack bot token"), GARBLED, tr(_NETWORK_FIX))
        return
    workspace = identity.get("team") or identity.get("team_id")
    yield Check(tr("Slack bot token"), tr_as("token", "accepted in {workspace}", workspace=workspace))

    yield _scopes_check(headers_of(identity).get("x-oauth-scopes"), config)

    for channel in config.posting_channels:
        subject = tr("Slack channel {channel}", channel=channel)
        try:
            # Only members may read the history, and this needs no further scope.
            await slack.call(slack.client.conversations_history(channel=channel, limit=1))
            yield Check(subject, tr("the bot is a member"))
        except (NotSent, Unclear) as error:
            lacks_a_scope = isinstance(error, Refused) and error.code == "missing_scope"
            fix = tr(_GROUP_MESSAGE_FIX if lacks_a_scope else _INVITE_FIX)
            yield Check(subject, error.code if isinstance(error, Refused) else str(error), fix)


def _scopes_check(listed: str | None, config: Config) -> Check:
    subject = tr("Slack scopes")
    if listed is None:
        fix = tr("Compare the app with manifests/slack-app.yaml.")
        return Check(subject, tr_as("scopes", "Slack didn't list them"), fix, optional=True)
    needed = SCOPES | {"users:read.email"} if config.slack.email_domain else SCOPES
    if missing := sorted(needed - {scope.strip() for scope in listed.split(",")}):
        fix = tr("Add them under OAuth & Permissions, and reinstall.")
        return Check(subject, tr("missing {scopes}", scopes=", ".join(missing)), fix)
    return Check(subject, tr_as("scopes", "all granted"))
