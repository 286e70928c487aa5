"""Reading a real API server: credentials, rights, watches, probes and the manifests."""

import asyncio
import json
import random
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

from bot.config import Kubernetes
from bot.errors import UpstreamError
from bot.model import Scope
from bot.sources.kubernetes import kinds, samplers
from bot.sources.kubernetes.paging import HURRIED
from bot.sources.kubernetes.source import KubernetesSource
from tests.support.block_kit import text_of
from tests.support.bots import Installed
from tests.support.machine import GPUS, eventually, free_port, until
from tests.support.objects import GPU, container, item, node, pod, quota, small_cluster

MANIFESTS = Path(__file__).parents[2] / "manifests"
BUSY = "wrk-1: BUSY 8 nlp/big\nwrk-3: BUSY 3 vision/a vision/b\nwrk-4: BUSY 2 bio/prep\n"
QUICK = 'cache_ttl = "100ms"\n[notices]\nchannel = "CNOTICES"\ncheck_every = "200ms"\n'
QUICK += 'confirm_after = "400ms"\nrecover_after = "400ms"\n'


def reading(*resources):
    return [{"apiGroups": [""], "resources": list(resources), "verbs": ["get", "list", "watch"]}]


@pytest.fixture
def cluster(kube):
    kube.create(*small_cluster())
    return kube


async def test_the_installed_bot_answers_slack_from_the_cluster(cluster, slack, tmp_path):
    async with Installed(tmp_path, QUICK, slack.environment | {"KUBECONFIG": cluster.kubeconfig}) as bot:

        async def free_4():
            answer = await slack.answer_to("free 4")
            return answer if "fit now" in answer["text"] else None

        assert "on any of 2 nodes. Best: wrk-3" in (await eventually(free_4))["text"]
        busy = text_of(await slack.answer_to("busy"))
        assert "13 GPUs are held" in busy and "vision/a (otter)" in busy and "vision/done" not in busy
        await slack.command("node wrk-3")
        (card,) = slack.parents("C1")
        assert "5 of 8 × H100 80GB free" in card["text"] and "vision/b" in text_of(slack.thread(card)[0])
        assert await bot.stop() == 0


async def test_a_notice_and_a_watch_survive_sigkill_and_arrive_once(kube, slack, tmp_path):
    hog = pod("nlp/hog", "wrk-1", 8)
    kube.create(node("wrk-1"), node("wrk-2", 2), hog)
    environment = slack.environment | {"KUBECONFIG": kube.kubeconfig}
    async with Installed(tmp_path, QUICK, environment) as bot:
        await slack.command("watch 8 h100")
        await eventually(lambda: any("message you once" in message["text"] for message in slack.private))

        async def post_then_kill(method, proceed, _):
            response = proceed()
            if method == "chat.postMessage":
                await bot.stop(signal.SIGKILL)  # before it can hear that the post arrived
            return response

        slack.intercept = post_then_kill
        kube.update(node("wrk-2", 2, ready="Unknown"))
        await bot.process.wait()
    slack.intercept = None
    (parent,) = slack.parents()
    kube.delete(hog)
    async with Installed(tmp_path, QUICK, environment):
        await eventually(lambda: slack.direct("U1"))
        kube.update(node("wrk-2", 2))
        await eventually(lambda: slack.thread(parent))
    async with Installed(tmp_path, QUICK, environment):
        await asyncio.sleep(2)
    assert "wrk-2 is back" in parent["text"] and "fit now on wrk-1" in slack.direct("U1")[0]["text"]
    assert len(slack.messages) == 3


def test_pages_and_selected_nodes_give_the_same_answer(cluster, gpus, monkeypatch):
    monkeypatch.setattr("bot.sources.kubernetes.source.HURRIED", HURRIED._replace(page_size=2))
    assert gpus("busy -o plain").out == BUSY
    assert gpus("busy wrk-3 --context lab -o plain").out == BUSY.splitlines(keepends=True)[1]
    assert "Did you mean wrk-3" in gpus("node wrk3").err
    assert "Did you mean lab" in gpus("--context lba").err


