"""A message's buttons carry the language that it was asked in, so that their answers keep to it after a restart too."""

from typing import Any

from bot import languages
from handlers.slack.elements import Json


def with_language(message: Json, code: str | None) -> Json:
    def marked(part: Any) -> Any:
        if isinstance(part, list):
            return [marked(it) for it in part]
        if isinstance(part, dict):
            return {key: f"{value}:{code}" if key == "action_id" else marked(value) for key, value in part.items()}
        return part

    return {key: marked(value) for key, value in message.items()} if code else message


def language_behind(action: Json) -> str | None:
    code = str(action.get("action_id")).rpartition(":")[2]
    return code if code in languages.available() else None
