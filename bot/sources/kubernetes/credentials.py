"""Load credentials with the official client, and keep none of its models."""

import math
import os
import ssl
import threading
import time
from concurrent.futures import Future
from typing import NamedTuple

import yaml
from kubernetes import config as loaders
from kubernetes.client import Configuration

from bot.config import Kubernetes
from bot.errors import UpstreamError
from bot.model.text import clip
from bot.model.units import MINUTE
from bot.sources.http import proxy_for
from bot.sources.kubernetes import kubeconfig

# The kubelet rotates a pod's token, and the API server marks each request with the old one as stale.
_TOKEN_FILE_LASTS = MINUTE


class Unauthenticated(UpstreamError):
    pass


class Credentials(NamedTuple):
    server: str
    headers: dict[str, str]
    tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None
    renew_at: float  # on the monotonic clock

    @property
    def is_due_for_renewal(self) -> bool:
        return time.monotonic() >= self.renew_at


def load_in_background(settings: Kubernetes) -> Future[Credentials]:
    """On a daemon thread: a login plugin can hang for ever, and must not keep us from exiting."""
    future: Future[Credentials] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(_load(settings))
        except UpstreamError as error:
            future.set_exception(error)
        except yaml.YAMLError:  # its message would quote the file, tokens and all
            future.set_exception(Unauthenticated("the kubeconfig is not valid YAML"))
        except Exception as error:  # the loader raises whatever its plugins and parsers do
            future.set_exception(Unauthenticated(f"can't load the credentials: {clip(str(error), 200)}"))

    threading.Thread(target=run, daemon=True).start()
    return future


def _load(settings: Kubernetes) -> Credentials:
    client = Configuration()
    client.proxy = None  # it takes one from the environment, by other rules than kubectl's
    if kubeconfig.in_cluster() and not settings.kubeconfig and not settings.context:
        loaders.load_incluster_config(client)
        has_token_file = True
    else:
        if not (files := kubeconfig.existing_files(settings.kubeconfig)):
            raise UpstreamError(f"no kubeconfig at {settings.kubeconfig or '$KUBECONFIG or ~/.kube/config'}")
        context = kubeconfig.find_context(settings.kubeconfig, settings.context)
        if context.name is None:
            raise UpstreamError("the kubeconfig is unreadable or has no current context")
        loaders.load_kube_config(os.pathsep.join(files), context.name, client)
        has_token_file = context.has_token_file
        # When a plugin fails, the loader logs it and carries on anonymously.
        if context.has_plugin and not client.api_key and not client.cert_file:
            raise Unauthenticated("the kubeconfig's login plugin gave no credentials")

    tls = ssl.create_default_context(cafile=client.ssl_ca_cert)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # on since Python 3.13; older cluster CAs fail it
    if not client.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if client.cert_file:
        tls.load_cert_chain(client.cert_file, client.key_file)
    server = client.host.rstrip("/")
    headers = {"Authorization": token.strip()} if (token := next(iter(client.api_key.values()), None)) else {}
    renew_at = time.monotonic() + _TOKEN_FILE_LASTS if has_token_file else math.inf
    return Credentials(server, headers, tls, client.tls_server_name, client.proxy or proxy_for(server), renew_at)
