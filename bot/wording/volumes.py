"""What is wrong with a job's volume claim (`bot.model.volumes`), in words."""

from bot.languages import mark, tr
from bot.model.volumes import Problem, VolumeProblem
from bot.wording.amounts import listing

_PROBLEMS: dict[Problem, str] = {
    "missing": mark("its namespace has no volume claim {claim}"),
    "deleted": mark("its volume claim {claim} is being deleted"),
    "lost": mark("its volume claim {claim} has lost its volume"),
    "no_class": mark("its volume claim {claim} needs the storage class {name}, which doesn't exist"),
    "no_volume": mark("no free volume suits its claim {claim}, and the storage class {name} won't make one"),
    "too_few_volumes": mark("each pod needs a volume like that of its claim {claim}, and too few are free"),
    "unbound": mark("its volume claim {claim} is still waiting for a volume"),
    "over_quota": mark("the quota {name} leaves too little storage for its new claim {claim}"),
    "out_of_reach": mark("the volume of its claim {claim} can be used only on other nodes"),
    "not_offered": mark("its claim {claim} can get a volume only on other nodes"),
    "node_is_full": mark("the node can't attach enough volumes for its claim {claim}"),
    "on_another_node": mark("its volume claim {claim} is ReadWriteOnce, and {name} has it on another node"),
    "with_another_pod": mark("its volume claim {claim} is ReadWriteOncePod, and {name} has it"),
    "for_one_node": mark(
        "its pods need several nodes but share the ReadWriteOnce claim {claim}, "
        "so they would be scheduled and then hang; use ReadWriteMany"
    ),
    "for_one_pod": mark("its pods share the ReadWriteOncePod claim {claim}, which only one pod can use"),
}


def volume_text(reason: VolumeProblem, nodes: str) -> str:
    """`nodes` says which could use the volume, where that is short."""
    if reason.problem == "no_volume" and not reason.name:
        return tr("no free volume suits its claim {claim}, which has no storage class to make one", claim=reason.claim)
    text = tr(_PROBLEMS[reason.problem], claim=reason.claim, name=reason.name)
    if reason.near:
        return tr("{reason} (did you mean {names}?)", reason=text, names=listing(reason.near, 3, "or"))
    return f"{text} ({nodes})" if nodes else text
