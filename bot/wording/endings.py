"""Why a job ended, in words."""

from bot.languages import mark, tr
from bot.model.endings import BEFORE_IT_BEGAN, Ending
from bot.status import Diagnosis
from bot.wording.statuses import trouble_text

_ENDINGS = {
    # Translators: a verb that follows a job's name.
    "COMPLETED": mark("finished"),
    # Translators: a verb that follows a job's name.
    "FAILED": mark("failed"),
    "CANCELLED": mark("was cancelled"),
    "TIMEOUT": mark("ran out of time"),
    "OUT_OF_MEMORY": mark("ran out of memory"),
    "NODE_FAIL": mark("was lost with its node"),
    "BOOT_FAIL": mark("failed to boot its node"),
    "PREEMPTED": mark("was preempted"),
    "EVICTED": mark("was evicted"),
    "REFUSED": mark("was refused by its node"),
    "REQUEUED": mark("was stopped and put back in the queue, as after a preemption"),
    "GONE": mark("ended, or was removed"),
    "DEADLINE": mark("missed its deadline"),
}
_SIGNALS = {  # by Linux's numbers, wherever this runs
    1: ("SIGHUP", mark("lost its terminal")),
    2: ("SIGINT", mark("was interrupted")),
    3: ("SIGQUIT", mark("was told to quit")),
    4: ("SIGILL", mark("crashed on an illegal instruction")),
    6: ("SIGABRT", mark("aborted")),
    7: ("SIGBUS", mark("crashed with a bus error")),
    8: ("SIGFPE", mark("crashed with an arithmetic error")),
    9: ("SIGKILL", mark("was killed")),
    10: ("SIGUSR1", mark("was stopped by a signal that it doesn't handle")),
    11: ("SIGSEGV", mark("crashed with a segmentation fault")),
    12: ("SIGUSR2", mark("was stopped by a signal that it doesn't handle")),
    13: ("SIGPIPE", mark("wrote to a closed pipe")),
    15: ("SIGTERM", mark("was terminated")),
    24: ("SIGXCPU", mark("used up its CPU time")),
    25: ("SIGXFSZ", mark("wrote too large a file")),
}
_REASONS = {
    BEFORE_IT_BEGAN: mark("It was an init container that ran out, so raise the limit of that one."),
    "BackoffLimitExceeded": mark("It has used up its retries (BackoffLimitExceeded)."),
    "EvictionByEvictionAPI": mark("It was asked to leave its node, as in a drain."),
    "DeletionByTaintManager": mark("Its node got a taint that it doesn't tolerate."),
}


def ending_text(ending: Ending) -> str:
    """As its scheduler has it. It follows the job's name."""
    if ending.cause == "exit":
        return _exit_text(ending)
    if ending.how == "REQUEUED" and ending.reason in _ENDINGS:
        # Translators: it follows a job's name. {ended} is as in "was preempted".
        return tr("{ended} and put back in the queue", ended=tr(_ENDINGS[ending.reason]))
    if ending.by and ending.cause == "preempted":
        # Translators: it follows a job's name.
        return tr("was preempted by {job}", job=ending.by)
    if ending.by and ending.cause == "cancelled":
        # Translators: it follows a job's name.
        return tr("was cancelled by {user}", user=ending.by)
    return tr(_ENDINGS[ending.how]) if ending.how in _ENDINGS else tr("ended as {state}", state=ending.how)


def _exit_text(ending: Ending) -> str:
    if ending.reason == "NoOutputFile":
        return tr("failed to open its output file")
    if not (ending.exit_code or ending.signal):
        return tr("failed")
    if ending.fatal_signal in _SIGNALS:
        name, words = _SIGNALS[ending.fatal_signal]
        if not ending.exit_code:
            return f"{tr(words)} ({name})"
        # Translators: follows a job's name. {ending} is like "was killed", and {signal} like SIGKILL.
        return tr("{ending} ({signal}, exit code {code})", ending=tr(words), signal=name, code=ending.exit_code)
    if ending.signal:
        return tr("failed by signal {signal}", signal=ending.signal)
    # Translators: follows a job's name. {ending} is "failed".
    return tr("{ending} with exit code {code}", ending=tr("failed"), code=ending.exit_code)


def cause_text(diagnosis: Diagnosis) -> str:
    """It follows the job's name, as in "ran out of memory"."""
    ending = diagnosis.ending
    if diagnosis.code == "gpu_fault":
        if diagnosis.is_sure:
            return tr("was stopped by a GPU fault on {node}", node=ending.node)
        return tr("may have been stopped by a GPU fault on {node}", node=ending.node)
    if diagnosis.code == "node_failed" and ending.node and ending.how != "BOOT_FAIL":
        return tr("was lost with its node {node}", node=ending.node)
    if diagnosis.is_gpu_memory:
        return tr("may have run out of GPU memory")
    if not diagnosis.is_sure:
        return tr("may have run out of memory")
    return ending_text(ending)


def full_cause_text(diagnosis: Diagnosis) -> str:
    """With what its node or its scheduler said."""
    said = trouble_text(diagnosis.ending.trouble) or _quoted(diagnosis.ending)
    return f"{cause_text(diagnosis)} ({said})" if said else cause_text(diagnosis)


def whose_text(diagnosis: Diagnosis) -> str:
    """A sentence, or none where the cause says it all."""
    trouble = trouble_text(diagnosis.ending.trouble)
    if diagnosis.whose == "cluster" and diagnosis.code == "gpu_fault":
        return tr("It wasn't the job's fault: {trouble}.", trouble=trouble)
    if diagnosis.whose == "cluster":
        return tr("It wasn't the job's fault.")
    if trouble:
        return tr("I can't be sure, but about then {trouble}.", trouble=trouble)
    if diagnosis.is_gpu_memory:
        return tr("Its GPU memory was full, and it exited with code 1.")
    if not diagnosis.is_sure:
        return tr("Its memory was at its limit, and it was killed.")
    if diagnosis.ending.reason == "NoOutputFile":
        return tr("Check that its folder exists, and that you may write there.")
    if diagnosis.code == "exit":
        return tr("I know of no fault of the cluster's, so look at its log.")
    return tr("I can't tell why.") if diagnosis.code == "unknown" else ""


def grounds_text(diagnosis: Diagnosis) -> str:
    """A sentence with what its node or its scheduler said, if that adds anything."""
    ending = diagnosis.ending
    if ending.trouble:
        if diagnosis.code == "gpu_fault":
            return ""
        return tr("{node} went down: {trouble}.", node=ending.node, trouble=trouble_text(ending.trouble))
    if ending.reason in _REASONS:
        return tr(_REASONS[ending.reason])
    is_telling = diagnosis.code in ("evicted", "refused_by_node", "unknown", "exit", "node_failed", "cancelled")
    if (is_telling or (diagnosis.code == "preempted" and not ending.by)) and (said := _quoted(ending)):
        return tr("The cluster says: {message}", message=said)
    return ""


def _quoted(ending: Ending) -> str:
    """Without a reason that only repeats the cause."""
    reason = "" if ending.reason in ("Evicted", "NoOutputFile", "PreemptionByScheduler") else ending.reason
    return ": ".join(filter(None, [reason, ending.message]))
