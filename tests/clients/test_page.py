"""The chat page in headless Chromium. SCREENSHOTS names a folder to keep its pictures in."""

import json
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def open_page(browser, demo):
    problems, pages = [], []

    def open_one(width=820, height=560, **options):
        pages.append(
            page := browser.new_page(viewport={"width": width, "height": height}, **options)
        )
        page.on("pageerror", problems.append)
        page.on(
            "request", lambda request: request.url.startswith(demo.url) or problems.append(request)
        )
        page.goto(demo.url)
        expect(page.get_by_role("alert")).to_contain_text("API key")
        page.get_by_label("Temperature").fill("0")
        page.get_by_label("API key").fill("sesame")
        page.get_by_role("button", name="Settings").click()
        expect(page.locator("#model")).to_have_text("griffin-demo")
        return page

    yield open_one
    for page in pages:
        page.close()
    assert problems == []


@pytest.fixture
def shoot(tmp_path):
    return lambda page, name: page.screenshot(
        path=Path(os.environ.get("SCREENSHOTS", tmp_path)) / name
    )


def finished_reply(page, number):
    expect(page.locator(".assistant")).to_have_count(number)
    expect(page.get_by_role("button", name="Regenerate")).to_be_enabled()
    return page.locator(".assistant").last


def test_a_chat_by_keyboard(open_page, shoot):
    page = open_page()
    page.get_by_label("Message", exact=True).focus()
    for number, question in enumerate(["What does river mean?", "What does violin mean?"], 1):
        page.keyboard.type(question)
        page.keyboard.press("Enter")
        reply = finished_reply(page, number)
    expect(page.locator(".assistant").first).to_contain_text("stream of water")
    expect(reply).to_contain_text("tokens/s")
    assert " 0 of " not in reply.inner_text()
    shoot(page, "chat.png")
    said = reply.locator("p").inner_text()
    page.keyboard.press("Tab")
    with page.expect_request("**/chat/completions") as again:
        page.keyboard.press("Enter")  # Regenerate.
    assert len(again.value.post_data_json["messages"]) == 3
    expect(finished_reply(page, 2).locator("p")).to_have_text(said)


def test_the_demo_answers_each_suggestion_on_a_phone_in_the_dark(open_page, shoot):
    page = open_page(360, 640, color_scheme="dark")
    shoot(page, "phone-empty.png")
    for word, meaning in (("river", "water"), ("violin", "instrument"), ("forest", "trees")):
        page.get_by_role("button", name="New chat").click()
        page.get_by_role("button", name=word).click()
        expect(finished_reply(page, 1)).to_contain_text(meaning)
    page.get_by_role("button", name="Settings").click()
    shoot(page, "phone.png")
    expect(page.locator("body")).to_have_css("background-color", "rgb(21, 23, 27)")
    assert page.locator("html").evaluate("html => html.scrollWidth") == 360


def test_stop_ends_a_reply_and_keeps_its_text(open_page):
    def endless(route):
        route.continue_(post_data=json.dumps(route.request.post_data_json | {"ignore_eos": True}))

    page = open_page()
    page.route("**/chat/completions", endless)
    page.get_by_role("button", name="river").click()
    expect(page.locator(".assistant")).to_contain_text("stream of water")
    with page.expect_event("requestfailed"):
        page.keyboard.press("Escape")
    expect(finished_reply(page, 1)).to_contain_text("stream of water")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_markup_is_shown_as_text_and_errors_are_shown(open_page):
    markup = "<b>bold</b><img src=x>"
    usage = {
        "prompt_tokens": 1,
        "completion_tokens": 1,
        "prompt_tokens_details": {"cached_tokens": 0},
    }
    events = [
        {"choices": [{"delta": {"content": markup}}], "usage": usage},
        {"error": {"message": markup}},
    ]
    page = open_page()
    page.route(
        "**/chat/completions",
        lambda route: route.fulfill(body="".join(f"data: {json.dumps(e)}\n\n" for e in events)),
    )
    page.get_by_label("Message", exact=True).fill(markup)
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_text(markup)).to_have_count(3)
    expect(page.locator("b, img")).to_have_count(0)
