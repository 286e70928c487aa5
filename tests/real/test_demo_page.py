"""`gpus demo` in a real Chromium."""

import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.machine import GPUS, isolated_environment

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
TABS = ["# gpus", "Messages"]
# What a phone would show badly. Only tables and the suggestions may scroll sideways.
MISFITS = """() => {
  const shown = (selector) => [...document.querySelectorAll(selector)].filter((it) => it.checkVisibility());
  const isTooWide = (it) => it.scrollWidth > it.clientWidth || it.getBoundingClientRect().right > innerWidth;
  const wraps = (pre) => {
    const height = pre.offsetHeight;
    pre.style.whiteSpace = "pre";
    const unwrapped = pre.offsetHeight;
    pre.style.whiteSpace = "";
    return height > unwrapped;
  };
  return [
    ...shown("html, header, form, [role=log], article, dialog, .fields").filter(isTooWide),
    ...shown("pre").filter((pre) => wraps(pre) || getComputedStyle(pre).fontSize !== "13px"),
  ].map((it) => `${it.tagName}: ${it.innerText}`);
}"""


@pytest.fixture
def options():
    return []


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium; .ci/run installs it")
    with sync_playwright() as playwright:
        environment = isolated_environment() | {"TZ": "UTC"}
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET, env=environment)


@pytest.fixture
def page(browser, options):
    with subprocess.Popen([GPUS, "demo", "--port", "0", *options], stdout=subprocess.PIPE, text=True) as demo:
        try:
            assert "GPU" in demo.stdout.readline()
            address = next(found[0] for line in demo.stdout if (found := re.search(r"http://127\S+", line)))
            with browser.new_page() as page:
                page.set_viewport_size({"width": 390, "height": 800})
                expect.set_options(timeout=30_000)
                problems = []
                page.on("pageerror", problems.append)
                page.on("request", lambda request: request.url.startswith(address) or problems.append(request.url))
                page.goto(address)
                yield page
                assert not problems
        finally:
            demo.terminate()
    assert demo.returncode == 0


def press(within, name):
    within.get_by_role("button", name=name, exact=name not in TABS).click()  # a tab may be marked unread


def say(page, text, box="Command"):
    page.get_by_label(box, exact=True).fill(text)
    page.get_by_label(box, exact=True).press("Enter")


def fits(page):
    assert page.evaluate(MISFITS) == []


def last_reply(page):
    return page.locator("#thread article").last


def message(page, text):
    return page.locator("#messages article", has_text=text).last


def test_a_visit(page):
    page.set_viewport_size({"width": 1280, "height": 800})
    expect(page.locator("header")).to_contain_text("A preview, not Slack")
    press(page, "/gpus free 4")
    message(page, "4 GPUs fit now").get_by_role("button", name="Pod snippet").click()
    expect(message(page, "Pod snippet for")).to_contain_text("nvidia.com/gpu: 4")

    say(page, "/gpus node wrk-3")
    message(page, "wrk-3 is ready").get_by_role("button", name="1 reply").click()
    expect(page.locator("#thread")).to_contain_text("vision/train-vit")
    page.get_by_label("Close the thread").click()

    say(page, "@gpus <img/src=x/onerror=alert(1)>")
    expect(page.locator("#thread article").first).to_contain_text("<img/src=x/onerror=alert(1)>")
    say(page, "/gpus report")
    page.get_by_role("button", name="Messages").click()
    expect(page.locator("#messages img")).not_to_have_js_property("naturalWidth", 0)
    expect(message(page, "jupyter-otter")).to_contain_text("Still need them")
    page.get_by_role("button", name="Home").click()
    expect(page.locator(".home")).to_contain_text("Open incidents")

    page.set_viewport_size({"width": 390, "height": 800})
    page.get_by_role("button", name="# gpus").click()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    expect(message(page, "wrk-6 is down")).to_be_visible()
    paste_and_attach_job_files(page)  # these fill the wait for wrk-6
    watch_jobs_start_and_end(page)
    press(page, "# gpus")
    message(page, "wrk-6 is back").get_by_role("button", name="1 reply").click(timeout=70_000)
    expect(page.locator("#thread article").last).to_contain_text("wrk-6 is back after")


