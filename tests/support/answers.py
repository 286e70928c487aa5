"""What a running bot says about a random cluster."""

from bot.errors import InputError
from bot.questions.registry import questions
from handlers.printing import terminal
from tests.support.random_clusters import USERS


class Answers:
    """To every question that changes nothing, by the words that were asked."""

    def __init__(self):
        self.text, self.json = {}, {}

    async def gather(self, bot, cluster):
        asked = [verb for verb, question in questions().items() if not question.may_change]
        asked += ["busy all", "nodes summary", "nodes partitions", "free 4", "when 2"]
        asked += [f"{verb} {name}" for verb in ("node", "busy", "impact") for name in cluster.nodes]
        asked += [f"{verb} {job.name}" for verb in ("job", "why") for job in cluster.jobs]
        asked += [f"when {job.name}" for job in cluster.jobs if job.members_waiting]
        asked += [f"me user={user}" for user in USERS]
        for words in asked:
            try:
                reply = await bot.reply(words)
            except InputError:
                assert words in ("node", "impact", "job", "why", "when"), words  # they need a name
                continue
            self.text[words] = terminal.text(reply, 300).partition("Recent incidents")[0]
            self.json[words] = reply.json()
        return self

    def rows(self, words, key, name):
        return [row for row in self.json[words][key] if name in (row.get("node"), row.get("name"))]
