"""The review page, driven in Chromium: what answers do, and how quick it is.

python benchmarks/review_page.py DATA STORE [accuracy] [large] [pictures]
"""

import csv
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from cached_folder import cached_folder
from image_sets import read_set
from labelled import print_header, print_row
from PIL import Image
from review_driver import browser, download, give, go, open_page, running_review, settled, shown_path

COUNTS = (0, 20, 50, 100)
EFFECT_SHOWN = "() => document.querySelector('#news').textContent.includes('changed')"
IN_SIGHT_AND_DRAWN = """() => {
  const grid = document.querySelector(".grid").getBoundingClientRect();
  const seen = [...document.querySelectorAll(".tile")].filter((tile) => {
    const own = tile.getBoundingClientRect();
    return own.bottom > grid.top && own.top < grid.bottom;
  });
  const isDrawn = (tile) => tile.querySelector("img")?.complete && tile.querySelector(".label");
  return seen.length > 0 && seen.every(isDrawn);
}"""


def accuracy(data: Path, _: Path, chromium) -> None:
    print_header(
        "Set", "Images", "Zero-shot", *(f"{count} answers" for count in COUNTS), "The command's table"
    )
    for name in ("eurosat", "signs"):
        images = read_set(data, name)
        truth = {str(file): images.classes[k] for file, k in zip(images.files, images.labels, strict=True)}
        Path("list.txt").write_text("\n".join(truth))
        Path("classes.txt").write_text("\n".join(images.classes))
        with running_review("list.txt", "--classes-file", "classes.txt", "--labels", f"{name}.csv") as (
            _,
            address,
        ):
            page, tables = open_page(chromium, address), []
            for number in range(COUNTS[-1] + 1):
                shown_path(page)
                if number in COUNTS:
                    tables.append(download(page, "table"))
                    command = page.inner_text("pre")
                    go(page, "Ask me")
                if number < COUNTS[-1]:
                    give(page, "/", truth[shown_path(page)], "Enter")
                    settled(page)
        subprocess.run(f"{sys.executable} -m {command}", shell=True, check=True, capture_output=True)
        is_same = Path(command.split()[-1]).read_bytes() == tables[-1]
        rows = [list(csv.DictReader(io.StringIO(table.decode()))) for table in tables]
        # Every column scores the same images: those that never taught.
        scored = [place for place, row in enumerate(rows[-1]) if row["status"] != "taught"]
        columns = [(rows[0], "zero_shot_label"), *((each, "label") for each in rows)]
        right = [np.mean([each[n][key] == truth[each[n]["path"]] for n in scored]) for each, key in columns]
        print_row(
            name,
            f"{len(truth):,}",
            *(f"{100 * each:.1f}" for each in right),
            "the same" if is_same else "differs",
        )


def seconds_until_drawn(page, action) -> float:
    started = time.perf_counter()
    action()
    page.wait_for_function(IN_SIGHT_AND_DRAWN, polling=25)
    return time.perf_counter() - started


def scroll(page) -> None:
    page.evaluate("""async () => {
      const grid = document.querySelector(".grid");
      grid.scrollTop += grid.clientHeight;
      await new Promise(requestAnimationFrame);
    }""")


def megabytes(process: psutil.Process, name: str = "") -> str:
    family = [each for each in (process, *process.children(recursive=True)) if name in each.name()]
    return f"{sum(each.memory_full_info().pss for each in family) / 1e6:,.0f}"


def spread(times: list[float]) -> str:
    return f"{np.median(times):.2f} s, and {max(times):.2f} s at most"


