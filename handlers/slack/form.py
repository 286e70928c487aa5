"""The "Find GPUs…" form: the clusters' real choices, and the command that they add up to."""

from collections.abc import Iterable

from bot.errors import InputError
from bot.languages import tr, tr_as
from bot.model.hardware import short_name
from bot.model.text import clip
from bot.questions.context import Context
from bot.questions.parsing.grammar import parse
from bot.questions.parsing.job_words import MAX_COUNT
from handlers.slack.elements import MAX_OPTION_VALUE, MAX_OPTIONS, Json, label

CALLBACK = "find_gpus"  # of the shortcut in the app's manifest too

_MAX_TITLE = 24
_WORDS = ("gpus", "model")
_OPTIONS = ("nodes", "same", "time", "partition", "cluster")


def view(context: Context) -> Json:
    clusters = context.clusters
    models = {short_name(model).lower() for cluster in clusters for model in cluster.names.models}
    levels = {level for cluster in clusters for level in cluster.snapshot.topology}
    partitions = {name for cluster in clusters for name in cluster.names.partitions}
    cluster_names = context.asked_clusters if len(context.asked_clusters) > 1 else ()
    inputs = [
        _input("gpus", tr("GPUs on each node"), _number(), optional=False),
        _input("model", tr("Model"), _select(models, tr("Any model"))),
        _input("nodes", tr("Nodes"), _number()),
        _input("same", tr("All in one"), _select(levels, tr("Anywhere"))),
        _input("time", tr("Time limit, as in 4h"), {"type": "plain_text_input", "max_length": 40}),
        _input("partition", tr("Partition"), _select(partitions, tr("Anywhere"))),
        _input("cluster", tr("Cluster"), _select(cluster_names, tr("Anywhere"))),
    ]
    return {
        "type": "modal",
        "callback_id": CALLBACK,
        "title": label(clip(tr("Find GPUs"), _MAX_TITLE)),
        "submit": label(clip(tr_as("button", "Find"), _MAX_TITLE)),
        "blocks": [block for block in inputs if block["element"]],
    }


def command_in(submitted: Json) -> tuple[str, dict[str, str]]:
    """The command that the form adds up to, and what is wrong with each of its fields."""
    words, errors = ["free"], {}
    for name in (*_WORDS, *_OPTIONS):
        field = submitted["state"]["values"].get(name, {}).get(name, {})
        value = field.get("value") or (field.get("selected_option") or {}).get("value")
        if not value or (name == "nodes" and value == "1"):
            continue
        if name == "time":
            value = "".join(value.split())
        words.append(value if name in _WORDS else f"{name}={value}")
        try:
            parse(f"free {words[-1]}")
        except InputError as error:
            errors[name] = str(error)
    return " ".join(words), errors


def _input(name: str, title: str, element: Json, optional: bool = True) -> Json:
    element = element and element | {"action_id": name}
    return {"type": "input", "block_id": name, "label": label(title), "optional": optional, "element": element}


def _number() -> Json:
    bounds = {"min_value": "1", "max_value": str(MAX_COUNT), "initial_value": "1"}
    return {"type": "number_input", "is_decimal_allowed": False, **bounds}


def _select(values: Iterable[str], placeholder: str) -> Json:
    """Empty if there is nothing to choose, and then the form leaves the field out."""
    usable = sorted(value for value in values if 0 < len(value) <= MAX_OPTION_VALUE)[:MAX_OPTIONS]
    options = [{"text": label(value), "value": value} for value in usable]
    return {"type": "static_select", "placeholder": label(placeholder), "options": options} if options else {}
