"""`gpus mcp`: the questions as read-only tools, on standard input and output."""

import argparse
import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from bot.config import Config
from bot.errors import InputError, UpstreamError
from bot.questions.json_schema import questions_for_programs, schema_of
from bot.questions.question import Question
from bot.questions.verbs.help import OPTION_MEANINGS
from handlers.cli import remote
from handlers.cli.ask import ask_the_clusters
from handlers.cli.asking import Asking
from handlers.cli.output import login_name
from handlers.printing.printout import Printout, Request

Ask = Callable[[Request], Awaitable[Printout]]

_TEXT, _COUNT = {"type": "string"}, {"type": "integer", "minimum": 1}
_BARE_INPUTS = ("gpus", "model", "name", "words")  # they go into the command without `name=`
_NAMES = {"a node": "a node's", "nodes": "a node's, or several", "a job": "a job's, or its id"}  # by what it takes


async def run(options: argparse.Namespace, config: Config) -> int:
    if options.server:
        await _serve(lambda request: asyncio.to_thread(remote.ask, options.server, request), options.namespace)
        return 0
    one_at_a_time = asyncio.Lock()  # each question sets how much of a cluster is read

    async def ask(request: Request) -> Printout:
        async with one_at_a_time, Asking(options, config) as asking:
            return await ask_the_clusters(request, asking)

    await _serve(ask, options.namespace)
    return 0


async def _serve(ask: Ask, namespace: str | None) -> None:
    tools = {question.verb: _tool(question) for question in questions_for_programs()}

    async def list_tools(*_: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(tools.values()))

    async def call_tool(_: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if call.name not in tools:
                raise InputError(f"There is no tool {call.name}.")
            printout = await ask(_request(tools[call.name], call.arguments or {}, namespace))
        except (InputError, UpstreamError) as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        ((text, _),) = printout.lines
        content: list[Any] = [types.TextContent(text=text)]
        return types.CallToolResult(
            content=content, structured_content=json.loads(text), is_error=bool(printout.status)
        )

    server: Server[Any] = Server("gpus", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _tool(question: Question) -> types.Tool:
    inputs: dict[str, Any] = {"cluster": _TEXT} | dict.fromkeys(question.options, _TEXT)
    if "nodes" in question.options:
        inputs |= {name: _TEXT | {"description": OPTION_MEANINGS[name]} for name in ("exclude", "cuda")}
        inputs["tasks"] = _COUNT | {"description": OPTION_MEANINGS["tasks"]}
        inputs |= {"gpus": _COUNT | {"description": "on each node"}, "nodes": _COUNT, "model": _TEXT}
    required = ["name"] if question.takes in _NAMES else []
    if required:
        inputs["name"] = _TEXT | {"description": _NAMES[question.takes]}
    elif question.takes != "nothing":
        inputs["words"] = _TEXT | {"description": f"what follows `{question.verb}` in the examples"}
    if "-f" in question.flags:
        inputs["file"] = _TEXT | {"description": "the text of a job's manifest or sbatch script"}
    examples = [f"`{command or question.verb}`: {gives}." for command, gives in question.examples.items()]
    return types.Tool(
        name=question.verb,
        description=" ".join(["About the shared GPU clusters.", *examples]),
        input_schema={"type": "object", "properties": inputs, "required": required, "additionalProperties": False},
        output_schema=schema_of(question),
        annotations=types.ToolAnnotations(read_only_hint=True, destructive_hint=False, open_world_hint=False),
    )


def _request(tool: types.Tool, arguments: Mapping[str, Any], namespace: str | None) -> Request:
    if unknown := arguments.keys() - tool.input_schema["properties"].keys():
        raise InputError(f"{tool.name} takes no {', '.join(sorted(unknown))}.")
    given = {name: _as_typed(value) for name, value in arguments.items() if value is not None}
    file = given.pop("file", None)
    words = [given.pop(name) for name in _BARE_INPUTS if name in given]
    command = " ".join([tool.name, *words, *(f"{name}={value}" for name, value in given.items())])
    return Request(command, file, one_line=True, namespace=namespace, user=login_name())


def _as_typed(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)  # to JSON, 4.0 is an integer
