"""Text for Slack. Whatever a cluster or a user wrote stays text: no mention, link or markup comes of it."""

import re
from datetime import UTC, datetime

from bot import languages
from bot.model.text import clip, printable
from bot.wording.document import Command, Mention, Moment, Span, Text, Typed, spans

# Slack has no escape for its markup characters, so they become lookalikes. Inside a word, _ is harmless.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "`": "ˋ"})
_MARKUP = str.maketrans({"*": "∗", "~": "∼"})


def in_code(text: str) -> str:
    return re.sub(r"(?i)@(?=here|channel|everyone)", "@\u2060", printable(text).translate(_ENTITIES))


def escaped(text: str) -> str:
    return re.sub(r"(?<![^\W_])_", "ˍ", in_code(text).translate(_MARKUP))


def rendered(text: Text, command: str, longest: int) -> str:
    def markup(span: Span) -> str:
        match span:
            case Moment(at):
                # Translators: as in "11:00 PM today". It follows words such as "around", "at" and "since".
                layout = languages.tr("{time} {day}", time="{time}", day="{date_short_pretty}")
                return f"<!date^{int(min(at, 2**32))}^{layout}|{_utc(at)}>"
            case Mention(member):
                return f"<@{member}>" if member.isalnum() else escaped(member)
            case Typed(words):
                return f"`{in_code(f'{command} {words}'.strip())}`"
            case Command(words):
                return f"`{in_code(words)}`"
        return escaped(clip(span, longest))

    return "".join(map(markup, spans(text)))


def for_notification(text: Text) -> str:
    """The fallback that notifications and screen readers use."""
    words = (_utc(span.at) if isinstance(span, Moment) else span for span in spans(text))
    return escaped(clip("".join(word for word in words if isinstance(word, str)), 300))


def cut(markup: str, longest: int) -> str:
    """Shorten finished markup without leaving half an entity or half a date."""
    if len(markup) <= longest:
        return markup
    return re.sub(r"(&\w*|<[^>]*)$", "", markup[: longest - 1]) + "…"


def _utc(at: float) -> str:
    moment = datetime.fromtimestamp(min(at, 2**32), UTC)
    return f"{languages.current().day(moment)} {moment:%H:%M} UTC"
