"""What is wrong with a job's volume claim (`bot.model.volumes`), in words."""

from bot.languages import mark, tr
from bot.model.volumes import Problem, VolumeProblem
from bot.wording.amounts import listing

_PROBLEMS: dict[Problem, str] = {
    "missing": mark("its namespace has no volume (PVC) {claim}"),
    "deleted": mark("its volume {claim} is being deleted"),
    "lost": mark("its volume {claim} has lost its disk"),
    "no_class": mark("its volume {claim} needs the storage class {name}, which doesn't exist"),
    "no_volume": mark("no free disk suits its volume {claim}, and the storage class {name} won't make one"),
    "too_few_volumes": mark("each pod needs its own disk for {claim}, and too few are free"),
    "unbound": mark("its volume {claim} is still waiting for a disk"),
    "over_quota": mark("the quota {name} leaves too little storage for its new volume {claim}"),
    "out_of_reach": mark("its volume {claim} can be used only on other nodes"),
    "not_offered": mark("its volume {claim} can be made only on other nodes"),
    "node_is_full": mark("the node can't attach another disk for its volume {claim}"),
    "on_another_node": mark("its volume {claim} is ReadWriteOnce, and {name} uses it on another node"),
    "with_another_pod": mark("its volume {claim} is ReadWriteOncePod, and {name} is using it"),
    "for_one_node": mark(
        "its pods would hang: they need several nodes, and the volume {claim} is ReadWriteOnce; use ReadWriteMany"
    ),
    "for_one_pod": mark("its pods share the volume {claim}, which only one pod can use (ReadWriteOncePod)"),
}


def volume_text(reason: VolumeProblem, nodes: str) -> str:
    """`nodes` says which could use the volume, where that is short."""
    if reason.problem == "no_volume" and not reason.name:
        return tr("no free disk suits its volume {claim}; give it a storage class", claim=reason.claim)
    text = tr(_PROBLEMS[reason.problem], claim=reason.claim, name=reason.name)
    if reason.near:
        return tr("{reason} (did you mean {names}?)", reason=text, names=listing(reason.near, 3, "or"))
    return f"{text} ({nodes})" if nodes else text