@pytest.mark.parametrize("form", ["json", "yaml"])
def test_what_kubectl_saves_gives_the_same_answer(cluster, gpus, form):
    saved = cluster.kubectl("get", "nodes,pods", "-A", "-o", form).stdout
    from_file = gpus("nodes -o json --file -", stdin=saved.encode()).json["nodes"]
    assert [found | {"cluster": "lab"} for found in from_file] == gpus("nodes -o json").json["nodes"]


def test_client_certificates_and_exec_plugins(cluster, gpus, monkeypatch, program):
    version = "client.authentication.k8s.io/v1"
    credential = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": cluster.token}}
    program("login", f"echo '{json.dumps(credential)}'")
    certificate = {"client-certificate": "client.crt", "client-key": "client.key"}
    for user in (certificate, {"exec": {"apiVersion": version, "command": "login", "interactiveMode": "Never"}}):
        monkeypatch.setenv("KUBECONFIG", cluster.write_kubeconfig("other", user))
        assert gpus("busy -o json").json["sources"][0]["via"] is None
        assert gpus("busy -o plain").out == BUSY


def test_it_falls_back_to_kubectl_or_prefers_oc_and_says_so(cluster, gpus, monkeypatch, program, tmp_path):
    real = shutil.which("kubectl")
    for name in ("kubectl", "oc"):
        program(name, f'exec {real} --kubeconfig {cluster.kubeconfig} "$@"')
    monkeypatch.setenv("KUBECONFIG", cluster.write_kubeconfig("expired", {"token": "expired"}))
    assert "lab via kubectl" in gpus("busy").out and gpus("busy -o plain").out == BUSY
    for client, expected in (("oc", "via oc"), ("builtin", "rejected the credentials")):
        (tmp_path / "c.toml").write_text(f'[[clusters]]\nname = "a"\nkind = "kubernetes"\nclient = "{client}"')
        assert expected in "".join(gpus("busy --config c.toml")[1:])


def test_without_the_right_to_list_pods_usage_is_unknown(cluster, gpus, monkeypatch):
    token = cluster.account("nodes-only", reading("nodes"))
    monkeypatch.setenv("KUBECONFIG", cluster.write_kubeconfig("nodes-only", {"token": token}))
    document = until(lambda: (run := gpus("nodes -o json")).status == 0 and run.json)
    assert len(document["nodes"]) == 5 and "not allowed to list pods" in document["sources"][0]["error"]
    assert gpus("free -o json").json["fits"] == []
    assert "FREE" not in gpus("busy all -o plain").out
    assert "not allowed to list resourceslices, resourceclaims" in gpus("queue").out
    doctor = gpus("doctor").out
    assert "FAIL  lab permission pods" in doctor and "Grant get, list and watch on jobs.batch" in doctor
    assert "ok    lab permission workloads.kueue.x-k8s.io: not on this cluster" in doctor


def test_an_unreachable_cluster_is_named_while_the_rest_answer(cluster, gpus, tmp_path):
    dead = cluster.write_kubeconfig("dead", {"token": "x"}, server=f"https://127.0.0.1:{free_port()}")
    both = '[[clusters]]\nname = "up"\nkind = "kubernetes"\n'
    both += f'[[clusters]]\nname = "dead"\nkind = "kubernetes"\nkubeconfig = "{dead}"'
    (tmp_path / "c.toml").write_text(both)
    document = gpus("free 4 -o json --config c.toml").json
    assert len(document["fits"]) == 2 and "Connection refused" in document["sources"][1]["error"]
    assert gpus("free cluster=dead --config c.toml").status == 1


