"""A job's file that someone attached to their message."""

from yarl import URL

from bot.errors import InputError
from bot.languages import tr
from bot.model.text import clip
from bot.model.units import MIB
from bot.notices.delivery import Unclear
from bot.questions.job_file import JobFile
from bot.sources.files import LARGEST_JOB_FILE, as_utf8
from handlers.slack.api import SlackApi
from handlers.slack.blocks import Json

_FILE_HOSTS = ("files.slack.com", "files.slack-gov.com")
_NO_JOB_FILES = ("image/", "video/", "audio/", "application/pdf")


def job_files_in(event: Json) -> tuple[Json, ...]:
    """A screenshot beside a question leaves the question as it is."""
    with_content = [file for file in event.get("files") or () if _address(file)]
    return tuple(file for file in with_content if not str(file.get("mimetype")).startswith(_NO_JOB_FILES))


def _address(file: Json) -> str:
    return str(file.get("url_private_download") or file.get("url_private") or "")


async def download(slack: SlackApi, file: Json) -> JobFile:
    # Translators: "The file" stands in for the name of a file that has none.
    name, url = clip(str(file.get("name") or tr("The file")), 80), URL(_address(file))
    # The request carries our token, and a message may link to a file anywhere.
    is_slacks_own = url.scheme == "https" and url.host in _FILE_HOSTS
    if not is_slacks_own and not (url.absolute and url.origin() == URL(slack.secrets.api_url).origin()):
        raise InputError(tr("{file} is kept outside Slack, so I won't fetch it. Paste its text instead.", file=name))
    try:
        content = await slack.download(str(url), LARGEST_JOB_FILE)
    except Unclear:
        raise InputError(tr("I couldn't fetch {file} from Slack. Try again, or paste its text.", file=name)) from None
    if content is None:
        raise InputError(
            tr("I may not read {file}: that needs the scope files:read. Paste its text instead.", file=name)
        )
    if len(content) > LARGEST_JOB_FILE:
        raise InputError(
            tr("{file} is larger than the limit of {size}.", file=name, size=f"{LARGEST_JOB_FILE // MIB} MiB")
        )
    return JobFile(name, as_utf8(name, content))
