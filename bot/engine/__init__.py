"""Does a job start, and where?

A job goes through `gates/` (may it run at all), `filters/` (may a member use this node) and `placement/` (all members
together). `verdicts.judge` is that whole way, with reasons, and `fitting.find_placement` the quick way, without.

    a rule of quotas             gates/quotas.py
    a rule of partitions         gates/partitions.py
    a gate of one scheduler      gates/passing.py, and its name in that scheduler's `Profile`
    a rule about one node        filters/checks.py, likewise
    a rule of Kueue's            gates/kueue/
    whom a job may preempt       victims.py
    which nodes to advise        preferring.py
    a sweep's tasks at once      tasks.py
"""

from bot.engine import copies
from bot.engine.alike import demands_of, demands_when_empty, without_its_size
from bot.engine.empty import emptied, empty_node, from_the_start, grouped_by_kind
from bot.engine.filters.capacity import Needs, usable_gpus
from bot.engine.filters.node_filter import pools_that_let_in
from bot.engine.fitting import find_placement, fits_when_empty, never_fitting, which_fit_when_empty
from bot.engine.gates.gang_queues import set_aside_against, set_aside_under
from bot.engine.gates.kueue.deciding import preempted_by_its_queue, waits_within_its_quota
from bot.engine.gates.kueue.flavors import taints_of_flavors
from bot.engine.gates.kueue.later import let_in_later
from bot.engine.gates.quotas import binding_quotas, charges
from bot.engine.gates.volumes import place_of, with_its_volumes
from bot.engine.placement.placing import Placement
from bot.engine.preferring import Risks, can_be_steered, on_the_safest_nodes, risk_of
from bot.engine.survey import node_order, offers_and_refusals
from bot.engine.tasks import AtOnce, Cap, tasks_at_once
from bot.engine.verdicts import Judgement, judge, never_because, not_judged
from bot.engine.victims import NO_HARM, Harm, VictimChooser, least_harm_on, least_harms

__all__ = [
    "NO_HARM",
    "AtOnce",
    "Cap",
    "Harm",
    "Judgement",
    "Needs",
    "Placement",
    "Risks",
    "VictimChooser",
    "binding_quotas",
    "can_be_steered",
    "charges",
    "copies",
    "demands_of",
    "demands_when_empty",
    "emptied",
    "empty_node",
    "find_placement",
    "fits_when_empty",
    "from_the_start",
    "grouped_by_kind",
    "judge",
    "least_harm_on",
    "least_harms",
    "let_in_later",
    "never_because",
    "never_fitting",
    "node_order",
    "not_judged",
    "offers_and_refusals",
    "on_the_safest_nodes",
    "place_of",
    "pools_that_let_in",
    "preempted_by_its_queue",
    "risk_of",
    "set_aside_against",
    "set_aside_under",
    "taints_of_flavors",
    "tasks_at_once",
    "usable_gpus",
    "waits_within_its_quota",
    "which_fit_when_empty",
    "with_its_volumes",
    "without_its_size",
]
