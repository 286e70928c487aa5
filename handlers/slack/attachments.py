"""A job's file that someone attached to their message."""

from contextlib import suppress
from functools import partial

from yarl import URL

from bot.errors import InputError
from bot.languages import tr
from bot.model.text import clip
from bot.model.units import MIB
from bot.notices.delivery import NotSent, Unclear
from bot.questions.parsing.job_file import JobFile
from bot.sources.files import LARGEST_JOB_FILE, as_utf8
from handlers.slack.api import Download, Refused, SlackApi, error_text, patiently
from handlers.slack.blocks import Json

_SLACKS_DOMAINS = (".slack.com", ".slack-gov.com")  # Enterprise Grid redirects from one of its hosts to another
_FILE_HOSTS = ("files.slack.com", "files.slack-gov.com")
_NO_JOB_FILES = ("image/", "video/", "audio/", "application/pdf")
_MOST_REDIRECTS = 5


async def job_files_in(slack: SlackApi, event: Json) -> tuple[Json, ...]:
    """A screenshot beside a question leaves the question as it is."""
    files = []
    for file in event.get("files") or ():
        if not _may_be_a_job(file):
            continue
        with suppress(NotSent, Unclear):  # fetching it will say why
            file = await _in_full(slack, file)
        if _may_be_a_job(file):  # its type may be known only now
            files.append(file)
    return tuple(files)


async def download(slack: SlackApi, file: Json) -> JobFile:
    # Translators: "The file" stands in for the name of a file that has none.
    name = clip(str(file.get("name") or tr("The file")), 80)
    try:
        file = await patiently(partial(_in_full, slack, file), only_reads=True)
        content = await _content(slack, _address(file), name)
    except (NotSent, Unclear) as error:
        raise InputError(_why_not(name, error)) from None
    if len(content) > LARGEST_JOB_FILE:
        raise InputError(
            tr("{file} is larger than the limit of {size}.", file=name, size=f"{LARGEST_JOB_FILE // MIB} MiB")
        )
    return JobFile(name, as_utf8(name, content))


def _may_be_a_job(file: Json) -> bool:
    return not str(file.get("mimetype")).startswith(_NO_JOB_FILES)


def _address(file: Json) -> str:
    return str(file.get("url_private_download") or file.get("url_private") or "")


async def _in_full(slack: SlackApi, file: Json) -> Json:
    """In a channel that is shared with another organisation, an event gives only a file's ID."""
    if _address(file):
        return file
    found = (await slack.call(slack.client.files_info(file=str(file.get("id"))))).get("file")
    if not isinstance(found, dict) or not _address(found):
        raise Refused("access_denied")
    return found


async def _content(slack: SlackApi, address: str, name: str) -> bytes:
    """Each request carries our token, and a message may link to a file anywhere."""
    url = URL(address)
    is_slacks_own = url.scheme == "https" and url.host in _FILE_HOSTS
    for _ in range(_MOST_REDIRECTS + 1):
        if not is_slacks_own and not (url.absolute and url.origin() == URL(slack.secrets.api_url).origin()):
            refusal = tr("{file} is kept outside Slack, so I won't fetch it. Paste its text instead.", file=name)
            raise InputError(refusal)
        reply = await patiently(partial(slack.download, str(url), LARGEST_JOB_FILE), only_reads=True)
        if reply.status == 200 and not reply.is_a_page:
            return reply.content
        if not (reply.redirect and 300 <= reply.status < 400):
            raise Refused(_cause_of(reply))
        try:
            url = url.join(URL(reply.redirect))
        except ValueError:
            raise Unclear("its redirect leads nowhere") from None
        is_slacks_own = url.scheme == "https" and f".{url.host}".endswith(_SLACKS_DOMAINS)
    raise Unclear("too many redirects")


def _cause_of(reply: Download) -> str:
    """As the Web API would name it. To whoever may not read a file, Slack sends its login page."""
    if reply.status in (404, 410):
        return "file_not_found"
    return "access_denied" if reply.status in (200, 401, 403) else f"Slack answered {reply.status}"


def _why_not(name: str, error: NotSent | Unclear) -> str:
    match error.code if isinstance(error, Refused) else None:
        case "file_not_found" | "file_deleted":
            return tr("{file} is no longer in Slack. Attach it again, or paste its text.", file=name)
        case "access_denied" | "not_visible":
            return tr("Slack doesn't let me open {file}. Paste its text instead.", file=name)
    reason = error_text(error)
    return tr("I couldn't fetch {file} from Slack ({reason}). Try again, or paste its text.", file=name, reason=reason)
