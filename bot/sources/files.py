"""Read files as people really save them, and refuse quickly what is too large or too deep."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, BinaryIO, NamedTuple

import msgspec

from bot.errors import InputError
from bot.languages import figure, tr
from bot.model.units import GIB, MIB

LARGEST_JOB_FILE = 4 * MIB

MAX_BYTES = GIB
MAX_YAML_BYTES = 64 * MIB  # YAML parses a hundred times slower than JSON
MAX_YAML_DEPTH = 100
MAX_ALIASED_VALUES = 100_000
MAX_ALIASED_BYTES = 16 * MIB

_GZIP = b"\x1f\x8b"

Document = dict[str, msgspec.Raw]
"""A JSON object with its values still undecoded."""


def shown(path: str) -> str:
    return tr("standard input") if path == "-" else path


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turns a ValueError from parsing a file into an InputError that names the file."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None
    except RecursionError:
        raise InputError(tr("{file}: nested too deeply", file=name)) from None


def read_utf8(path: str, limit: int = MAX_BYTES) -> bytes:
    """The content of a file, or of standard input for "-", converted to UTF-8."""
    try:
        with sys.stdin.buffer if path == "-" else open(os.path.expanduser(path), "rb") as file:
            content = _read_up_to(file, limit)
    except OSError as error:
        raise InputError(f"{shown(path)}: {error.strerror}") from None
    if content is None:
        raise InputError(tr("{file}: larger than the limit of {size}", file=shown(path), size=_in_units(limit)))
    return as_utf8(path, content)


def as_utf8(path: str, content: bytes) -> bytes:
    """From UTF-8, UTF-16, UTF-32 or Windows-1252. Nothing else is guessed at, since a wrong guess garbles names."""
    if content.isascii() and b"\0" not in content:
        return content  # it may be a gigabyte, and decoding makes two copies
    if content.startswith(_GZIP):
        raise InputError(tr("{file}: it is compressed; unpack it with gunzip first", file=shown(path)))
    with suppress(UnicodeDecodeError):
        text = _decoded(content)
        if "\0" not in text:
            return text.replace("\ufeff", "").encode()  # files that were run together each bring their mark
    raise InputError(tr("{file}: not text, or cut off in the middle of a character", file=shown(path)))


def _decoded(content: bytes) -> str:
    encoding = json.detect_encoding(content)  # it needs no JSON, only a byte order mark or ASCII at the start
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        # One odd byte after nothing but ASCII may as well be the é that ends a Windows-1252 file.
        is_cut_off = error.reason == "unexpected end of data" and not content[:-1].isascii()
        if encoding != "utf-8" or is_cut_off:
            raise
    return content.decode("windows-1252")


def _read_up_to(file: BinaryIO, limit: int) -> bytes | None:
    """None if there is more."""
    size = os.fstat(file.fileno()).st_size  # 0 for a pipe
    if size > limit:
        return None
    content = file.read() if size else file.read(limit + 1)
    return content if len(content) <= limit else None


def _in_units(limit: int) -> str:
    return f"{limit // GIB} GiB" if limit >= GIB else f"{limit // MIB} MiB"


def documents(path: str, content: bytes) -> list[Document]:
    """Every top-level object of a JSON or YAML file."""
    start = re.search(rb"\S", content)
    with blaming(shown(path)):
        if start is None:
            raise ValueError(tr("the file is empty"))
        if start[0] in b"{[":
            return _json_documents(content)
        return _as_documents(_yaml_values(content))


def _json_documents(content: bytes) -> list[Document]:
    try:
        return [msgspec.json.decode(content, type=Document)]
    except msgspec.DecodeError as error:
        if "truncated" in str(error):
            raise ValueError(tr("the JSON is cut off; save it again")) from None
    # A bare list, several outputs run together, or a mistake that needs a line number.
    text, decoder, values, end = content.decode(), json.JSONDecoder(), [], 0
    while start := re.compile(r"\S").search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            problem = tr("not valid JSON, or cut off, at line {line}: {reason}", line=error.lineno, reason=error.msg)
            raise ValueError(problem) from None
        values.append(value)
    return _as_documents(values)


def _as_documents(values: list[Any]) -> list[Document]:
    objects = [item for value in values for item in (value if isinstance(value, list) else [value]) if item]
    if not objects or not all(isinstance(item, dict) for item in objects):
        # Translators: follows a file's name and a colon.
        raise ValueError(tr("holds no JSON or YAML objects"))
    try:
        return [msgspec.json.decode(msgspec.json.encode(item), type=Document) for item in objects]
    except TypeError:
        # Translators: follows a file's name and a colon.
        raise ValueError(tr("has a key that is not text")) from None


def _yaml_values(content: bytes) -> list[Any]:
    import yaml

    if len(content) > MAX_YAML_BYTES:
        raise ValueError(tr("YAML is limited to {size}; save it with -o json", size=_in_units(MAX_YAML_BYTES)))
    loader = _loader_like_kubectls()
    try:
        _check_yaml_limits(yaml.parse(content, loader))
        return list(yaml.load_all(content, loader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        problem = tr("not valid JSON or YAML, or cut off, at line {line}: {reason}", line=line, reason=error.problem)
        raise ValueError(problem) from None
    except yaml.YAMLError:
        raise ValueError(tr("not JSON or YAML text")) from None


@cache
def _loader_like_kubectls() -> Any:
    """To PyYAML, 12:00:00 is a number in base 60 and 1e-4 is text. To kubectl it is the other way round."""
    import yaml

    def whole_number(loader: Any, node: Any) -> Any:
        return node.value if ":" in node.value else loader.construct_yaml_int(node)

    loader: Any = type("Loader", (getattr(yaml, "CSafeLoader", yaml.SafeLoader),), {})
    loader.add_constructor("tag:yaml.org,2002:int", whole_number)
    loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"\d+[eE]-\d+$"), list("0123456789"))
    return loader


class _Size(NamedTuple):
    values: int = 0
    characters: int = 0

    def plus(self, other: "_Size", sign: int = 1) -> "_Size":
        return _Size(self.values + sign * other.values, self.characters + sign * other.characters)


def _check_yaml_limits(events: Any) -> None:
    """Deep nesting crashes libyaml's composer, and a few aliases can stand for billions of values or of bytes."""
    import yaml

    so_far = aliased = _Size()
    anchored: dict[str | None, _Size] = {}
    unclosed: list[tuple[str | None, _Size]] = []  # each with the size before it
    for event in events:
        size = _Size(values=1)
        if isinstance(event, yaml.ScalarEvent):
            size = anchored[event.anchor] = _Size(1, len(event.value))
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, so_far))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            anchored[anchor] = so_far.plus(before, sign=-1)
        elif isinstance(event, yaml.AliasEvent):
            size = anchored.get(event.anchor, size)
            aliased = aliased.plus(size)
        so_far = so_far.plus(size)

        if len(unclosed) > MAX_YAML_DEPTH:
            raise ValueError(tr("nested more than {number} levels deep", number=MAX_YAML_DEPTH))
        if aliased.values > MAX_ALIASED_VALUES:
            raise ValueError(tr("its aliases expand to more than {number} values", number=figure(MAX_ALIASED_VALUES)))
        if aliased.characters > MAX_ALIASED_BYTES:
            raise ValueError(tr("its aliases expand to more than {size}", size=_in_units(MAX_ALIASED_BYTES)))
