"""After a real preemption, `when` says who gets the victim's room, and the real scheduler gives it to them."""

import time
from datetime import datetime

import pytest

from bot.model.units import MINUTE
from tests.support.machine import until
from tests.support.objects import node, pod
from tests.support.oracle import is_judged, settle

GRACE = 10 * MINUTE


@pytest.mark.parametrize(("urgent_gpus", "patient_starts"), [(8, False), (6, True)])
def test_the_victims_room_goes_first_to_the_pod_that_preempted(kube, gpus, urgent_gpus, patient_starts):
    victim = pod("t/victim", "a", 8, terminationGracePeriodSeconds=GRACE)
    patient = pod("t/patient", None, 2)
    urgent = pod("t/urgent", None, urgent_gpus, priorityClassName="system-cluster-critical")

    def current(item):
        return kube.call("GET", kube.path(item))

    def starts_when_the_victim_is_gone(name):
        likely = gpus(f"when {name} -o json").json["forecasts"][0]["likely"]
        return likely is not None and datetime.fromisoformat(likely).timestamp() == pytest.approx(gone_by, abs=MINUTE)

    kube.create(node("a"), victim, patient)
    until(lambda: is_judged(current(patient)))
    kube.create(urgent)
    until(lambda: current(urgent)["status"].get("nominatedNodeName"))
    until(lambda: current(victim)["metadata"].get("deletionTimestamp"))
    gone_by = time.time() + GRACE

    assert starts_when_the_victim_is_gone("urgent")
    assert starts_when_the_victim_is_gone("patient") == patient_starts

    kube.delete(victim)  # as its kubelet would
    until(lambda: current(urgent)["spec"].get("nodeName") == "a")
    if patient_starts:
        until(lambda: current(patient)["spec"].get("nodeName") == "a")
    else:
        settle(kube)
        assert "nodeName" not in current(patient)["spec"]
