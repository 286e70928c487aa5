"""The chart, on a real API server under the restricted pod standard. There is no kubelet, so its pod never runs."""

import asyncio
import base64
import json
import os
import re
import shutil
import subprocess
import warnings
from pathlib import Path

import aiohttp
import pytest
import yaml

from bot.sources.config_file import load_config
from tests.support.block_kit import text_of
from tests.support.bots import Installed
from tests.support.control_plane import TOOLS
from tests.support.machine import GPUS, eventually, isolated_environment
from tests.support.objects import item, node, pod
from tests.support.prometheus import running_prometheus

MANIFESTS = Path(__file__).parents[2] / "manifests"
APPS = "/apis/apps/v1/namespaces/bots"


def helm(*arguments, fails=False):
    done = subprocess.run([TOOLS / "helm", "--namespace", "bots", *arguments], capture_output=True, text=True)
    assert bool(done.returncode) == fails and "PodSecurity" not in done.stderr, done.stderr
    return done.stdout + done.stderr


def in_a_pod(kube):
    """What to start the bot under, and with which variables, for it to find the chart's account as a pod would."""
    token = kube.token_of("bots", "gpus")
    own_mounts = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    if subprocess.run([*own_mounts, "mount -t tmpfs none /var/run"], capture_output=True).returncode:
        warnings.warn("no mount namespaces here, so the account's token comes from a kubeconfig", stacklevel=1)
        return [], {"KUBECONFIG": kube.write_kubeconfig("chart", {"token": token})}
    Path("token").write_text(token)
    account = "/var/run/secrets/kubernetes.io/serviceaccount"
    mount = f"mount -t tmpfs none /var/run; mkdir -p {account}; cp token {account}; cp {kube.ca} {account}/ca.crt"
    server = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": kube.url.rpartition(":")[2]}
    return [*own_mounts, f'{mount}; exec "$@"', "sh"], server | {"KUBECONFIG": os.devnull}


def admitted_pod(kube, owner=f"{APPS}/deployments/gpus"):
    template = kube.call("GET", owner)["spec"]["template"]
    template["metadata"]["name"] = "bot"
    return kube.call("POST", "/api/v1/namespaces/bots/pods?dryRun=All", template)["spec"]


def config_in(kube):
    Path("chart.toml").write_text(kube.call("GET", "/api/v1/namespaces/bots/configmaps/gpus")["data"]["gpus.toml"])
    return load_config("chart.toml")


