"""What the doctor says of the Slack app."""

from handlers.slack.checks import checks
from tests.support.bots import load_config


async def failures(slack, config):
    return [(it.subject, it.finding) async for it in checks(config, dict(slack.environment)) if it.fix]


async def test_each_scope_of_the_manifest_that_the_bot_needs_is_named_when_it_is_missing(slack, tmp_path):
    config, in_the_manifest = load_config(tmp_path, ""), slack.scopes
    assert await failures(slack, config) == []
    for scope in in_the_manifest - {"channels:read"}:  # which only `gpus init` uses
        slack.scopes = in_the_manifest - {scope}
        assert await failures(slack, config) == [("Slack scopes", f"missing {scope}")]


async def test_an_email_domain_needs_one_more(slack, tmp_path):
    config = load_config(tmp_path, '[slack]\nemail_domain = "example.org"')
    assert await failures(slack, config) == [("Slack scopes", "missing users:read.email")]
