"""Where the cluster's credentials are. Light enough to import before we know that we need a client."""

import os
from typing import Any, NamedTuple


class Context(NamedTuple):
    name: str | None
    namespace: str
    has_plugin: bool  # its user authenticates through a program or a provider
    has_token_file: bool


def in_cluster() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ and os.path.exists(
        "/var/run/secrets/kubernetes.io/serviceaccount/token"
    )


def existing_files(configured: str | None) -> list[str]:
    paths = (configured or os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    return [path for path in map(os.path.expanduser, paths) if os.path.exists(path)]


def context_names(configured: str | None) -> list[str]:
    return list(_merged(_contents(configured), "context"))


def find_context(configured: str | None, name: str | None) -> Context:
    """As kubectl merges files, the first to set a value wins. The Python client lets the last win."""
    files = _contents(configured)
    name = name or next((str(file["current-context"]) for file in files if file.get("current-context")), None)
    context = _merged(files, "context").get(name or "", {})
    user = _merged(files, "user").get(context.get("user", ""), {})
    has_plugin = "exec" in user or "auth-provider" in user
    return Context(name, context.get("namespace") or "default", has_plugin, "tokenFile" in user)


def _contents(configured: str | None) -> list[dict[str, Any]]:
    import yaml  # late, since a bot with only Slurm never needs it

    contents = []
    for path in existing_files(configured):
        try:
            with open(path, "rb") as file:
                contents.append(yaml.safe_load(file))
        except (OSError, yaml.YAMLError):
            continue  # loading the credentials reports it
    return [content for content in contents if isinstance(content, dict)]


def _merged(files: list[dict[str, Any]], section: str) -> dict[str, dict[str, Any]]:
    entries = [entry for file in reversed(files) for entry in file.get(f"{section}s") or []]
    return {str(entry.get("name")): entry.get(section) or {} for entry in entries if isinstance(entry, dict)}