def test_only_the_page_itself_may_act(page):
    controls = ("nodes/wrk-3/break", "jobs/train-vit/stall", "jobs/md-sweep/start", "jobs/md-run/end/FAILED")
    for path in ("say", "shortcut", "submit", "uploads", *controls):
        assert page.request.post(page.url + path, data="{}", headers={"Origin": "http://evil.example"}).status == 403
    for path in ("nodes/wrk-99/break", "nodes/wrk-3/stall", "jobs/docking/stall", "jobs/x/start", "jobs/md-run/end/X"):
        assert page.request.post(page.url + path).status == 404
    upload = page.request.post(page.url + "uploads", data="<p>", headers={"Content-Type": "text/html"}).json()
    served = page.request.get(f"{page.url}uploads/{upload['id']}").headers
    assert (served["content-type"], served["x-content-type-options"]) == ("application/octet-stream", "nosniff")


def test_tables_code_blocks_and_selects(page):
    say(page, "/gpus busy")  # an ack can carry no table
    expect(page.locator("#messages article", has_text="/gpus busy").locator("pre").first).to_be_visible()
    page.locator("#messages pre").last.evaluate("pre => pre.append('\\n' + 'x'.repeat(38))")
    expect(page.locator(".avatar").last).to_be_visible()
    fits(page)

    press(page, "Messages")
    say(page, "nodes")
    table = page.locator("#messages .table").last
    expect(table.locator("th").first).to_have_css("font-weight", "700")
    expect(table.locator("td.right").first).to_have_css("text-align", "right")
    assert table.evaluate("it => it.scrollWidth > it.clientWidth")
    fits(page)

    say(page, "free 4 h100")
    count = page.locator("#messages select", has_text="2 GPUs")
    expect(count.locator("option:checked")).to_have_text("4 GPUs")
    count.select_option(label="2 GPUs")
    expect(message(page, "2 H100s fit")).to_contain_text("(edited)")
    expect(count.locator("option:checked")).to_have_text("2 GPUs")
    row = page.locator("#messages .section:has(button)").last
    text, button = row.locator(".text").bounding_box(), row.locator("button").bounding_box()
    assert button["y"] >= text["y"] + text["height"]
    fits(page)


def test_own_words_and_a_follow_up(page):
    press(page, "any free h100s?")
    expect(last_reply(page)).to_contain_text("Understood as")
    say(page, "and with 4?", "Reply")
    expect(last_reply(page)).to_contain_text("free 4 h100")
    expect(page.locator("#thread")).to_contain_text("@gpus and with 4?")
    fits(page)
    for suggestion, answer in (("who is using wrk-3", "train-vit"), ("why is train-42 waiting?", "too few free")):
        press(page, "Close the thread")
        press(page, suggestion)
        expect(last_reply(page)).to_contain_text(answer)
        fits(page)
    press(page, "Close the thread")
    press(page, "/gpus help free")
    expect(message(page, "/gpus help free")).to_contain_text("nodes=")
    fits(page)

    said = page.request.get(f"{page.url}state").json()["messages"]
    thread = next(it["ts"] for it in said if it["text"].endswith("any free h100s?"))
    replies = page.request.get(f"{page.url}api/conversations.replies?channel=CGPUS&ts={thread}").json()["messages"]
    assert [it["user"] for it in replies] == ["UYOU", "UGPUS", "UYOU", "UGPUS"]


def test_the_form(page):
    form = page.get_by_role("dialog", name="Find GPUs")
    press(page, "Home")
    press(page, "Find GPUs…")
    press(form, "Cancel")
    expect(form).to_be_hidden()
    fits(page)

    press(page, "# gpus")
    press(page, "Shortcut: Find GPUs")
    form.get_by_label("GPUs on each node").fill("")
    press(form, "Find")
    expect(form.get_by_label("GPUs on each node")).to_have_attribute("aria-invalid", "true")
    form.get_by_label("GPUs on each node").fill("3")
    form.get_by_label("Model (optional)").select_option("h100")
    form.get_by_label("Time limit").fill("soon")
    press(form, "Find")
    expect(form.locator(".field", has_text="Time limit").get_by_role("alert")).to_contain_text("soon")
    fits(page)
    form.get_by_label("Time limit").fill("4h")
    press(form, "Find")
    expect(page.get_by_role("button", name="Messages")).to_have_attribute("aria-current", "true")
    expect(message(page, "3 H100")).to_be_visible()
    fits(page)


