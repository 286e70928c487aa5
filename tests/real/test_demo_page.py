"""`gpus demo` in a real Chromium."""

import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.machine import GPUS

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium; .ci/run installs it")
    with subprocess.Popen([GPUS, "demo", "--port", "0"], stdout=subprocess.PIPE, text=True) as demo:
        try:
            assert "GPUs are free" in demo.stdout.readline()
            address = next(found[0] for line in demo.stdout if (found := re.search(r"http://127\S+", line)))
            with sync_playwright() as playwright:
                page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
                problems = []
                page.on("pageerror", problems.append)
                page.on("request", lambda request: request.url.startswith(address) or problems.append(request.url))
                page.goto(address)
                yield page
                assert not problems
        finally:
            demo.terminate()
    assert demo.returncode == 0


def say(page, text):
    page.get_by_label("Command").fill(text)
    page.get_by_role("button", name="Send").click()


def message(page, text):
    return page.locator("#messages article", has_text=text).last


def test_a_visit(page):
    expect.set_options(timeout=30_000)
    expect(page.locator("header")).to_contain_text("A preview, not Slack")
    page.get_by_role("button", name="/gpus free 4").click()
    message(page, "4 GPUs fit now").get_by_role("button", name="Pod snippet").click()
    expect(message(page, "Pod snippet for")).to_contain_text("nvidia.com/gpu: 4")

    say(page, "/gpus node wrk-3")
    message(page, "wrk-3 is ready").get_by_role("button", name="1 reply").click()
    expect(page.locator("#thread")).to_contain_text("vision/train-llm")
    page.get_by_label("Close the thread").click()

    say(page, "/gpus <img/src=x/onerror=alert(1)>")
    expect(message(page, "I don't know")).to_contain_text("<img/src=x/onerror=alert(1)>")
    say(page, "/gpus report")
    page.get_by_role("button", name="Messages").click()
    expect(page.locator("#messages img")).to_have_js_property("naturalWidth", 1200)
    expect(message(page, "jupyter-otter")).to_contain_text("Still need them")
    page.get_by_role("button", name="Home").click()
    expect(page.locator(".home")).to_contain_text("Open incidents")

    page.set_viewport_size({"width": 390, "height": 800})
    page.get_by_role("button", name="# gpus").click()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    expect(message(page, "wrk-6 is down")).to_be_visible()
    message(page, "wrk-6 is back").get_by_role("button", name="1 reply").click(timeout=70_000)
    expect(page.locator("#thread article").last).to_contain_text("wrk-6 is back after")

    assert page.request.post(f"{page.url}say", data="{}", headers={"Origin": "http://evil.example"}).status == 403
