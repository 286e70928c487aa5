"""Answers as Block Kit, inside every limit whatever the cluster's size."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from bot.languages import speaking, tr, tr_as
from bot.questions.reply import Reply
from bot.wording.document import MARKS, Action, Document, Heading, Table, Text
from handlers.slack import mrkdwn
from handlers.slack.elements import Json
from handlers.slack.writer import LONGEST_TEXT, Mode, Writer

# Only a private message has Share. A card has only the headline, and the drill-down under it has the rest.
Surface = Literal["private", "public", "direct", "card", "drill-down", "home"]

WITH_A_TABLE = "blocks_with_a_table"  # a key of ours: the same `blocks`, with Slack's own table in place of text
_MAX_BLOCKS = 50
_MAX_CHARACTERS = 10_000  # undocumented: Slack has refused messages of a little over 11,000
_LONGEST_TEXTS = (LONGEST_TEXT, 120, 50, 24)  # tried in turn until the message is small enough
_ROWS_WITH_BUTTONS = 5
_MOST_WARNINGS = 6


def plain(text: str) -> Json:
    return render(Document(text), slash="")


def classic(message: Json) -> Json:
    """The message without its table block, for the routes that can't take one."""
    return {key: value for key, value in message.items() if key != WITH_A_TABLE}


def message(reply: Reply, surface: Surface, slash: str, hints: Sequence[Text] = ()) -> Json:
    with speaking(reply.language):
        return _message(reply, surface, slash, hints)


def _message(reply: Reply, surface: Surface, slash: str, hints: Sequence[Text]) -> Json:
    document = reply.document
    if surface == "card":
        document = Document(document.headline, tone=document.tone)
    below = None
    if reply.query.is_about_a_file:  # the file isn't kept, so no button could bring its details
        document = document.with_whole_tables()
        below = _details_alone(document)
    # A page button asks again, and a change must not be made twice.
    can_page = surface != "home" and not reply.result.changes() and not reply.query.is_about_a_file
    pages = _pages(document) if can_page else 1
    page = min(reply.query.page, pages)

    notes = [f"⚠️ {warning}" for warning in reply.warnings]
    if len(notes) > _MOST_WARNINGS:
        notes[_MOST_WARNINGS:] = ["⚠️ " + tr("And {number} more.", number=len(notes) - _MOST_WARNINGS)]
    if document.chart and surface == "private":
        notes.append(tr("The chart comes as a direct message."))
    provenance = reply.provenance(stays=surface != "private")
    position = tr("page {page} of {pages}", page=page, pages=pages)
    footer = [position, " · " if provenance else "", provenance] if pages > 1 else provenance
    controls = [] if reply.query.is_about_a_file else _controls(reply, surface, page, pages)
    if surface == "drill-down":
        under_its_card = render(replace(document, headline=""), slash, page, controls, [*notes, footer], pages > 1)
        return under_its_card | {"text": tr("Details")}
    return render(document, slash, page, controls, [*notes, *hints, footer], pages > 1, reply.understood_as, below)


def _details_alone(document: Document) -> Document | None:
    details = Document("", document.details).with_whole_tables().body
    return Document("", [Heading(tr("Details")), *details]) if details else None


def _controls(reply: Reply, surface: Surface, page: int, pages: int) -> list[tuple[Mode, Action]]:
    query = reply.result.asked_again(reply.query)

    def asking_again(label: str, page: int) -> Action:
        return Action(label, str(query.but(page=page)))

    controls: list[tuple[Mode, Action]] = []
    if surface != "card" and reply.cached.document.has_details:
        label = tr_as("button", "Less") if query.in_detail else tr("Details")
        controls.append(("replace", Action(label, str(query.but(in_detail=not query.in_detail, page=1)))))
    if page > 1:
        controls.append(("replace", asking_again("‹ " + tr_as("button", "Previous"), page - 1)))
    if page < pages:
        controls.append(("replace", asking_again(tr_as("button", "Next") + " ›", page + 1)))
    if surface == "home":
        controls.append(("form", Action(tr("Find GPUs") + "…", "free")))
    shows_clusters = bool(reply.readings) and not reply.question.slack_only
    if surface == "home" or (shows_clusters and surface != "card"):
        controls.append(("replace", asking_again(tr_as("button", "Refresh"), page)))
    if surface == "private" and not reply.question.personal and not reply.failed:
        controls.append(("share", asking_again(tr_as("button", "Share"), page)))
    return controls


def render(
    document: Document,
    slash: str,
    page: int = 1,
    controls: Sequence[tuple[Mode, Action]] = (),
    notes: Sequence[Text] = (),
    paged: bool = False,
    lead: Text = "",
    below_the_buttons: Document | None = None,
) -> Json:
    buttons: list[tuple[Mode, Action]] = [("ask", action) for action in document.actions]
    text = f"{MARKS[document.tone]} {mrkdwn.for_notification(document.headline)}".strip()
    for longest in _LONGEST_TEXTS:
        writer = Writer(slash, longest, page, _rows_per_page(document), paged)
        body = [*writer.context(lead), *writer.body(document)]
        actions = writer.actions([*buttons, *controls])
        below = writer.body(below_the_buttons) if below_the_buttons else []
        foot = writer.context(*notes)
        whole = [*body, *actions, *below, *foot]
        if _fits(whole):
            with_a_table = writer.with_native_table(whole)
            return {"text": text, "blocks": whole} | ({WITH_A_TABLE: with_a_table} if with_a_table else {})
    too_long = writer.context(tr("This is too long for Slack. Add cluster= or a name to narrow it."))
    while (below or len(body) > 1) and not _fits([*body, *too_long, *actions, *below, *foot]):
        (below or body).pop()
    return {"text": text, "blocks": [*body, *too_long, *actions, *below, *foot]}


def _fits(blocks: list[Json]) -> bool:
    return len(blocks) <= _MAX_BLOCKS and len(json.dumps(blocks)) <= _MAX_CHARACTERS


def _rows_per_page(document: Document) -> int:
    tables = [part for part in document.body if isinstance(part, Table)]
    if tables and tables[0].button_per_row:
        return _ROWS_WITH_BUTTONS
    if len(tables) == 1:
        return 20
    rows_at_ten_each = sum(min(10, len(table.rows)) for table in tables)
    return 10 if rows_at_ten_each <= 30 else 6


def _pages(document: Document) -> int:
    rows = max((len(part.rows) for part in document.body if isinstance(part, Table)), default=1)
    return math.ceil(rows / _rows_per_page(document))


def question_behind(posted: Json) -> str | None:
    """The command that one of our messages answers, from its last button for asking again."""
    rows = [block["elements"] for block in posted.get("blocks") or () if block.get("type") == "actions"]
    again = [it["value"] for row in rows for it in row if it["action_id"].startswith("replace:") and "value" in it]
    return again[-1] if again else None
