"""Saved objects and configs, as people really save them."""

import json

import pytest
import yaml

from bot.errors import InputError
from bot.sources import files
from bot.sources.config_file import load_config
from tests.support.objects import small_cluster

SAVED = {"apiVersion": "v1", "kind": "List", "items": small_cluster()}
JSON, YAML = json.dumps(SAVED, indent=2), yaml.safe_dump(SAVED)
BUSY = "wrk-1: BUSY 8 nlp/big\nwrk-3: BUSY 3 vision/a vision/b\nwrk-4: BUSY 2 bio/prep\n"
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]


def typed_list(kind):
    items = [{k: v for k, v in item.items() if k != "kind"} for item in SAVED["items"] if item["kind"] == kind]
    return json.dumps({"kind": f"{kind}List", "items": items})


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("text", [JSON, YAML], ids=["json", "yaml"])
def test_encodings_and_line_ends(gpus, text, encoding):
    assert gpus("busy -o plain --file -", stdin=text.replace("\n", "\r\n").encode(encoding)).out == BUSY


def test_files_that_were_run_together_with_their_marks(gpus):
    content = typed_list("Pod").encode("utf-8-sig") + typed_list("Node").encode("utf-8-sig")
    assert gpus("busy -o plain --file -", stdin=content).out == BUSY


def test_windows_1252_in_a_comment_changes_nothing(gpus):
    assert gpus("busy -o plain --file -", stdin=f"# José’s cluster\n{YAML}".encode("cp1252")).out == BUSY


@pytest.mark.parametrize(
    "contents",
    [
        [typed_list("Pod"), typed_list("Node")],
        [typed_list("Pod") + "\n" + typed_list("Node")],
        [yaml.safe_dump_all(SAVED["items"])],
        [json.dumps(SAVED["items"])],
        [JSON, YAML],
        [JSON.replace('"annotations": {}', '"annotations": null')],
    ],
    ids=["two files", "run together", "yaml documents", "bare list", "saved twice", "nulls"],
)
def test_however_the_objects_are_spread(gpus, tmp_path, contents):
    for number, content in enumerate(contents):
        (tmp_path / str(number)).write_text(content)
    assert gpus("busy -o plain", *(f"--file={number}" for number in range(len(contents)))).out == BUSY


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (JSON[:900], "cut off"),
        (YAML[: len(YAML) * 3 // 4], "cut off"),
        ("", "empty"),
        ('{"name": "some-package"}', "neither Kubernetes objects nor a Slurm reply"),
        ("NAME STATUS\nwrk-1 Ready", "no JSON or YAML objects"),
        ("a: \x1b[0m", "not JSON or YAML"),
        (typed_list("Pod"), "holds no nodes"),
        ('{"items": ' + "[" * 100_000, "nested too deeply"),
        ("items: " + "[" * 150, "nested more than 100"),
        (BOMB, "aliases expand"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_file_gets_one_line_with_its_name_and_the_cause(gpus, tmp_path, content, cause):
    (tmp_path / "saved").write_text(content)
    status, out, err = gpus("nodes --file saved")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("gpus: saved: ") and cause in err


@pytest.mark.parametrize(
    "content",
    [
        "a: 训练".encode()[:-1],
        "a: 训练".encode()[:-2],
        "a: é".encode("utf-8-sig")[:-1],
        JSON.encode("utf-16")[:-1],
        JSON.encode("utf-16-be")[:-1],
        JSON.encode("utf-32")[:-2],
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
        b"SQLite format 3\0\x10\0",
        b'a: "\x81\xe9"',
    ],
    ids=["utf-8", "utf-8, one byte", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "png", "sqlite", "korean"],
)
def test_what_is_not_text_or_ends_inside_a_character_is_not_guessed_at(gpus, caplog, content):
    expected = "gpus: standard input: not text, or cut off in the middle of a character\n"
    assert gpus("nodes --file -", stdin=content) == (2, "", expected)
    assert not caplog.records


@pytest.mark.parametrize("text", ["# café", "# café\n", "# <meta charset=koi8-r> José’s 5 €\n"])
def test_what_is_not_unicode_is_windows_1252(text):
    assert files.as_utf8("f", text.encode("cp1252")).decode() == text


def test_an_oversized_file_is_refused_unread(gpus, tmp_path):
    with open(tmp_path / "huge", "wb") as sparse:
        sparse.truncate(files.MAX_BYTES + 1)
    assert "larger than the limit of 1 GiB" in gpus("nodes --file huge").err


@pytest.mark.parametrize("encoding", [*ENCODINGS, "cp1252"])
def test_a_config_in_any_encoding(tmp_path, encoding):
    (tmp_path / "c").write_bytes('# café\r\ncache_ttl = "500ms"\r\n[idle]\r\nwindow = "1h30m"\r\n'.encode(encoding))
    loaded = load_config("c")
    assert (loaded.cache_ttl, loaded.idle.window) == (0.5, 5400)


def test_a_name_in_a_config_is_the_same_in_any_encoding(tmp_path):
    text = '[people]\n"josé" = "U1"\n'
    (tmp_path / "c").write_bytes(text.encode("utf-16"))
    assert load_config("c").people == {"josé": "U1"}
    (tmp_path / "c").write_bytes(text.encode("cp1252"))
    assert load_config("c").people == {"josé": "U1"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[notices]\nchanel = "C1"', "notices: unknown key `chanel`. Did you mean channel"),
        ('[notices]\nchannel = "#gpus"', "a channel ID such as"),
        ('[idle]\nstate = "x"', "belongs in another section"),
        ("cache_ttl = 10", "cache_ttl: '10' is not a duration"),
        ("state = “x”", "curly quotes"),
        ('listen = "8080"', "a host and a port"),
        ('[[clusters]]\nname = "a"\nkind = "k8s"', '"kubernetes" or "slurm"'),
        ('[[clusters]]\nname = "a"\nkind = "slurm"\nurl = "http://x"', "needs `token_file`"),
        ('[[clusters]]\nname = "a"\nkind = "slurm"\n' * 2, "same name"),
        ("[idle]\nutilization = 500", "<= 100"),
    ],
)
def test_a_config_mistake_names_the_file_and_the_cause(tmp_path, text, cause):
    (tmp_path / "gpus.toml").write_text(text)
    with pytest.raises(InputError, match=r"^gpus\.toml: ") as error:
        load_config("gpus.toml")
    assert cause in str(error.value)
