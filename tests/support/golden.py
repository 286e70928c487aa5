"""What the demo is asked, to pin every answer."""

from bot.questions.registry import questions

CONFIG = """
[notices]
channel = "CNOTICES"
check_every = "5s"
confirm_after = "10s"
recover_after = "10s"
remind_after = "80s"
[idle]
grace = "30s"
[prices]
per_hour = { h100 = 2.5, a100 = 1.2 }
[people]
otter = "UOTTER"
"""
OWNER, STRANGER = "UOTTER", "USTRANGER"

EXAMPLES = [
    *("free 4", "free 8 h100", "free 8 h200", "free 3 h200", "free 16", "free 4 nodes=2", "free 8 nodes=2"),
    *("free 3 l40s nodes=8", "free 4 ns=nlp", "free 2 1g.10gb", "free shared", "free 2 cpu=200", "free b200"),
    *("free 4 a100 time=3d cluster=hpc", "free 4 user=ibis cluster=hpc", "free 2 pack cluster=prod", "free h1000"),
    *("snippet 4 h100", "snippet 2 cluster=hpc", "snippet 16"),
    *("busy all cluster=hpc", "busy wrk-3", "busy page=2"),
    *("node wrk-3", "node wrk-6", "node wrk-14", "node wrk-15", "node wrk-21", "node gpu03", "node gpu06"),
    *("nodes summary", "nodes a100", "top user", "top model", "top partition"),
    *("why train-42", "why world-model", "why ablation-1", "why 4200", "why 4201", "why 4202", "why train-vit"),
    *("when 4200", "when 4202", "when 4203", "when train-42", "when world-model", "when 8 h200 time=4h", "when 4"),
    *("job pretrain-7b", "job md-run", "job whisper-xl"),
    *("quota nlp", "quota ibis", "me user=otter", "me user=heron", "report 2d"),
    *("busy h200", "busy user=otter", "queue ns=nlp", "idle user=otter", "top user h100", "help free"),
    *("impact wrk-3", "impact wrk-1 wrk-18", "impact wrk-[16-20]", "impact gpu07", "impact wrk-7", "node wrk-13"),
    *("map h100", "incidents 7d wrk-6", "demand 7d", "report ns=nlp"),
]
_PINNED_ABOVE = {words.split()[0] for words in EXAMPLES}
_OTHERS = [it for it in questions().values() if it.verb not in _PINNED_ABOVE and not it.slack_only]
# Each is asked bare, and if it has no example above, by those in its help. So a new one is pinned from the start.
QUESTIONS = list(dict.fromkeys([*questions(), *EXAMPLES, *(words for it in _OTHERS for words in it.examples if words)]))
CONVERSATION = [
    *("watch 4 l40s", "watch node wrk-15", "watch job train-42 for=3d", "watch", "home"),
    *("unwatch 4 l40s", "unwatch nothing", "unwatch"),
    *("mute wrk-3 4h new fans", "mute gpu0[1-4] 1d", "mute", "unmute wrk-3", "dms off", "dms on", "me", "free 4"),
    *("iam heron", "me", "iam nobody", "language es", "language auto"),
]
