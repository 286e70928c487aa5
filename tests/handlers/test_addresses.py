"""Where a server is goes to the log and to a terminal, and never to Slack or the API."""

import json
import logging
from pathlib import Path

import pytest
from msgspec.structs import replace

from bot.model import Gap
from bot.sources.addresses import without_addresses
from tests.support.block_kit import text_of
from tests.support.bots import Installed, Upstream
from tests.support.machine import eventually, free_port
from tests.support.objects import node


@pytest.mark.parametrize(
    ("complaint", "cause"),
    [
        ("can't connect to secret:443: Connection refused", "Connection refused"),
        ("[fd00::5ec]:6443 stopped answering", "stopped answering"),
        ("no route to fd00::5ec today", "no route to"),
        ("TLS to secret.lab:443 failed: Hostname mismatch, certificate is not valid for 'secret'.", "mismatch"),
        ("kubectl failed: The connection to the server secret was refused - did you specify it?", "was refused"),
        ('kubectl failed: Get "https://secret/api?timeout=32s": dial tcp 10.9.8.7:6443: i/o timeout', "i/o timeout"),
        ("kubectl failed: dial tcp: lookup secret on 10.9.8.7:53: no such host", "no such host"),
        ("x509: certificate is valid for kubernetes, secret, not secret-2", "x509: certificate"),
        ("sacct failed: failed to open persistent connection to host:secret:6819: Connection refused", "refused"),
        ('sinfo failed: sinfo: error: slurm_set_addr: Unable to resolve "secret"', "Unable to resolve"),
        ("the exporter at secret answered 500", "answered 500"),
        ("the API server answered 502: <p>secret.lab.example is down</p>", "answered 502"),
        ("can't load the credentials: HTTPSConnectionPool(host='secret', port=443): Max retries", "Max retries"),
    ],
)
def test_the_address_goes_and_the_cause_stays(complaint, cause):
    shown = without_addresses(complaint)
    assert cause in shown and not [part for part in ("secret", "10.9", "5ec") if part in shown]


@pytest.mark.parametrize(
    "complaint",
    [
        "not allowed to list resourceclaims.resource.k8s.io (grant get, list and watch on it)",
        "the server offers no slurmrestd API from v0.0.37 to v0.0.44",
        "can't use the CA file /etc/ssl/lab.pem: No such file or directory",
        "the reply is not Kubernetes JSON (Expected `str`, got `int` - at `$.items[0].metadata.name`)",
        "the token expired at 2026-12-28T10:30:15, no answer in 1.5 s",
    ],
)
def test_what_is_no_address_stays(complaint):
    assert without_addresses(complaint) == complaint


async def test_what_is_only_partly_read_names_no_address(slack, start, caplog):
    class Partly(Upstream):
        async def fetch(self, scope):
            gap = Gap("counts", "unreadable", ("can't list pods: secret.lab:6443 stopped answering",))
            return replace(await super().fetch(scope), gaps=(gap,), usage_unknown="can't connect to secret.lab:6443")

    caplog.set_level(logging.INFO)
    await start("", Partly([node("a")]))
    said = text_of(await slack.command("busy"))
    assert "stopped answering" in said and "can't connect" in said and "secret" not in said
    assert "secret.lab:6443 stopped answering" in caplog.text


@pytest.mark.slow
async def test_nothing_that_is_away_is_located_but_in_the_log(tmp_path, slack):
    database, api_server, slurmrestd, prometheus = ports = [free_port() for _ in range(4)]
    kubeconfig = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": f"https://127.0.0.1:{api_server}"}}],
        "users": [{"name": "c", "user": {"token": "t"}}],
    }
    Path("kubeconfig").write_text(json.dumps(kubeconfig))
    Path("token").write_text("token")
    config = f"""api.tokens = [{{name = "t", token_file = "token"}}]
        [[clusters]]
        name = "prod"
        kind = "kubernetes"
        kubeconfig = "kubeconfig"
        [[clusters]]
        name = "hpc"
        kind = "slurm"
        url = "http://127.0.0.1:{slurmrestd}"
        token_file = "token"
        prometheus = "http://127.0.0.1:{prometheus}"
    """
    state = f"postgresql://gpus@127.0.0.1:{database}/gpus"
    bot = await Installed(tmp_path, config, slack.environment, state=state).start()
    try:
        await eventually(lambda: slack.connected, 60)
        await eventually(lambda: all(str(port) in bot.log.read_text() for port in ports))
        shown = [await bot.request("/v1/ask?q=idle", headers={"Authorization": "Bearer token"})]
        shown += [await bot.request(probe) for probe in ("/healthz", "/readyz")]
        for words in ("busy", "report", "dms off"):
            await slack.command(words)
        await eventually(lambda: len(slack.private) == 3)
    finally:
        await bot.stop()
    assert [status for status, _ in shown] == [200, 200, 503] and "never reached its state" in shown[2][1]
    everything = f"{shown} {slack.private}"
    assert "Connection refused" in everything and "Nothing has changed" in everything and "127.0" not in everything


def test_a_terminal_that_reads_the_cluster_itself_is_told_where(gpus):
    address = f"127.0.0.1:{free_port()}"
    Path("token").write_text("token")
    Path("c.toml").write_text(f'clusters = [{{name="h", kind="slurm", url="http://{address}", token_file="token"}}]')
    for command in ("busy", "doctor"):
        assert address in str(gpus(f"{command} --config c.toml"))


async def test_a_notice_of_blindness_names_no_address(slack, start):
    cluster = Upstream([node("a")])
    cluster.error = "can't connect to secret.lab:6443: Connection refused"
    await start('[notices]\nchannel = "CNOTICES"\ncheck_every = "50ms"\nconfirm_after = "0s"', cluster)
    (notice,) = await eventually(slack.parents)
    assert "Connection refused" in text_of(notice) and "secret" not in str(notice)
