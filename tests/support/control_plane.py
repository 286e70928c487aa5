"""A real Kubernetes control plane on loopback. With no kubelet, tests set node and pod status themselves."""

import http.client
import json
import os
import re
import secrets
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from tests.support.machine import free_port, until

TOOLS = Path(os.environ.get("GPUS_KUBE_TOOLS") or Path.home() / ".cache/gpus-lab/kubernetes") / "bin"
_DRA = "/apis/resource.k8s.io/v1"
_WORK = [("/apis/batch/v1", "jobs"), ("/api/v1", "pods"), (_DRA, "resourceclaims")]


class ApiError(Exception):
    pass


class ControlPlane:
    def __init__(self, folder, *, schedule=True, like_a_cloud=False):
        """A cloud's wants each pod's service account to exist, and gives GPU pods their toleration."""
        self._like_a_cloud = like_a_cloud
        self.folder, self.port, self.token = Path(folder), free_port(), secrets.token_hex(16)
        self.url, self.ca = f"https://127.0.0.1:{self.port}", self.folder / "server.crt"
        self.kubeconfig = self.write_kubeconfig("admin", {"token": self.token})
        self._schedule, self._etcd = schedule, f"http://127.0.0.1:{free_port()}"
        self._processes, self._local, self._namespaces = {}, threading.local(), {"default"}

    def write_kubeconfig(self, name, user, server=None):
        cluster = {"server": server or self.url, "certificate-authority": str(self.ca)}
        content = {
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": name}}],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", **content}))
        return str(path)

    def __enter__(self):
        try:
            self._start_all()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in list(self._processes):
            self.stop(name)

    def _start_all(self):
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self._openssl("genrsa -out accounts.key 2048")
        self._openssl(
            "req -x509 -newkey rsa:2048 -nodes -keyout client.key -out client.crt -subj /CN=c/O=system:masters"
        )
        self._openssl(  # a question makes twenty handshakes, and RSA's are dear
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout server.key -out server.crt"
            " -subj /CN=lab -addext subjectAltName=IP:127.0.0.1,DNS:localhost"
        )
        peer = f"http://127.0.0.1:{free_port()}"
        self._start(
            "etcd",
            f"--data-dir etcd --listen-client-urls {self._etcd} --advertise-client-urls {self._etcd}",
            f"--listen-peer-urls {peer} --initial-advertise-peer-urls {peer}",
            f"--initial-cluster default={peer}",
            "--quota-backend-bytes 8000000000 --unsafe-no-fsync",
        )
        self.start_api_server()
        if self._schedule:
            self._start("kube-scheduler", self._as_a_client)
            controllers = "resourcequota-controller,resourceclaim-controller,job-controller"
            self._start("kube-controller-manager", self._as_a_client, f"--controllers {controllers}")

    @property
    def _as_a_client(self):
        quick = "--kube-api-qps 1000 --kube-api-burst 1000"
        return f"--kubeconfig {self.kubeconfig} --leader-elect=false --secure-port 0 {quick}"

    @contextmanager
    def controllers(self, *names, options=""):
        """For a while: other tests write what these would."""
        chosen = f"--controllers {','.join(names)}"
        self._start("more-controllers", self._as_a_client, chosen, options, program="kube-controller-manager")
        try:
            yield
        finally:
            self.stop("more-controllers")

    def start_api_server(self):
        self._start(
            "kube-apiserver",
            f"--etcd-servers {self._etcd} --bind-address 127.0.0.1 --advertise-address 127.0.0.1",
            f"--secure-port {self.port} --endpoint-reconciler-type none --enable-priority-and-fairness=false",
            "--tls-cert-file server.crt --tls-private-key-file server.key",
            "--token-auth-file tokens.csv --client-ca-file client.crt --authorization-mode RBAC",
            "--service-cluster-ip-range 10.96.0.0/24 --service-account-issuer lab",
            "--service-account-key-file accounts.key --service-account-signing-key-file accounts.key",
            # With no kubelet to clear it, its taint would mark every new node not ready.
            "--disable-admission-plugins TaintNodesByCondition" + ",ServiceAccount" * (not self._like_a_cloud),
            "--enable-admission-plugins ExtendedResourceToleration" * self._like_a_cloud,
        )
        until(self._is_ready, timeout=120)

    def stop(self, name):
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def _openssl(self, arguments):
        subprocess.run(["openssl", *arguments.split()], cwd=self.folder, check=True, capture_output=True)

    def _start(self, name, *arguments, program=None):
        with open(self.folder / f"{name}.log", "ab") as log:
            argv = [TOOLS / (program or name), *" ".join(arguments).split()]
            environment = os.environ | {"GOGC": "400"}  # more memory, for less time on garbage
            self._processes[name] = subprocess.Popen(argv, cwd=self.folder, env=environment, stdout=log, stderr=log)

    def _is_ready(self):
        try:
            return self.raw("GET", "/readyz") == b"ok" and self.call("GET", "/api/v1/namespaces/default")
        except (OSError, ApiError, http.client.HTTPException):
            return False

    def raw(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        link, last_used = vars(self._local).pop("link", (None, 0))
        if link is None or time.monotonic() - last_used > 30:  # the server closes idle connections
            tls = ssl.create_default_context(cafile=self.ca)
            link = http.client.HTTPSConnection("127.0.0.1", self.port, context=tls, timeout=120)
        link.request(method, path, None if body is None else json.dumps(body), headers)
        reply = link.getresponse()
        content, self._local.link = reply.read(), (link, time.monotonic())
        if reply.status >= 300:
            raise ApiError(f"{method} {path}: {reply.status} {content[:500]}")
        return content

    def call(self, method, path, body=None):
        return json.loads(self.raw(method, path, body))

    def kubectl(self, *arguments, stdin=None):
        argv = [TOOLS / "kubectl", "--kubeconfig", self.kubeconfig, "--cache-dir", self.folder / "cache", *arguments]
        done = subprocess.run(argv, input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    def path(self, item, *, named=True):
        meta, version = item["metadata"], item["apiVersion"]
        namespace = f"/namespaces/{meta['namespace']}" if "namespace" in meta else ""
        plural = re.sub("ys$", "ies", re.sub("sss$", "sses", item["kind"].lower() + "s"))
        return f"/api{'s' * ('/' in version)}/{version}{namespace}/{plural}" + f"/{meta['name']}" * named

    def namespace(self, name, labels=None):
        if name not in self._namespaces:
            self._namespaces.add(name)
            self.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})

    def create(self, *items):
        def one(item):
            self.call("POST", self.path(item, named=False), item)
            bound = item["kind"] == "Pod" and "nodeName" in item["spec"]
            if "status" in item and (bound or item["kind"] not in ("Node", "Pod", "ResourceQuota")):
                self.call("PATCH", f"{self.path(item)}/status", {"status": item["status"]})

        for item in items:
            self.namespace(item["metadata"].get("namespace", "default"))
        with ThreadPoolExecutor(8 if len(items) > 20 else 1) as pool:
            list(pool.map(one, items))

    def update(self, item):
        self.call("PATCH", self.path(item), {"spec": item["spec"]})
        self.call("PATCH", f"{self.path(item)}/status", {"status": item["status"]})

    def delete(self, item):
        self.call("DELETE", f"{self.path(item)}?gracePeriodSeconds=0")

    def items(self, path):
        return self.call("GET", path)["items"]

    def clear(self, namespace):
        for base, plural in _WORK:
            self._delete_all(base, plural, namespace)

    def _delete_all(self, base, plural, namespace):
        path = f"{base}/namespaces/{namespace}/{plural}"
        self.call("DELETE", f"{path}?gracePeriodSeconds=0&propagationPolicy=Background")
        for stuck in self.items(path):
            try:
                self.call("PATCH", f"{path}/{stuck['metadata']['name']}", {"metadata": {"finalizers": None}})
            except ApiError as error:
                assert " 404 " in str(error)

    def wipe(self):
        """Namespaces stay, and there may be hundreds, so it goes only to those that have something."""
        others = [("/api/v1", "resourcequotas"), ("/api/v1", "events"), (_DRA, "resourceclaimtemplates")]
        for base, plural in (*_WORK, *others):
            in_use = {item["metadata"]["namespace"] for item in self.items(f"{base}/{plural}")}
            for namespace in in_use & self._namespaces:
                self._delete_all(base, plural, namespace)
        for path in ("/api/v1/nodes", f"{_DRA}/resourceslices", f"{_DRA}/deviceclasses"):
            self.call("DELETE", path)

    def account(self, name, rules):
        """The token of a new service account with only these rights."""
        rbac = "/apis/rbac.authorization.k8s.io/v1"
        self.call("POST", "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": name}})
        self.call("POST", f"{rbac}/clusterroles", {"metadata": {"name": name}, "rules": rules})
        subject = {"kind": "ServiceAccount", "name": name, "namespace": "default"}
        binding = {"metadata": {"name": name}, "subjects": [subject], "roleRef": {"kind": "ClusterRole", "name": name}}
        self.call("POST", f"{rbac}/clusterrolebindings", binding)
        return self.token_of("default", name)

    def token_of(self, namespace, name):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        return self.call("POST", path, {"spec": {}})["status"]["token"]
