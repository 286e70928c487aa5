"""The visitor's hand on the simulation: break, drain and mend a node, and start, stall and end a job."""

from collections.abc import Sequence

from aiohttp import web

from bot.errors import InputError
from bot.model import clock
from bot.sources.collector import Collector
from bot.sources.demo import kubernetes, scheduler, slurm, story
from bot.sources.demo.story import Changes, Moment
from handlers.slack.elements import Json

# The story has its own plans for these, which Mend would not undo.
_TROUBLED = (story.FAILING_NODE, story.UPGRADING_NODE, story.NODE_SHORT_OF_A_GPU)
NODES = [name for name in kubernetes.MACHINES if name not in _TROUBLED]
JOB = "train-vit"  # the visitor's own, as only a job's owner hears of its stall


class Controls:
    def __init__(self) -> None:
        self.changes = Changes()
        self._began = clock.now()
        self.collectors: Sequence[Collector] = ()  # set once they exist

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/nodes/{name}/{action:break|drain|mend}", self._node),
            web.post("/jobs/{name}/{action:stall|mend}", self._stall),
            web.post("/jobs/{name}/start", self._start_or_end),
            web.post(f"/jobs/{{name}}/end/{{how:{'|'.join(scheduler.ENDINGS)}}}", self._start_or_end),
            web.get("/jobs", self._jobs),
        ]

    def _moment(self) -> Moment:
        return Moment(self._began, clock.now(), self.changes)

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

    async def _jobs(self, _: web.Request) -> web.Response:
        moment = self._moment()
        states = {
            "Waiting": moment.waiting(scheduler.JOBS),
            "Running": moment.running(scheduler.JOBS),
            "Ended": [job for job, _ in moment.ended(scheduler.JOBS)],
        }
        return web.json_response({state: _as_choices(jobs) for state, jobs in states.items()})

    async def _start_or_end(self, request: web.Request) -> web.Response:
        job = next((job for job in scheduler.JOBS if job.name == request.match_info["name"]), None)
        if job is None:
            raise web.HTTPNotFound
        how, moment = request.match_info.get("how"), self._moment()
        try:
            return self._change_jobs(scheduler.end(job, how, moment) if how else scheduler.start(job, moment))
        except InputError as error:
            raise web.HTTPConflict(text=str(error)) from None

    async def _stall(self, request: web.Request) -> web.Response:
        if request.match_info["name"] != JOB:
            raise web.HTTPNotFound
        if JOB in self.changes.ended:
            raise web.HTTPConflict(text=f"{JOB} has ended already.")
        stalled = [JOB] if request.match_info["action"] == "stall" else []
        return self._change_jobs(self.changes._replace(stalled=frozenset(stalled)))

    def _change_jobs(self, changes: Changes) -> web.Response:
        self.changes = changes
        for collector in self.collectors:
            if collector.devices:  # or the bot would not look again for half a minute
                collector.devices.forget()
        return web.Response(status=204)


def _as_choices(jobs: list[story.DemoJob]) -> list[Json]:
    own_first = sorted(jobs, key=lambda job: job.user != story.VISITOR)
    return [{"name": it.name, "id": slurm.IDS.get(it.name), "isOwn": it.user == story.VISITOR} for it in own_first]
