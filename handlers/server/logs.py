"""Logs, plain or JSON, that never hold a token or a response URL."""

import json
import logging
import re
from collections.abc import Iterable

from bot.model.text import printable

_SECRET = re.compile(
    r"""\bx(?:ox[a-z]|app)-[\w.-]+|\beyJ[\w-]+\.[\w.-]+|(?<=Bearer\ )\S+|wss?://\S+
    |https?://hooks\.slack[\w.-]*/\S+|(?<=://)[^/\s]+(?=@)|(?<=response_url['"]:\ ['"])[^'"]+""",
    re.VERBOSE,
)


class Formatter(logging.Formatter):
    """Redacts the finished line, so that tracebacks and other libraries' messages are covered too."""

    def __init__(self, style: str, secrets: Iterable[str]) -> None:
        super().__init__()
        self._as_json, self._secrets = style == "json", [secret for secret in secrets if secret]

    def format(self, record: logging.LogRecord) -> str:
        message = printable(record.getMessage())
        if record.exc_info:
            message += "\n" + self.formatException(record.exc_info)
        for secret in self._secrets:
            message = message.replace(secret, "[redacted]")
        message = _SECRET.sub("[redacted]", message)
        time = self.formatTime(record, "%Y-%m-%dT%H:%M:%S%z")
        if self._as_json:
            return json.dumps(
                {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": message}
            )
        return f"{time} {record.levelname} {message}"


def configure(style: str, secrets: Iterable[str], level: int = logging.INFO) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(style, secrets))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for ours in ("bot", "handlers"):
        logging.getLogger(ours).setLevel(level)
