"""Slack's documented limits on Block Kit, and what would notify someone or become a link."""

import json
import re

from slack_sdk.models.blocks import Block

_OUR_TOKENS = re.compile(r"<!date\^\d+\^[^|<>]+\|[^<>]+>|<@[UW][A-Z0-9]+>")


def _require(condition, problem):
    if not condition:
        raise ValueError(problem)


def _text(text, longest, kinds=("mrkdwn", "plain_text")):
    _require(text["type"] in kinds, f"text of type {text['type']}")
    _require(1 <= len(text["text"]) <= longest, f"text of length {len(text['text'])}")
    if text["type"] == "mrkdwn":
        _require(text.get("verbatim") is True, "mrkdwn that Slack would search for links and mentions")
        _require(text["text"].count("```") % 2 == 0, "an unclosed code block")
        _inert(text["text"])


def _inert(markup):
    _require(not re.search(r"[<>]|@(here|channel|everyone)", _OUR_TOKENS.sub("", markup)), f"live markup in {markup!r}")
    _require(not re.search(r"[\x00-\x09\x0b-\x1f]", markup), "a control character")


def _element(element):
    _require(1 <= len(element["action_id"]) <= 255, "action_id length")
    if element["type"] == "button":
        _text(element["text"], 75, ["plain_text"])
        _require(1 <= len(element["value"]) <= 2000, "button value length")
    else:
        _require(element["type"] == "static_select", f"element of type {element['type']}")
        _text(element["placeholder"], 150, ["plain_text"])
        _require(1 <= len(element["options"]) <= 100, "number of options")
        _require(element.get("initial_option", element["options"][0]) in element["options"], "unknown initial_option")
        _require(len({option["value"] for option in element["options"]}) == len(element["options"]), "repeated option")
        for option in element["options"]:
            _text(option["text"], 75, ["plain_text"])
            _require(1 <= len(option["value"]) <= 150, "option value length")


def _table(table):
    rows = table["rows"]
    _require(1 <= len(rows) <= 100 and all(1 <= len(row) <= 20 for row in rows), "size of a table")
    _require(all(cell["type"] == "raw_text" and cell["text"] for row in rows for cell in row), "an empty cell")
    _require(sum(len(cell["text"]) for row in rows for cell in row) <= 10_000, "too much text in a table")
    _require(len(table.get("column_settings", ())) <= 20, "number of column_settings")


def check_modal(view):
    for key in ("title", "submit"):
        _text(view[key], 24, ["plain_text"])
    _require(1 <= len(view["blocks"]) <= 100, "number of blocks")
    for block in view["blocks"]:
        _require(block["type"] == "input", f"block of type {block['type']}")
        _text(block["label"], 2000, ["plain_text"])
        element = block["element"]
        if element["type"] == "number_input":
            _require(
                all(isinstance(element[key], str) for key in ("min_value", "max_value")), "bounds that are no text"
            )
            _require("is_decimal_allowed" in element, "no is_decimal_allowed")
        elif element["type"] != "plain_text_input":
            _element(element)


def check(message, most_blocks=50):
    """Raises ValueError for whatever Slack would reject."""
    tables = [block for block in message.get("blocks") or () if block["type"] == "table"]
    _require(len(tables) <= 1, "only_one_table_allowed")
    _require(not tables or message.get("type") != "home", "a table on the Home tab")
    for table in tables:
        _table(table)
    blocks = [block for block in message.get("blocks") or () if block["type"] != "table"]
    _require(message.get("text") or blocks, "no_text")
    _require(len(message.get("text") or "") <= 4000, "msg_too_long")
    _inert(message.get("text") or "")
    _require(len(blocks) <= most_blocks, "too many blocks")
    _require(most_blocks > 50 or len(json.dumps(blocks)) <= 11_000, "msg_blocks_too_long")
    ids = [block["block_id"] for block in blocks if "block_id" in block]
    _require(len(ids) == len(set(ids)), "repeated block_id")
    for block in blocks:
        elements = block.get("elements", [])
        if block["type"] == "section":
            _text(block["text"], 3000)
            if "accessory" in block:
                _element(block["accessory"])
        elif block["type"] == "context":
            _require(1 <= len(elements) <= 10, "number of context elements")
            for element in elements:
                _text(element, 3000)
        else:
            _require(block["type"] == "actions", f"block of type {block['type']}")
            _require(1 <= len(elements) <= 25, "number of actions")
            _require(len({element["action_id"] for element in elements}) == len(elements), "repeated action_id")
            for element in elements:
                _element(element)
        Block.parse(json.loads(json.dumps(block))).to_dict()  # the SDK's own validation, as a second opinion


def text_of(message):
    blocks = message.get("blocks") or []
    texts = [block["text"] for block in blocks if block["type"] == "section"]
    texts += [element for block in blocks if block["type"] == "context" for element in block["elements"]]
    rows = [row for block in blocks if block["type"] == "table" for row in block["rows"]]
    texts += [{"text": "  ".join(cell["text"] for cell in row)} for row in rows]
    return "\n".join(text["text"] for text in texts) or message.get("text", "")


def controls_of(message):
    blocks = message.get("blocks") or []
    accessories = [block["accessory"] for block in blocks if "accessory" in block]
    return accessories + [element for block in blocks if block["type"] == "actions" for element in block["elements"]]


def labels_of(message):
    return [control["text"]["text"] for control in controls_of(message) if control["type"] == "button"]
