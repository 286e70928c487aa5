"""A Slurm cluster with a past, asked at one fixed moment."""

from bot.config import Config, Slurm
from bot.questions.asker import Asker
from bot.questions.dispatcher import Dispatcher
from bot.questions.parsing.grammar import parse
from bot.sources.collector import Collector
from bot.store import Store
from tests.support.bots import MONDAY, Upstream


class Accounted(Upstream):
    def __init__(self, past, **reply):
        super().__init__()
        self.past, self.slurm = past, reply
        self.settings, self.clock = Slurm(name="hpc"), lambda: MONDAY
        collector = Collector(self.settings, self, None, Config(), self.clock)
        self.dispatcher = Dispatcher(Config(), [collector], Store.in_memory(), self.clock)

    async def past_jobs(self, wanted):
        return self.past

    async def reply(self, words):
        return await self.dispatcher.ask(parse(words), Asker(frozenset(["hpc"])))
