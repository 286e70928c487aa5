"""The parts of a pod's status that only a kubelet writes."""

from tests.support.objects import stamp


def terminated(code, at, reason=None, message="", name="main", **more):
    reason = reason or ("Error" if code else "Completed")
    detail = {"exitCode": code, "reason": reason, "message": message, "finishedAt": stamp(at)}
    return _container(name, {"terminated": detail}) | more


def running(at, name="main", **more):
    return _container(name, {"running": {"startedAt": stamp(at)}}) | {"ready": True} | more


def backing_off(last, restarts):
    state = {"waiting": {"reason": "CrashLoopBackOff"}}
    return last | {"state": state, "lastState": last["state"], "restartCount": restarts}


def ended(*containers, **more):
    has_failed = more.get("reason") or any(it["state"]["terminated"]["exitCode"] for it in containers)
    return {"phase": "Failed" if has_failed else "Succeeded", "containerStatuses": list(containers), **more}


def _container(name, state):
    return {"name": name, "state": state, "ready": False, "restartCount": 0, "image": "image", "imageID": ""}
