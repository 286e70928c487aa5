"""The ways in which Slack hands over an attached file, or doesn't."""

import json

import pytest
from aiohttp import web
from tenacity import wait_none

from handlers.slack import api
from tests.support.machine import eventually, free_port
from tests.support.objects import pod

JOB = json.dumps(pod("a/mine", None, 2)).encode()


@pytest.fixture
async def reply_to(slack, start, monkeypatch):
    monkeypatch.setattr(api, "_BACK_OFF", wait_none())
    await start()

    async def ask(file):
        await slack.mention("free", files=[file])
        return (await eventually(lambda: slack.private or slack.messages[1:]))[0]["text"]

    return ask


def only_the_id(file):
    return {"id": file["id"], "mode": "file_access", "file_access": "check_file_info"}


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ([302], "2 GPUs fit"),
        ([429, 307, 503], "2 GPUs fit"),
        ([503] * 4, "Slack answered 503"),
        ([429] * 4, "rate limited"),
        ([302] * 9, "too many redirects"),
        ([404], "no longer in Slack"),
        ([403], "doesn't let me open"),
        ([400], "Slack answered 400"),
    ],
)
async def test_a_download_is_followed_and_retried_or_its_cause_is_named(slack, reply_to, statuses, expected):
    file = slack.attachment("job.json", JOB)
    headers = {"Location": f"/files/{file['id']}", "Retry-After": "0"}
    slack.before_download = [web.Response(status=status, headers=headers) for status in statuses]
    assert expected in await reply_to(file)


async def test_slack_s_login_page_is_not_taken_for_the_file(slack, reply_to):
    slack.before_download = [web.Response(text="<html>Sign in</html>", content_type="text/html")]
    assert "doesn't let me open" in await reply_to(slack.attachment("job.json", JOB))


async def test_a_redirect_takes_our_token_to_no_other_host(slack, reply_to):
    slack.before_download = [web.Response(status=302, headers={"Location": f"http://127.0.0.1:{free_port()}/job"})]
    assert "kept outside Slack" in await reply_to(slack.attachment("job.json", JOB))


async def test_a_redirect_to_no_address_is_named(slack, reply_to):
    slack.before_download = [web.Response(status=302, headers={"Location": "https://[nowhere"})]
    assert "redirect leads nowhere" in await reply_to(slack.attachment("job.json", JOB))


async def test_a_file_from_a_shared_channel_is_looked_up(slack, reply_to):
    assert "2 GPUs fit" in await reply_to(only_the_id(slack.attachment("job.json", JOB)))


@pytest.mark.parametrize(
    ("error", "expected"),
    [("file_deleted", "no longer in Slack"), ("internal_error", "internal_error")],
)
async def test_a_file_that_cannot_be_looked_up_is_not_ignored(slack, reply_to, error, expected):
    slack.errors["files.info"] = error
    assert expected in await reply_to(only_the_id(slack.attachment("job.json", JOB)))


async def test_a_screenshot_from_a_shared_channel_leaves_the_question_as_it_is(slack, reply_to):
    picture = slack.attachment("screen.png", b"")
    picture["mimetype"] = "image/png"
    assert "15 of 36 GPUs are free" in await reply_to(only_the_id(picture)) and not slack.private
