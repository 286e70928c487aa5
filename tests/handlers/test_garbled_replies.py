"""`init` and `doctor`, where something other than the expected server answers."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

GARBAGE = [
    b"<html>Sign in</html>",
    b"",
    b"\xff\xfe\x00",
    b"null",
    b"[1]",
    b"{}",
    b'{"items": [{"metadata": ',
    b'{"ok": true, "items": 7, "channels": 7, "data": 7, "nodes": 7, "status": 7, "response_metadata": 7}',
    b'{"ok": false, "error": {}, "items": [7], "groups": [7], "data": {"result": [7]}, "nodes": [7], "errors": [7]}',
    b"[" * 5000,
]


@pytest.fixture
def server(monkeypatch):
    """It stands for the API server, slurmrestd, Prometheus and Slack, and answers each path with `reply(path)`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(server.reply(self.path))

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket.listen(100)
        server.handle_error = lambda *_: None  # a client hangs up on its other requests once one has failed
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}"
        kubeconfig = {
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": url}}],
            "users": [{"name": "u", "user": {"token": "t"}}],
        }
        Path("kubeconfig").write_text(json.dumps(kubeconfig))
        Path("token").write_text("token")
        Path("c.toml").write_text(
            f"""notices.channel = "C1"
            clusters = [
                {{name = "prod", kind = "kubernetes", prometheus = "{url}"}},
                {{name = "hpc", kind = "slurm", url = "{url}", token_file = "token", exporters = ["{url}"]}},
            ]"""
        )
        variables = {"KUBECONFIG": "kubeconfig", "SLACK_API_URL": url}
        for name, value in (variables | {"SLACK_BOT_TOKEN": "xoxb-1", "SLACK_APP_TOKEN": "xapp-1"}).items():
            monkeypatch.setenv(name, value)
        yield server
        server.shutdown()


@pytest.fixture(params=GARBAGE, ids=range(len(GARBAGE)))
def garbage(request, server):
    server.reply = lambda _: request.param
    return request.param


def test_init_names_a_cluster_that_is_none(garbage, gpus):
    run = gpus("init --context lab")
    assert run.status == 1 and "lab: the reply is not Kubernetes JSON" in run.err and not Path("gpus.toml").exists()


def test_init_names_a_slack_that_is_none(garbage, gpus):
    run = gpus("init --slurm --channel gpus")
    assert run.status == 2 and "not what Slack's API sends" in run.err


def test_the_doctor_fails_each_of_them(garbage, gpus, caplog):
    run = gpus("doctor --config c.toml")
    failed = {line[6:].partition(":")[0] for line in run.out.splitlines() if line.startswith("FAIL")}
    assert run.status == 1 and failed >= {"prod", "hpc", "prod telemetry", "hpc telemetry", "Slack bot token"}
    assert "Traceback" not in caplog.text + run.err


def test_the_doctor_goes_on_after_a_garbled_review_of_its_rights(garbage, server, gpus):
    server.reply = lambda path: garbage if "selfsubject" in path else b'{"items": []}'
    out = gpus("doctor --config c.toml").out
    assert "FAIL  prod permission" in out and "Slack bot token" in out
