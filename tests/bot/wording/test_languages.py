"""Every sentence comes from a catalog, and every catalog has every sentence."""

import re
from string import Formatter
from typing import get_args

import pytest
from babel.messages.pofile import write_po

from bot import languages
from bot.errors import InputError
from bot.languages import catalog
from bot.model.alerts import MessageKind
from bot.model.units import MINUTE
from bot.questions.registry import questions
from bot.wording.amounts import duration, gpus, listing
from bot.wording.columns import align, width_of
from handlers.preview.past import with_a_past
from handlers.slack import blocks
from tests.support import catalogs
from tests.support.block_kit import labels_of, text_of
from tests.support.bots import Demo, load_config
from tests.support.golden import CONFIG, CONVERSATION, OWNER, QUESTIONS

TRANSLATED = [code for code in languages.available() if code != "en"]
# Units, and what the demo's clusters and the examples themselves say.
NOT_OURS = """GB GiB W C UTC GPU gpus H A L S MI X T g gb P HBM SXM NVIDIA shared account QOS normal root firmware Xid
    on Dec kubernetes io com NoSchedule PyTorchJob PodGroup Unschedulable Resources AssocGrpGRES afterok unfulfilled
    are available Insufficient new fans clu tok US CrashLoopBackOff OOMKilled"""


@pytest.fixture(scope="module")
def said():
    return catalogs.said_in_the_source()


def forms_of(text):
    return [text] if isinstance(text, str) else list(text)


def placeholders(text):
    return {name for _, name, _, _ in Formatter().parse(text) if name is not None} - {"n"}


def test_three_languages_are_shipped():
    assert languages.available() == ("en", "es", "zh")


@pytest.mark.parametrize("code", TRANSLATED)
def test_no_translation_is_missing_or_stale(said, code):
    translated = {(entry.context, entry.id): entry for entry in catalogs.translated(code) if entry.id}
    assert translated.keys() == {(entry.context, entry.id) for entry in said if entry.id}, "run `make catalogs`"
    for entry in translated.values():
        assert all(forms_of(entry.string)) and not entry.fuzzy, entry.id
        assert all(placeholders(form) == placeholders(forms_of(entry.id)[-1]) for form in forms_of(entry.string)), (
            entry.id
        )


@pytest.fixture
def pseudo_language(said, tmp_path, monkeypatch):
    """One more folder, whose every letter is Cyrillic."""

    def disguised(text):
        return re.sub(r"\{\w+\}|[A-Za-z]", lambda found: found[0] if found[0][0] == "{" else "ж", text)

    pseudo = catalogs.said_in_the_source("eo")
    for entry in (entry for entry in pseudo if entry.id):
        entry.string = disguised(entry.id) if isinstance(entry.id, str) else tuple(map(disguised, entry.id))
    (tmp_path / "languages/eo").mkdir(parents=True)
    with open(tmp_path / "languages/eo/messages.po", "wb") as file:
        write_po(file, pseudo)
    monkeypatch.setattr(catalog, "FOLDER", tmp_path / "languages")
    monkeypatch.setattr(catalog.TranslatedCatalog, "day", lambda *_, **__: "ж")
    monkeypatch.setattr(catalog.TranslatedCatalog, "weekday", lambda *_: "ж")
    catalog.available.cache_clear()
    yield "eo"
    catalog.available.cache_clear()


@pytest.mark.slow
async def test_a_pseudo_language_shows_no_english(slack, tmp_path, pseudo_language):
    bot = Demo(slack, load_config(tmp_path, f'language = "{pseudo_language}"\n{CONFIG}'))
    await with_a_past(bot.store, bot.config, bot.now)
    slack.locales[OWNER] = pseudo_language
    await bot.run(2 * MINUTE)
    seen = [*slack.messages]
    with languages.speaking(pseudo_language):
        for words in (words for words in (*QUESTIONS, *CONVERSATION) if not words.startswith("language")):
            try:
                seen.append(blocks.message(await bot.reply(words, OWNER), "private", "/gpus"))
            except InputError as error:
                seen.append({"text": str(error)})
    names = await bot.dispatcher.names_known_to(await bot.people.asker(OWNER, "C1"))
    await bot.close()

    text = "\n".join(f"{text_of(message)} {' '.join(labels_of(message))}" for message in seen)
    text = re.sub(r"(?s)<[^>]*>|(?<!`)`[^`\n]+`(?!`)|```\n(apiVersion|sbatch|scontrol).*?```|\w+=\S*", " ", text)
    text = re.sub(r"\w+…", " ", text)  # a name that was cut short
    known = [*NOT_OURS.split(), "kaj", "aŭ", "prod", "hpc", *questions(), *get_args(MessageKind)]
    known += [name for cluster in names.clusters for kind in cluster.names.typable_names.values() for name in kind]
    words = set(re.findall("[a-z]+", text.lower())) - set(re.findall("[a-z]+", " ".join(known).lower()))
    assert not words, " ".join(sorted(words))


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("en", ["1 GPU", "1,024 GPUs", "a, b and c", "1 h 30 min"]),
        ("es", ["1 GPU", "1.024 GPUs", "a, b y c", "1 h 30 min"]),
        ("zh", ["1 张 GPU", "1,024 张 GPU", "a、b 和 c", "1 小时 30 分钟"]),
    ],
)
def test_plurals_numbers_and_lists(code, expected):
    with languages.speaking(code):
        assert [gpus(1), gpus(1024), listing(["a", "b", "c"]), duration(90 * MINUTE)] == expected


@pytest.mark.parametrize(("number", "expected"), [(1, "1 nodo"), (0.5, "0,5 nodos"), (1.5, "1,5 nodos")])
def test_a_fraction_is_never_singular(number, expected):
    with languages.speaking("es"):
        assert languages.tr_n("{n} node", "{n} nodes", number) == expected


@pytest.mark.parametrize("text", ["", "In no catalog."])
def test_what_has_no_translation_stays_as_it_is(text):
    with languages.speaking("es"):
        assert languages.tr(text) == text


def test_columns_line_up_with_wide_characters():
    lines = align([["节点", "a"], ["wrk-3", "b"], ["训练-é", "c"]], 40)
    assert len(set(map(width_of, lines))) == 1 and len(set(map(len, lines))) > 1


@pytest.mark.parametrize("code", languages.available())
@pytest.mark.parametrize("words", ["overview", "busy", "nodes", "queue", "health", "idle", "quota", "node wrk-3"])
@pytest.mark.slow
def test_every_table_fits_a_phone(gpus, code, words):
    assert max(map(width_of, gpus(f"--demo --width 38 --language {code} {words}").out.splitlines())) <= 38


@pytest.mark.slow
def test_the_terminal_follows_the_locale_but_scripts_get_english(gpus, monkeypatch):
    english = gpus("--demo free 16 -o json").json["causes"]
    monkeypatch.setenv("LANG", "es_MX.UTF-8")
    monkeypatch.delenv("LC_ALL", raising=False)
    assert "libres" in gpus("--demo").out and "空闲" in gpus("--demo --language zh").out
    assert gpus("--demo free 16 -o json").json["causes"] == english
    assert "GPUs are free" in gpus("--demo -o plain").out
    assert gpus("--language fr").status == 2
