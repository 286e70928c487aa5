"""TRESBillingWeights: what each partition bills a job."""

import re
from collections.abc import Iterator, Mapping
from typing import get_args

from bot.model.rules import Billing, BillingRule
from bot.sources.slurm.gres import parse_tres
from bot.sources.slurm.records import Replies, Tree, dig, words

_WEIGHT = re.compile(r"([^,=\s\"]+)=(\d*\.?\d+(?:e[+-]?\d+)?)\.?([kmgtp]?)")


def tariffs(replies: Replies) -> list[Mapping[str, Billing]]:
    """By partition, for each rule that the cluster may go by, the cheapest first. A partition left out bills CPUs."""
    weights = {str(it.get("name")): found for it in replies.partitions if (found := _weights(it))}
    if not weights:
        return [{}]
    return [{name: Billing(own, rule) for name, own in weights.items()} for rule in _rules(replies, weights)]


def _weights(partition: Tree) -> dict[str, float]:
    """For each unit that Slurm counts in, which for memory is a MiB."""
    weights = {}
    text = str(dig(partition, "tres.billing_weights", "billing_weights") or "")
    for tres, weight, unit in _WEIGHT.findall(text.lower()):
        units = "mgtp" if tres == "mem" else " kmgtp"
        resource = next(iter(parse_tres(f"{tres}=1")), tres)
        weights[resource] = float(weight) / 1024 ** max(0, units.find(unit))
    return weights


def _rules(replies: Replies, weights: Mapping[str, Mapping[str, float]]) -> list[BillingRule]:
    """PriorityFlags says which. Where that is hidden, the rule must explain what Slurm has billed already."""
    if replies.config and "PriorityFlags" in replies.config:  # scontrol leaves it out under priority/basic
        flags = words(replies.config["PriorityFlags"].upper())
        if "MAX_TRES_GRES" in flags:
            return ["most and gres"]
        return ["most" if "MAX_TRES" in flags else "sum"]
    rules: list[BillingRule] = list(get_args(BillingRule))
    for partition, tres in _bills(replies):
        amounts = parse_tres(tres)
        if partition in weights and "billing" in amounts:
            explaining = [it for it in rules if Billing(weights[partition], it).of(amounts) == amounts["billing"]]
            rules = explaining or rules  # the weights may have changed since
        if len(rules) == 1:
            break
    return rules


def _bills(replies: Replies) -> Iterator[tuple[str, str]]:
    """Slurm bills each partition's whole hardware as it would a job."""
    for partition in replies.partitions:
        yield str(partition.get("name")), str(dig(partition, "tres.configured", "tres") or "")
    yield from dict.fromkeys((job.partition or "", job.tres_alloc_str or "") for job in replies.jobs)
