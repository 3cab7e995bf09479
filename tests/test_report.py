import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import CLASSES, noise_image, rows

from sealegs import Embeddings, Result, Tally, write_report
from sealegs.inputs.classes import as_classes
from sealegs.rows import Row

MARKUP = "<img src=x onerror=alert(1)>"
# The report allows no script, so a page around it looks in.
PROBE = """<iframe src="report.html" width="1200" height="9000"></iframe><pre></pre><script>
onload = () => setTimeout(() => {
  const all = (selector) => [...frames[0].document.querySelectorAll(selector)];
  document.querySelector("pre").textContent = JSON.stringify({
    classes: all("#classes article").map((row) => ({
      name: row.querySelector("h3").textContent,
      count: parseInt(row.querySelector(".bar").nextSibling.textContent),
      paths: [...row.querySelectorAll("figure")].map((figure) => figure.title),
    })),
    changed: all("#changes figure").map((figure) => figure.title),
    failures: all("#failures td").map((cell) => cell.textContent.trim()),
    widths: all("img").map((image) => image.naturalWidth),
    loaded: frames[0].performance.getEntriesByType("resource").length,
    matrix: all(".matrix td").reduce((sum, cell) => sum + Number(cell.textContent), 0),
    overflows: frames[0].document.documentElement.scrollWidth > 1200,
  });
}, 1000);
</script>"""


def seen_in_chromium(folder):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    (folder / "probe.html").write_text(PROBE)
    flags = [
        *("--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"),
        *(
            "--disable-component-update",
            "--disable-sync",
            "--disable-quic",
            f"--user-data-dir={folder}/profile",
        ),
        *(
            "--allow-file-access-from-files",
            "--virtual-time-budget=5000",
            "--window-size=1300,9100",
            "--dump-dom",
        ),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
    page = subprocess.run(
        [browser, *flags, (folder / "probe.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    ).stdout
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", page, re.S)[1]))


def test_chromium_shows_the_tables_rows_with_users_text_as_text(sealegs, photos, tmp_path):
    for number in range(12, 60):
        noise_image(number).save(photos / f'{number}"{MARKUP}.png')
    (photos / f"{MARKUP}.jpg").touch()
    Path("t.csv").write_text("path,label\n00.png,river\n03.png,forest\n")
    names = ",".join([*CLASSES, MARKUP])
    command = ["classify", "photos", "--classes", names, "--report", "report.html", "--truth", "t.csv"]
    table = [row for row in rows(sealegs(*command, "--set", "bias_weight=1").out) if not row["error"]]
    seen = seen_in_chromium(tmp_path)
    assert {each["name"] for each in seen["classes"]} == {*CLASSES, MARKUP}
    for each in seen["classes"]:
        own = {row["path"]: row["confidence"] for row in table if row["label"] == each["name"]}
        ranked = sorted(own.values(), reverse=True)
        assert each["count"] == len(own)
        assert [own[path] for path in each["paths"]] == (ranked[:4] + ranked[-4:] if ranked[8:] else ranked)
    assert set() < set(seen["changed"]) <= {r["path"] for r in table if r["label"] != r["zero_shot_label"]}
    assert seen["failures"] == [f"{MARKUP}.jpg", "the file is empty"]
    assert set(seen["widths"]) == {40}
    assert (seen["loaded"], seen["matrix"], seen["overflows"]) == (0, 2, False)


def test_embeddings_get_a_report_with_names_for_pictures(sealegs):
    sealegs("embed", "photos", "-o", "e.parquet")
    sealegs("classify", "e.parquet", "--classes", "a,b", "--report", "r.html")
    assert 'title="00.png"' in (page := Path("r.html").read_text())
    assert "<img" not in page


def test_the_page_does_not_grow_with_the_rows_or_the_classes(tmp_path):
    count, random = 200_000, np.random.default_rng(0)
    classes, tally = as_classes([f"class {number}" for number in range(3000)]), Tally()
    for _ in range(count // 1000):
        probabilities, zero_shot = np.zeros((1000, 3000), np.float32), random.integers(3000, size=1000)
        probabilities[range(1000), random.integers(3000, size=1000)] = random.random(1000)
        zero_shot[1::2] = -1
        tally.add(
            Result([Row("x"), Row("x", "bad")] * 500, probabilities, zero_shot, classes, "keel", "tiny")
        )
    write_report(tally, Embeddings(np.ones((count, 1))), tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert page.count("<figure") <= 2000 + 160
    assert len(page) < 600_000
    assert "The other 2,000 classes" in page
    assert "The first 200 of 100,000" in page