async def test_install_upgrade_and_remove(kube, slack, tmp_path):
    restricted = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    kube.create(item("Namespace", "bots", meta={"labels": restricted}), node("wrk-1"))
    helm("install", "gpus", MANIFESTS / "helm")
    assert admitted_pod(kube)["securityContext"]["fsGroup"] and config_in(kube).state.endswith(".db")
    (role,) = (it for it in kube.items("/apis/rbac.authorization.k8s.io/v1/clusterroles") if "gpus-bots" in str(it))
    assert role["rules"] == list(yaml.safe_load_all((MANIFESTS / "base/rbac.yaml").read_text()))[1]["rules"]

    base = list(yaml.safe_load_all((MANIFESTS / "base/deployment.yaml").read_text()))[1]["spec"]["template"]["spec"]
    for key in ("args", "envFrom"):
        assert admitted_pod(kube)["containers"][0][key] == base["containers"][0][key]
    assert admitted_pod(kube)["affinity"] == base["affinity"]

    wrapper, variables = in_a_pod(kube)
    async with Installed(tmp_path, "", slack.environment | variables, under=wrapper):
        for words in ("free 4", "queue", "quota", "impact wrk-1"):
            assert "lab:" not in text_of(await slack.answer_to(words))
        assert "4 GPUs fit now on wrk-1" in text_of(await slack.answer_to("free 4"))

    helm("upgrade", "gpus", MANIFESTS / "helm", "--set", "slack.enabled=false")
    shutil.copytree(MANIFESTS, "m")
    with open("m/kustomization.yaml", "a") as file:
        file.write("components: [components/no-slack]\n")
    (kustomized,) = (
        it for it in yaml.safe_load_all(kube.kubectl("kustomize", "m").stdout) if it["kind"] == "Deployment"
    )
    for spec in (admitted_pod(kube), kustomized["spec"]["template"]["spec"]):
        assert spec["containers"][0]["args"] == ["serve", "--no-slack"] and "gpus-slack" not in str(spec)

    assert "needs postgresql.url" in helm("upgrade", "gpus", MANIFESTS / "helm", "--set", "replicas=2", fails=True)
    assert "replica" in helm("upgrade", "gpus", MANIFESTS / "helm", "--set", "replica=2", fails=True)
    url = "postgresql://gpus@db/gpus"
    values = {
        "replicas": 2,
        "openshift": True,
        "secretFiles": ["api"],
        "postgresql": {"url": url, "existingSecret": "db"},
    }
    Path("values.json").write_text(json.dumps(values))
    upgrade = ("upgrade", "gpus", MANIFESTS / "helm", "--values", "values.json")
    assert "would repeat every open notice" in helm(*upgrade, fails=True)
    assert "out of the config" in helm(
        *upgrade, "--set-file", f"config={MANIFESTS}/gpus.toml", "--set", "replicas=0", fails=True
    )
    helm(*upgrade, "--set", "replicas=0,postgresql.copyVolume=true")
    (copy,) = admitted_pod(kube, "/apis/batch/v1/namespaces/bots/jobs/gpus-copy")["containers"]
    assert copy["args"] == ["state", "copy", "/var/lib/gpus/gpus.db", url] and copy["env"][0]["name"] == "PGPASSWORD"
    assert "has not succeeded" in helm(*upgrade, fails=True)
    kube.call("PATCH", "/apis/batch/v1/namespaces/bots/jobs/gpus-copy/status", {"status": {"succeeded": 1}})
    helm(*upgrade)
    spec = admitted_pod(kube)
    assert (
        "fsGroup" not in spec["securityContext"] and spec["topologySpreadConstraints"] and config_in(kube).state == url
    )
    assert kube.items("/apis/policy/v1/namespaces/bots/poddisruptionbudgets")
    monitored = helm(
        "template",
        "gpus",
        MANIFESTS / "helm",
        "--set",
        "serviceMonitor.enabled=true,serviceMonitor.labels.release=ours",
    )
    (monitor,) = (it for it in yaml.safe_load_all(monitored) if it and it["kind"] == "ServiceMonitor")
    assert monitor["metadata"]["labels"]["release"] == "ours"

    helm("uninstall", "gpus")
    assert not kube.items(f"{APPS}/deployments") and kube.items("/api/v1/namespaces/bots/persistentvolumeclaims")


def token_in(kube, namespace):
    return base64.b64decode(kube.call("GET", f"/api/v1/namespaces/{namespace}/secrets/gpus-metrics")["data"]["token"])


def monitored_by_the_chart(kube):
    """What it applies, with a restricted cluster."""
    config = '[[clusters]]\nname = "prod"\nkind = "kubernetes"\nmembers = ["U1"]'
    values = {"config": config, "serviceMonitor": {"enabled": True, "clusters": ["prod"]}}
    Path("values.json").write_text(json.dumps(values))
    helm("install", "gpus", MANIFESTS / "helm", "--create-namespace", "--values", "values.json")
    first = token_in(kube, "bots")
    helm("upgrade", "gpus", MANIFESTS / "helm", "--values", "values.json")
    assert token_in(kube, "bots") == first and len(first) > 32
    objects = list(yaml.safe_load_all(helm("get", "manifest", "gpus")))
    helm("uninstall", "gpus")
    return objects