def large(data: Path, store: Path, chromium) -> None:
    folder, cache, classes, labels = cached_folder(data, store, 100_000)
    print_header("Answers so far", "Start", "A grid", "Acknowledged", "Effect shown")
    for answers in (0, 1000):
        lines = (f"{row // 1000:04}/{row:07}.jpg,{labels[row]}\n" for row in range(0, 97 * answers, 97))
        Path("large.csv").write_text("path,label\n" + "".join(lines))
        flags, started = (
            ["--classes", ",".join(classes), "--cache", cache, "--labels", "large.csv"],
            time.perf_counter(),
        )
        with running_review(folder, *flags) as (process, address):
            shown_path(page := open_page(chromium, address))
            start, acknowledged, shown = time.perf_counter() - started, [], []
            for _ in range(12):
                page.keyboard.type("/" + labels[int(Path(shown_path(page)).stem)])
                with page.expect_response("**/answer") as reply:
                    started = time.perf_counter()
                    page.keyboard.press("Enter")
                acknowledged.append(time.perf_counter() - started)
                assert reply.value.ok
                page.wait_for_selector("#news .busy")
                page.wait_for_function(EFFECT_SHOWN, polling=25, timeout=600_000)
                shown.append(time.perf_counter() - started)
                time.sleep(1)
            go(page, "Browse")
            grids = [
                seconds_until_drawn(page, lambda n=n, page=page: open_class(page, n))
                for n in range(len(classes))
            ]
            print_row(f"{answers:,}", f"{start:.0f} s", spread(grids), spread(acknowledged), spread(shown))
            if answers:
                memory_while_scrolling(page, psutil.Process(process.pid))
            page.close()


def open_class(page, place: int) -> None:
    page.evaluate(
        """async (place) => {
          const first = () => document.querySelector(".tile");
          const before = first();
          document.querySelectorAll(".classes .entry")[place].click();
          while (first() === before) await new Promise(requestAnimationFrame);
        }""",
        place,
    )


def memory_while_scrolling(page, server: psutil.Process) -> None:
    page.click(".entry:has-text('All images')")
    print_header("Scrolled through", "The server's MB", "Chromium's MB", "Elements in the page")
    seen = set()
    for goal in (0, 2500, 5000, 7500, 10_000):
        while len(seen) < goal:
            seconds_until_drawn(page, lambda: scroll(page))
            seen.update(page.eval_on_selector_all(".tile", "tiles => tiles.map((tile) => tile.dataset.row)"))
        memory = megabytes(server), megabytes(psutil.Process(), "chrom")
        print_row(f"{len(seen):,}", *memory, page.locator("*").count())


def pictures(data: Path, store: Path, chromium) -> None:
    """It scrolls by a screen, and looks at that for a second."""
    if not (photos := store / "12-megapixels").exists():
        photos.mkdir()
        random = np.random.default_rng(0)
        grain = random.integers(-6, 7, (3000, 4000, 1), np.int16)
        for number, file in enumerate(read_set(data, "trashnet").files[:160]):
            pixels = np.asarray(Image.open(file).convert("RGB").resize((4000, 3000))) + grain
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(photos / f"{number}.jpg", quality=92)
    small = read_set(data, "signs").files[0].parents[1]
    sources = {"12-megapixel photos": photos}
    for kind in ("zip", "tar", "gztar"):
        sources[f"Small images in a {kind}"] = shutil.make_archive("small", kind, small)
    sources["12-megapixel photos in a zip"] = shutil.make_archive("large", "zip", photos)
    print_header("Source", "The first screen", "Each later screen")
    for name, source in sources.items():
        with running_review(source, "--classes", "glass,paper") as (_, address):
            shown_path(page := open_page(chromium, address))
            first, later = seconds_until_drawn(page, lambda page=page: go(page, "Browse")), []
            for _ in range(6):
                time.sleep(1)
                later.append(seconds_until_drawn(page, lambda page=page: scroll(page)))
            print_row(name, f"{first:.2f} s", spread(later))
            page.close()


if __name__ == "__main__":
    parts, folders = {part.__name__: part for part in (accuracy, large, pictures)}, map(Path, sys.argv[1:3])
    data, store = (folder.resolve() for folder in folders)
    with tempfile.TemporaryDirectory() as scratch, browser() as chromium:
        os.chdir(scratch)
        for part in sys.argv[3:] or parts:
            parts[part](data, store, chromium)
