"""Every example in the README and the docs, run page by page with the real model on a few images."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import pytest
from clips import write_clip

from sealegs import demo
from sealegs.cli import run

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page.read_text() for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
# These need a benchmark set or Ray, which has tests of its own, or are what CI does to get this far.
NOT_RUN = re.compile(
    r"\bDATA\b|--data |--ray|FILE\.parquet|^(ray|export|python3 -m venv|make|source|pip install) "
)


def examples(page):
    for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", PAGES[page], re.M | re.S):
        if language == "python" and "ray_cluster" not in code:
            yield language, code
        elif language == "sh":
            yield from (
                (language, line) for line in code.replace("\\\n", "").splitlines() if not NOT_RUN.search(line)
            )


@pytest.fixture
def readers_folder(photos, monkeypatch, tmp_path_factory):
    """The files that the pages take the reader to have."""
    monkeypatch.chdir(photos.parent)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("SEALEGS_CACHE", str(tmp_path_factory.getbasetemp() / "docs-cache"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("CURL_HOME", ".")
    sample = demo.load_sample()
    monkeypatch.setattr(demo, "load_sample", lambda: demo.Sample(sample.images[:20], sample.labels[:20]))
    for source, copy in {
        "": "more-photos",
        "a": "labelled-photos/forest",
        "b": "labelled-photos/river",
    }.items():
        shutil.copytree(photos / source, copy)
    shutil.make_archive("shards/train-0", "tar", photos)
    shutil.copy(photos / "00.png", "frame.png")
    write_clip("gate.mp4", 30)
    Path(".curlrc").write_text('fail\nnoproxy = "*"\n')
    Path("classes.txt").write_text("forest\nriver\n")
    Path("checked.csv").write_text("path,truth\n00.png,forest\n03.png,river\n")
    Path("answers.csv").write_text("path,label\na/01.png,forest\na/04.png,river\n")
    Path("drift.py").write_text(next(examples("new-method.md"))[1])
    Path("labels.csv").touch()
    os.utime("labels.csv", (0, 0))


@pytest.mark.usefixtures("vit", "readers_folder")
@pytest.mark.parametrize("page", sorted(page for page in PAGES if any(examples(page))))
def test_the_examples_run(page):
    names = {"__name__": "__main__"}
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    with ExitStack() as background:
        for language, code in examples(page):
            code = code.replace("8000", port)
            if language == "python":
                exec(code, names)
            elif (words := shlex.split(code, comments=True))[:2] == ["sealegs", "serve"]:
                server = background.enter_context(subprocess.Popen(words, stderr=subprocess.PIPE, text=True))
                background.callback(server.terminate)
                assert "Listening" in server.stderr.readline()
            elif words[:2] == ["sealegs", "review"]:
                with mock.patch("sealegs.serve_review", lambda review, **_: review.wait(), create=True):
                    assert run(words[1:]) == 0, code
            elif words[0] == "sealegs" and not re.search(r"[*|]", code):
                assert run(words[1:]) == 0, code  # in this process, to spare importing torch again
            else:
                subprocess.run(["bash", "-o", "pipefail", "-c", code], check=True)


@pytest.mark.parametrize("page", sorted(PAGES))
def test_each_link_leads_somewhere(page):
    folder = ROOT if (ROOT / page).exists() else ROOT / "docs"
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!http)(.*?)\)", PAGES[page])
    ):
        assert (folder / target).exists(), target
        headings = re.findall(r"^#+ (.*)", PAGES.get(Path(target).name or page, ""), re.M)
        assert not anchor or anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
