"""A job's file in Slack, pasted or attached. It may hold secrets."""

import json
import logging

import pytest

from tests.support.machine import eventually

JOB = """apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: train
        args: ["a && b", "hunter2"]
        resources:
          limits:
            nvidia.com/gpu: "2"
"""
AS_SLACK_SENDS_IT = (
    JOB.replace("&", "&amp;")
    .replace("nvidia.com/gpu", "<http://nvidia.com/gpu|nvidia.com/gpu>")
    .replace('"2"', "“2”")
    .replace("  ", "\xa0 ")
)
YES = "2 pods with 2 GPUs each fit now"


async def private_reply(slack):
    (reply,) = await eventually(lambda: [message for message in slack.private if "blocks" in message])
    assert not [message for message in slack.messages if "blocks" in message]
    assert "hunter2" not in json.dumps(reply)
    return reply


@pytest.mark.parametrize("form", ["free ```{}```", "will this start?\n```yaml\n{}```", "free -f\n{}", "{}"])
async def test_a_pasted_file_is_answered_privately(slack, start, caplog, form):
    caplog.set_level(logging.INFO)
    await start()
    await slack.mention(form.format(AS_SLACK_SENDS_IT))
    reply = await private_reply(slack)
    assert YES in reply["text"] and "Share" not in json.dumps(reply) and "hunter2" not in caplog.text


async def test_an_error_in_a_pasted_file_is_private_too(slack, start):
    await start()
    await slack.mention(f"```{JOB}  : [```")
    assert "at line" in (await private_reply(slack))["text"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (JOB.encode(), YES),
        (JOB.replace("\n", "\r\n").encode("utf-16"), YES),
        (b"#" * (4 * 2**20 + 1), "larger than the limit"),
    ],
    ids=["plain", "utf-16", "too large"],
)
async def test_an_attached_file(slack, start, content, expected):
    await start()
    await slack.mention("free", files=[slack.attachment("job.yaml", content)])
    assert expected in (await private_reply(slack))["text"]


async def test_our_token_goes_to_no_other_host(slack, start):
    await start()
    elsewhere = slack.attachment("job.yaml", b"") | {"url_private_download": "http://127.0.0.1:1/job.yaml"}
    await slack.mention("free", files=[elsewhere])
    assert "kept outside Slack" in (await private_reply(slack))["text"]
