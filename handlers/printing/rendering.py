"""A request's options on its way in, and its reply on the way out: as a table, JSON, plain lines or CSV."""

import io
import json

from bot.errors import InputError, UpstreamError
from bot.languages import tr
from bot.model.text import printable
from bot.questions.query import Query
from bot.questions.registry import questions
from bot.questions.reply import Reply
from handlers.printing import terminal
from handlers.printing.printout import Printout, Request, Styled
from handlers.printing.spreadsheet import write_csv


def with_options(query: Query, request: Request) -> Query:
    question = questions()[query.verb]
    if request.chart and "--chart" not in question.flags:
        raise InputError(tr("--chart goes with report, demand and map."))
    if request.output == "csv" and "-o csv" not in question.flags:
        raise InputError(tr("-o csv goes with report and top."))
    if request.all:
        query = query.but(in_detail=True)
    if request.namespace and "ns" in question.options and not query.option("ns"):
        query = question.read_words(query.but(options=(*query.options, ("ns", request.namespace))))
    return query


def printout_of(reply: Reply, request: Request) -> Printout:
    zone = request.zone
    plain_lines = reply.result.plain() if request.output == "plain" else None
    errors = reply.warnings if reply.failed or plain_lines is not None or request.output == "csv" else []
    if reply.failed and not reply.readings:  # so no cluster's warning says why
        errors = [terminal.plain(reply.document.headline, terminal.moment_of(reply, zone)), *errors]
    lines: list[Styled] = []
    if request.output == "json":
        lines = _unstyled(json.dumps(reply.json(), indent=None if request.one_line else 2))
    elif request.output == "csv" and not reply.failed:
        header, *rows = reply.result.spreadsheet()
        write_csv([header, *rows], text := io.StringIO())
        lines = _unstyled(text.getvalue())
        if not rows or reply.document.tone == "warning":  # or what is missing would pass for zero
            errors = [terminal.plain(reply.document.headline, terminal.moment_of(reply, zone)), *errors]
    elif plain_lines is not None:
        lines = [(printable(line), "") for line in plain_lines]
        if reply.document.tone in ("no", "warning"):  # on standard error, no script reads it as data
            errors = [terminal.plain(reply.document.headline, terminal.moment_of(reply, zone)), *errors]
    elif not reply.failed:
        lines = list(terminal.lines(reply, request.width, zone))
    chart = reply.document.chart if request.chart else None
    png = chart.png.result() if chart else None
    if chart and png is None:
        raise UpstreamError("the chart could not be drawn")
    return Printout(lines, errors, 1 if reply.failed else 0, png)


def _unstyled(text: str) -> list[Styled]:
    return [(line, "") for line in text.splitlines()]
