"""The visitor's hand on the simulation: break, drain and mend a node, and stall a job."""

from collections.abc import Sequence

from aiohttp import web

from bot.model import clock
from bot.sources.collector import Collector
from bot.sources.demo import kubernetes, story
from bot.sources.demo.story import Changes

# The story has its own plans for these, which Mend would not undo.
_TROUBLED = (story.FAILING_NODE, story.UPGRADING_NODE, story.NODE_SHORT_OF_A_GPU)
NODES = [name for name in kubernetes.MACHINES if name not in _TROUBLED]
JOB = "train-llm"  # the visitor's own, as only a job's owner hears of its stall


class Controls:
    def __init__(self) -> None:
        self.changes = Changes()
        self.collectors: Sequence[Collector] = ()  # set once they exist

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/nodes/{name}/{action:break|drain|mend}", self._node),
            web.post("/jobs/{name}/{action:stall|mend}", self._job),
        ]

    async def _node(self, request: web.Request) -> web.Response:
        name, changes = request.match_info["name"], self.changes
        if name not in NODES:
            raise web.HTTPNotFound
        match request.match_info["action"]:
            case "break":
                self.changes = changes._replace(down={name: clock.now(), **changes.down})
            case "drain":
                self.changes = changes._replace(drained={name: clock.now(), **changes.drained})
            case "mend":
                self.changes = changes._replace(
                    down={node: since for node, since in changes.down.items() if node != name},
                    drained={node: since for node, since in changes.drained.items() if node != name},
                )
        return web.Response(status=204)

    async def _job(self, request: web.Request) -> web.Response:
        if request.match_info["name"] != JOB:
            raise web.HTTPNotFound
        stalled = [JOB] if request.match_info["action"] == "stall" else []
        self.changes = self.changes._replace(stalled=frozenset(stalled))
        for collector in self.collectors:
            if collector.devices:  # or the bot would not look again for half a minute
                collector.devices.forget()
        return web.Response(status=204)
