"""The doctor's checks on Slack. They post nothing."""

from collections.abc import AsyncIterator, MutableMapping

from bot.config import Config
from bot.errors import InputError
from bot.languages import mark, tr, tr_as
from bot.notices.delivery import NotSent, Unclear
from bot.sources.base import Check
from handlers.slack.api import GARBLED, Refused, Secrets, SlackApi, error_text, scopes_in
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

    granted = scopes_in(identity)
    needed = SCOPES | (EMAIL_SCOPES if config.slack.email_domain else set())
    if granted is None:
        fix = tr("Compare the app with manifests/slack-app.yaml.")
        yield Check(tr("Slack scopes"), tr_as("scopes", "Slack didn't list them"), fix, optional=True)
    elif missing := sorted(needed - granted):
        fix = tr("Add them under OAuth & Permissions, and reinstall.")
        yield Check(tr("Slack scopes"), tr("missing {scopes}", scopes=", ".join(missing)), fix)
    else:
        yield Check(tr("Slack scopes"), tr_as("scopes", "all granted"))

    if granted is not None and "files:read" not in granted:
        fix = tr("Add the scope files:read and reinstall. Until then, people can paste a job's file.")
        yield Check(tr("Slack files"), tr("attached job files can't be read"), fix, optional=True)

    if granted is not None and "users:read" not in granted:
        fix = tr("Add the scope users:read and reinstall. Until then, people can choose theirs with `language`.")
        yield Check(tr("Slack locales"), tr("people's languages can't be read"), fix, optional=True)

    if identity.get("enterprise_id") and granted is not None and "users:read" not in granted:
        fix = tr("Add the scope users:read and reinstall, or list them in `workspaces` under [slack].")
        yield Check("Enterprise Grid", tr("colleagues from sibling workspaces may be refused"), fix, optional=True)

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
