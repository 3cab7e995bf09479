"""Starts `sealegs review`, and works its page in headless Chromium as a person would."""

import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


@contextmanager
def running_review(*arguments, command=(sys.executable, "-m", "sealegs")):
    """Give the process and the page's address."""
    words = [*command, "review", *map(str, arguments), "--no-browser"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while not (address := re.search(r"http://\S+", said)):
                line = process.stderr.readline()
                assert line, said
                said += line
            yield process, address[0]
        finally:
            process.kill()


@contextmanager
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


def open_page(chromium, address):
    page = chromium.new_page(viewport={"width": 1024, "height": 720})
    page.goto(address)
    return page


def go(page, view):
    page.click(f".tab:text-is('{view}')")


def shown_path(page):
    return page.locator(".question figcaption").text_content(timeout=600_000)


def give(page, *keys):
    """Answer the image that is shown, and wait for the next. A key of several letters is typed."""
    row = page.get_attribute(".question", "data-row")
    for key in keys:
        (page.keyboard.press if key in ("Enter", "ArrowRight") else page.keyboard.type)(key)
    page.wait_for_selector(f".question[data-row]:not([data-row='{row}']) figure")


def settled(page):
    """Wait until the foot of the page says what the latest change did, and give that."""
    page.wait_for_selector("#news :text-matches('other labels? changed')", timeout=600_000)
    return page.inner_text("#news")


def download(page, what):
    go(page, "Finish")
    with page.expect_download(timeout=600_000) as started:
        page.click(f"text=Download the {what}")
    return started.value.path().read_bytes()
