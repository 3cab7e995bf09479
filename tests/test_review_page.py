"""The review page in headless Chromium, against the real command on the base install's packages."""

import os
import shlex
import signal
import socket
from pathlib import Path

import pytest
from helpers import CLASSES, noise_image, rows
from playwright.sync_api import expect
from review_driver import (
    CHROMIUM,
    browser,
    download,
    give,
    go,
    open_page,
    running_review,
    settled,
    shown_path,
)
from test_extras import BASE_INSTALL

MARKUP = "<img src=x onerror=alert(1)>"

expect.set_options(timeout=30_000)


def saved(name="answers.csv"):
    return {row["path"]: row["label"] for row in rows(Path(name).read_text("utf-8-sig"))}


def places(page):
    return page.eval_on_selector_all(
        ".tile", "tiles => tiles.map((t) => [t.dataset.row, t.offsetLeft, t.offsetTop])"
    )


@pytest.fixture
def chromium():
    if not CHROMIUM:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with browser() as opened:
        yield opened


def test_a_whole_review_with_a_kill_in_the_middle(sealegs, model, photos, chromium):
    for number in range(12, 200):
        noise_image(number).save(photos / f"{number}.png")
    noise_image(200).save(photos / f"{MARKUP}.png")
    (photos / "bad.jpg").write_bytes(b"junk")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    classes = ",".join([*CLASSES, MARKUP])
    flags = [
        "photos",
        "--classes",
        classes,
        "--model",
        model.name,
        "--device",
        "cpu",
        "--port",
        port,
        "--token",
        "t/1",
    ]
    with running_review(*flags, command=BASE_INSTALL) as (process, address):
        page, faults, requests = open_page(chromium, address), [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: requests.append(request.url))
        answer_and_undo(page)
        relabel_many(page)
        add_and_rename_a_class(page)
        audit(page)
        assert "another review is using" in sealegs("review", "photos", "--classes", classes, status=1).err
        before = saved()
        process.send_signal(signal.SIGKILL)
        expect(page.locator("#news")).to_contain_text("not running")
    with running_review(*flags) as (process, _):
        expect(page.locator("#news")).to_be_empty()
        expect(page.locator("#totals")).to_contain_text(f"{len(before)} answers")
        table = download(page, "table")
        assert b"<h2>How good is it?" in download(page, "report")
        page.click("text=Write the folders")
        expect(page.locator(".note .taught")).to_contain_text(["Wrote"])
        page.click("text=Save the state")
        expect(page.locator("text=taught.safetensors")).to_be_visible()
        command = page.inner_text("pre")
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read().splitlines()[-1]) == (0, command)
    sealegs(*shlex.split(command)[1:])
    assert Path("labels.csv").read_bytes() == table
    assert {row["path"]: row["label"] for row in rows(table.decode()) if row["status"] == "taught"} == {
        path: label.replace("none", "") for path, label in before.items()
    }
    assert len([*Path("sorted").glob("*/*")]) == 201
    assert (
        sealegs("classify", "photos", "--load-state", "taught.safetensors", "--frozen").out.count("pond") > 3
    )
    assert not faults
    assert {url.removeprefix("blob:").split("/")[2] for url in requests} == {f"127.0.0.1:{port}"}


def answer_and_undo(page):
    first, guess = shown_path(page), page.inner_text(".choice.first bdi")
    page.wait_for_function("() => document.querySelector('figure img')?.naturalWidth")
    give(page, "Enter")
    assert saved() == {first: guess}
    second = shown_path(page)
    give(page, "riv", "Enter")
    assert "Saved 1 image as river" in settled(page)
    page.keyboard.press("Control+z")
    expect(page.locator("figcaption")).to_have_text(second)
    assert saved() == {first: guess}
    page.keyboard.press("2")
    page.keyboard.press("Control+z")
    expect(page.locator("#news")).not_to_contain_text("Saved")
    page.wait_for_timeout(500)
    expect(page.locator("figcaption")).to_have_text(second)
    give(page, "0")
    give(page, "ArrowRight")
    assert saved() == {first: guess, second: "none"}


def relabel_many(page):
    go(page, "Browse")
    expect(page.locator(".tile .label").nth(8)).to_be_visible()
    page.click(".tile >> nth=1")
    page.click(".tile >> nth=8", modifiers=["Shift"])
    before = places(page)
    assert len(before) < 80
    page.keyboard.type("high\n")
    expect(page.locator("#news")).to_contain_text("Saved 8 images as highway")
    settled(page)
    expect(page.locator(".tile .taught")).to_have_count(8)
    assert (places(page), len(saved())) == (before, 10)
    page.keyboard.press("Control+a")
    page.keyboard.type("fore\n")
    expect(page.locator("#news")).to_contain_text("Saved 201 images as forest")
    page.click("#news >> text=Undo")
    expect(page.locator("#news")).to_contain_text("Took back 201 answers")
    assert len(saved()) == 10
    page.click(".tile >> nth=1")
    page.keyboard.press("Enter")
    expect(page.locator(".details .alike")).to_have_count(12)
    page.keyboard.press("Escape")
    page.keyboard.press("End")
    expect(page.locator(".tile.cursor .taught")).to_be_visible()
    page.click(".classes .entry:has-text('highway')")
    expect(page.locator(".heading")).to_contain_text("highway")
    page.wait_for_function(
        "() => document.activeElement.matches('.grid') && !document.activeElement.scrollTop"
    )
    page.keyboard.type(" 0")
    page.keyboard.press("Control+a")
    page.keyboard.press("1")
    expect(page.locator("#news")).to_contain_text("images as highway")
    assert [*saved().values()].count("none") == 2
    page.click(".entry:has-text('Failed')")
    expect(page.locator(".tile")).to_contain_text(["not an image"])


def add_and_rename_a_class(page):
    go(page, "Classes")
    expect(page.locator("tbody")).to_contain_text(MARKUP)
    page.keyboard.type("+lake\n")
    expect(page.locator("tbody tr")).to_have_count(6)
    expect(page.locator("dialog")).to_have_count(0)
    page.click("tr:has-text('highway') >> text=Edit")
    page.fill("[name=name]", "Lake")
    page.keyboard.press("Enter")
    expect(page.locator(".editor")).to_contain_text("already a class")
    page.fill("[name=name]", "pond")
    page.keyboard.press("Enter")
    expect(page.locator("dialog")).to_have_count(0)
    assert [*saved().values()].count("pond") >= 8
    assert page.locator("img[src=x]").count() == 0


def audit(page):
    go(page, "How good is it?")
    expect(page.locator(".results")).to_contain_text("No checks yet")
    assert "%" not in page.inner_text(".question")
    for key in "126":
        give(page, key)
    expect(page.locator(".results")).to_contain_text("by 3 checks")
    assert [*saved("answers.audit.csv").values()] == ["forest", "river", "lake"]