def test_a_job_whose_pods_a_quota_refuses_is_in_the_queue_until_it_is_gone(kube, gpus):
    template = {"spec": {"containers": [container(4)], "restartPolicy": "Never"}}
    job = item("Job", "train", "capped", version="batch/v1", spec={"template": template})
    kube.create(node("n"), quota("capped", {f"requests.{GPU}": 2}))
    until(lambda: kube.items("/api/v1/resourcequotas")[0]["status"].get("used"))
    kube.create(job)
    (entry,) = until(lambda: gpus("queue -o json").json["waiting"])
    assert (entry["name"], entry["gpus"], entry["cause"]) == ("train", 4, "quota")
    assert "1 is held back by a quota, though 8 GPUs are free" in gpus("").out
    assert "would start now with 2 GPUs" in gpus("why train").out
    kube.clear("capped")
    assert gpus("queue -o json").json["waiting"] == []


async def test_after_churn_and_a_restart_the_watched_state_equals_a_fresh_list(kube):
    dice, pods, settings = random.Random(7), [], Kubernetes(name="lab")
    kube.create(*(node(f"n{n}") for n in range(6)))
    watched = KubernetesSource(settings, poll_every=1)
    watched.follow()
    await watched.fetch(Scope())

    def churn(prefix):
        for step in range(120):
            name, roll = f"n{dice.randrange(6)}", dice.random()
            if roll < 0.5 or not pods:
                pods.append(pod(f"churn/{prefix}{step}", name, dice.randrange(3), cpu=dice.randint(1, 4)))
                kube.create(pods[-1])
            elif roll < 0.65:
                kube.delete(pods.pop(dice.randrange(len(pods))))
            elif roll < 0.8:
                ended = pods.pop(dice.randrange(len(pods)))
                kube.call("PATCH", f"{kube.path(ended)}/status", {"status": {"phase": "Succeeded"}})
            else:
                changes = {"cordoned": roll > 0.95, "healthy": dice.randint(6, 8), "taints": ["a=b"] * (step % 2)}
                kube.update(node(name, **changes))

    async def agree():
        fresh = KubernetesSource(settings, poll_every=1)
        try:
            return (await watched.fetch(Scope())).nodes == (await fresh.fetch(Scope())).nodes
        except UpstreamError:
            return False
        finally:
            await fresh.close()

    async def knows_it_is_blind():
        outcome = await asyncio.gather(watched.fetch(Scope()), return_exceptions=True)
        return isinstance(outcome[0], UpstreamError)

    try:
        await asyncio.to_thread(churn, "before")
        await eventually(agree)
        kube.stop("kube-apiserver")
        await eventually(knows_it_is_blind)
        # These block the event loop, so the watches miss the restart and everything after it.
        kube.start_api_server()
        churn("after")
        await eventually(agree, 60)
    finally:
        await watched.close()


async def test_exporter_pods_are_found_by_label(kube):
    labelled = {"labels": {"app": "dcgm-exporter"}}
    kube.create(
        pod("monitoring/e", "n", 0, meta=labelled, status={"podIP": "192.0.2.7", "podIPs": [{"ip": "192.0.2.7"}]})
    )
    kube.create(pod("monitoring/other", "n", 0))
    source = KubernetesSource(Kubernetes(name="lab", exporter_selector="app=dcgm-exporter"), 1)
    assert await samplers.exporter_pods(source) == [("http://192.0.2.7:9400/metrics", "n")]
    await source.close()


def test_a_probe_runs_only_where_a_gpu_is_free_is_cleaned_up_and_is_remembered(kube, gpus):
    kube.create(node("bare", 2, {}), node("full", 1, {}), node("known"), pod("a/p", "full"))
    pods = "/api/v1/namespaces/default/pods"
    assert gpus("nodes").status == 0 and not kube.items(pods)

    with subprocess.Popen([GPUS, "nodes", "--enrich-smi", "-o", "json"], stdout=subprocess.PIPE) as run:
        (probe,) = until(lambda: [it for it in kube.items(pods) if it["spec"].get("nodeName")])
        assert (probe["spec"]["nodeName"], probe["spec"]["activeDeadlineSeconds"]) == ("bare", 120)
        ended = {"terminated": {"exitCode": 0, "message": "NVIDIA L4, 23034\nNVIDIA L4, 23034\n"}}
        status = {"phase": "Succeeded", "containerStatuses": [{"name": "probe", "image": "i", "state": ended}]}
        kube.call("PATCH", f"{pods}/{probe['metadata']['name']}/status", {"status": status})
        first = json.load(run.stdout)
    for document in (first, gpus("nodes --enrich-smi -o json").json):
        pool = next(found for found in document["nodes"] if found["name"] == "bare")["pools"][0]
        assert (pool["model"], pool["memory_mib"], pool["held"]) == ("NVIDIA L4", 23034, 0)
    assert not kube.items(pods)