def monitored_by_kustomize(kube):
    """By the steps in the docs."""
    shutil.copytree(MANIFESTS, "m")
    config, tokens = Path("m/gpus.toml").read_text().split("# [[api.tokens]]")
    Path("m/gpus.toml").write_text(f"{config}[[api.tokens]]{tokens.replace('# ', '')}")
    with open("m/kustomization.yaml", "a") as file:
        file.write("components: [components/monitoring]\n")
    secret = "create secret generic gpus-metrics --from-literal token=s3cret --dry-run=client -o yaml"
    return [
        *yaml.safe_load_all(kube.kubectl("kustomize", "m").stdout),
        yaml.safe_load(kube.kubectl(*secret.split()).stdout),
    ]


@pytest.fixture
def service_monitors(kube):
    """The kind, without its operator."""
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": anything}],
    }
    name = "servicemonitors.monitoring.coreos.com"
    kind = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name}}
    kube.kubectl("apply", "-f", "-", stdin=json.dumps(kind | {"spec": spec}))
    kube.kubectl("wait", "--for=condition=established", f"crd/{name}")
    yield
    kube.kubectl("delete", "crd", name)


@pytest.mark.parametrize("install", [monitored_by_the_chart, monitored_by_kustomize])
async def test_the_service_monitor_has_the_token_that_the_bot_expects(kube, slack, tmp_path, service_monitors, install):
    objects = {it["kind"]: it for it in install(kube) if it}
    secret = objects["Secret"]

    # As the kubelet would mount it
    spec = objects["Deployment"]["spec"]["template"]["spec"]
    (volume,) = (it for it in spec["volumes"] if it.get("secret", {}).get("secretName") == secret["metadata"]["name"])
    (mount,) = (it for it in spec["containers"][0]["volumeMounts"] if it["name"] == volume["name"])
    for key, value in secret["data"].items():
        Path(key).write_bytes(base64.b64decode(value))
    config = objects["ConfigMap"]["data"]["gpus.toml"].replace(mount["mountPath"], str(tmp_path))
    config = re.sub(r"(?m)^(state|listen) = .*", "", config)

    # As the operator would configure Prometheus
    credentials = objects["ServiceMonitor"]["spec"]["endpoints"][0]["authorization"]["credentials"]
    assert credentials["name"] == secret["metadata"]["name"]
    job = {"job_name": "gpus", "scrape_interval": "1s"}
    job["authorization"] = {"credentials_file": str(tmp_path / credentials["key"])}

    async def teams(url):
        async with aiohttp.request("GET", f"{url}/api/v1/query", params={"query": "gpus_held"}) as response:
            return [row["metric"].get("team") for row in (await response.json())["data"]["result"]]

    kube.create(node("wrk-1"), pod("vision/train", "wrk-1", 2))
    (tmp_path / "prometheus").mkdir()
    async with Installed(tmp_path, config, slack.environment | {"KUBECONFIG": kube.kubeconfig}) as bot:
        job["static_configs"] = [{"targets": [f"127.0.0.1:{bot.port}"]}]
        with running_prometheus(tmp_path / "prometheus", "# EOF\n", json.dumps({"scrape_configs": [job]})) as url:
            assert await eventually(lambda: teams(url), 60) == ["vision"]


async def test_init_finds_the_context_prometheus_and_a_channel(kube, slack):
    async def init(*options):
        environment = isolated_environment() | slack.environment | {"SLACK_APP_TOKEN": ""}
        process = await asyncio.create_subprocess_exec(
            GPUS, "init", "--kubeconfig", kube.kubeconfig, *options, env=environment, stderr=-1
        )
        return (await process.communicate())[1].decode()

    ports = {"ports": [{"name": "web", "port": 9090}]}
    kube.create(item("Service", "prometheus-operated", "monitoring", spec=ports))
    assert "Did you mean notices" in await init("--channel", "notcies") and not await init("--channel", "#notices")
    config = load_config("gpus.toml")
    assert (config.clusters[0].context, config.notices.channel) == ("lab", "CNOTICES")
    assert config.clusters[0].kubeconfig == str(kube.kubeconfig)
    assert "http://prometheus-operated.monitoring:9090" in Path("gpus.toml").read_text()
    assert "exists already" in await init()