@pytest.mark.parametrize("options", [["--language", "es"]])
def test_languages(page):
    expect(page.get_by_label("Language")).to_have_value("es")
    expect(message(page, "Only visible to you")).to_contain_text(re.compile(r"\d o \d"))
    assert page.request.get(f"{page.url}api/users.info?user=UYOU").json()["user"]["locale"] == "es-ES"
    fits(page)
    page.get_by_label("Language").select_option("zh")
    expect(message(page, "/gpus language zh")).to_contain_text("中文")
    say(page, "/gpus busy")
    expect(message(page, "/gpus busy")).to_contain_text(re.compile("[一-鿿]"))
    fits(page)
    say(page, "/gpus language en")
    expect(page.get_by_label("Language")).to_have_value("en")


def paste_and_attach_job_files(page):
    box = page.get_by_label("Command", exact=True)
    one_line = box.bounding_box()["height"]
    box.fill("one")
    box.press("Shift+Enter")
    expect(box).to_have_value("one\n")
    assert box.bounding_box()["height"] > one_line

    press(page, "Sample manifest")
    expect(box).to_have_value(re.compile("kind: Job\n"))
    assert box.bounding_box()["width"] > 300
    box.press("Enter")
    expect(page.locator("#messages article:has-text('kind: Job') ~ .ephemeral")).to_contain_text("4 GPUs fit")
    assert box.bounding_box()["height"] == one_line

    press(page, "Messages")
    press(page, "Sample sbatch script")
    expect(page.get_by_role("button", name="train.sbatch")).to_be_visible()
    press(page, "Send")
    expect(message(page, re.compile("2 .* fit.*gpu0"))).to_be_visible()
    for name, content, refusal in (
        ("big.yaml", b"#" * (5 << 20), "big.yaml is larger than the limit of 4 MiB"),
        ("<b>empty.yaml", b"", "<b>empty.yaml"),
    ):
        page.locator("#composer [type=file]").set_input_files(
            {"name": name, "mimeType": "text/plain", "buffer": content}
        )
        say(page, "/gpus free")
        expect(page.locator("#messages .section", has_text=refusal)).to_be_visible()
    say(page, "x" * 40_001)
    expect(page.locator("#composer").get_by_role("alert")).to_contain_text("Attach it as a file")
    assert len(box.input_value()) == 40_001
    fits(page)
    box.fill("")


def watch_jobs_start_and_end(page):
    def choose(job, button):
        page.get_by_label("Job to change").select_option(job)
        press(page.get_by_role("group", name="Start or end a job"), button)

    def watch(job, until):
        choose(job, "Watch")
        expect(message(page, re.compile(f"when .*{until}"))).to_be_visible()

    press(page, "Make trouble")
    watch("train-42", "train-42 starts")
    watch("md-run", "4102 ends")
    choose("train-42", "Start")
    expect(page.get_by_role("status")).to_contain_text("There is no room for train-42. End chat-api-0 first")
    choose("chat-api-0", "End")
    expect(page.get_by_role("status")).to_contain_text("chat-api-0 has ended")
    choose("train-42", "Start")
    page.get_by_label("How it ends").select_option(label="It hits its time limit")
    choose("md-run", "End")
    expect(message(page, "train-42 has started")).to_contain_text("wrk-16")
    expect(message(page, re.compile("4102 .*time"))).to_be_visible()

    watch("train-42", "train-42 ends")
    page.get_by_label("How it ends").select_option(label="It runs out of memory")
    choose("train-42", "End")
    expect(message(page, "train-42 (otter) ran out of memory")).to_be_visible()
    fits(page)


def test_making_trouble(page):
    node, job = page.get_by_role("group", name="A node"), page.get_by_role("group", name="Your job")
    expect(message(page, "wrk-15")).to_be_visible()  # the first summary, which would take in earlier trouble
    press(page, "Make trouble")
    press(job, "Stall")
    expect(message(page, "train-vit looks stalled")).to_be_visible(timeout=15_000)
    press(job, "Mend")
    expect(message(page, "diffusion-xl")).to_be_visible()  # wrk-6 has failed, and wrk-3 may join its notice

    press(node, "Break")
    expect(message(page, "wrk-3")).to_contain_text("down")
    press(page, "Messages")
    expect(message(page, "wrk-3")).to_contain_text("down")
    fits(page)
    press(node, "Mend")
    expect(message(page, "wrk-3 is back")).to_be_visible()

    page.get_by_label("Node to change").select_option("wrk-9")
    press(node, "Drain")
    expect(message(page, "wrk-9")).to_contain_text("drain")
    press(node, "Mend")
    expect(message(page, "wrk-9 is no longer drained")).to_be_visible()
    fits(page)