@pytest.mark.parametrize("ending", ["deadline", signal.SIGINT, signal.SIGTERM])
def test_a_probe_that_never_finishes_is_cleaned_up(kube, tmp_path, ending):
    kube.create(node("bare", 2, {}))
    deadline = "3s" if ending == "deadline" else "1m"
    (tmp_path / "c.toml").write_text(f'[[clusters]]\nname = "a"\nkind = "kubernetes"\nprobe.deadline = "{deadline}"')
    with subprocess.Popen([GPUS, "nodes", "--enrich-smi", "--config", "c.toml"], stdout=subprocess.DEVNULL) as run:
        until(lambda: kube.items("/api/v1/pods"))
        if ending != "deadline":
            run.send_signal(ending)
    assert not kube.items("/api/v1/pods")
    assert (run.returncode == 0) == (ending == "deadline")


def test_the_role_grants_exactly_what_we_read():
    role = list(yaml.safe_load_all((MANIFESTS / "base/rbac.yaml").read_text()))[1]
    granted = {(rule["apiGroups"][0], name) for rule in role["rules"] for name in rule["resources"]}
    assert granted == {(kind.group, kind.plural) for kind in kinds.ALL}
    assert all(rule["verbs"] == ["get", "list", "watch"] for rule in role["rules"])


async def test_the_manifests_apply_and_their_account_is_enough(cluster, slack, tmp_path):
    assert cluster.kubectl("apply", "-k", MANIFESTS).stderr == ""  # a pod security violation would warn here
    template = cluster.call("GET", "/apis/apps/v1/namespaces/gpus/deployments/gpus")["spec"]["template"]
    cluster.call("POST", "/api/v1/namespaces/gpus/pods?dryRun=All", template | {"metadata": {"name": "bot"}})
    assert "runAsUser" not in json.dumps(template) and "fsGroup" not in json.dumps(template)

    own = {"KUBECONFIG": cluster.write_kubeconfig("bot", {"token": cluster.token_of("gpus", "gpus")})}
    config = QUICK + '[[clusters]]\nname = "prod"\nkind = "kubernetes"\nclient = "builtin"'
    async with Installed(tmp_path, config, slack.environment | own) as bot:
        await eventually(slack.parents)
        for words in ("", "free 4", "queue", "quota", "busy", "health"):
            assert "prod:" not in text_of(await slack.answer_to(words))
        doctor = await asyncio.create_subprocess_exec(
            GPUS, "doctor", "--config", bot.config, env=bot.environment, stdout=-1
        )
        assert b"It will work, with" in (await doctor.communicate())[0]


def test_every_component_builds_and_applies(kube, tmp_path):
    shutil.copytree(MANIFESTS, tmp_path / "m")
    with open(tmp_path / "m/kustomization.yaml", "a") as file:
        file.write(f"components: {[f'components/{it.name}' for it in (MANIFESTS / 'components').iterdir()]}\n")
    built = list(yaml.safe_load_all(kube.kubectl("kustomize", tmp_path / "m").stdout))
    # A ServiceMonitor needs its operator's definition, which this cluster lacks.
    known = [it for it in built if it["kind"] != "ServiceMonitor"]
    assert len(known) == len(built) - 1
    assert kube.kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all(known)).stderr == ""
    account = "--as=system:serviceaccount:gpus:gpus"
    assert kube.kubectl("auth", "can-i", "create", "pods", "-n", "gpus-probe", account).stdout == "yes\n"
