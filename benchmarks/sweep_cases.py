"""Each feature through each interface. A case sets itself up, and yields the work that is to be timed."""

import http.client
import json
import re
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from review_driver import browser, download, give, open_page, running_review, settled, shown_path
from sweep_inputs import Input, Inputs

import sealegs

SEALEGS = [sys.executable, "-m", "sealegs"]
CLIENTS, STREAMS = 16, 4
IMAGES_FOR_AN_ANSWER = 50
_labelled = {}


class Case(NamedTuple):
    feature: str
    interface: str
    state: str
    kind: str
    work: Callable
    share: float = 1
    """This scales its sizes, for a case that would otherwise take too long."""

    def __str__(self) -> str:
        return f"{self.feature}, {self.interface}, {self.state} {self.kind}"


def answers_of(given: Input) -> Path:
    rows = range(0, given.size, IMAGES_FOR_AN_ANSWER)
    lines = (f"{row // 1000:04}/{row:07}.jpg,{given.labels[row]}\n" for row in rows)
    (file := Path("answers.csv")).write_text("path,label\n" + "".join(lines))
    return file


def library(call, *, after_labelling=False, is_full=False, **options):
    @contextmanager
    def work(inputs: Inputs, given: Input):
        classifier = sealegs.Classifier(given.classes, model=inputs.model, **options)
        if is_full:
            classifier = sealegs.Classifier.load(inputs.full_state, inputs.model).with_classes(given.classes)
        opened = partial(sealegs.open_source, given.path, cache=given.cache)
        if after_labelling:
            if given.path not in _labelled:
                _labelled[given.path] = classifier, sealegs.Tally(classifier.iter_fit_predict(opened()))
            fitted, tally = _labelled[given.path]
            yield partial(call, fitted.copy(), opened(), tally, given)
        else:
            yield lambda: call(classifier, opened())

    return work


def label(classifier, images) -> None:
    with sealegs.TableWriter("labels.csv") as table:
        for piece in classifier.iter_fit_predict(images):
            table.write(piece)


def embed(classifier, images) -> None:
    sealegs.write_embeddings(images, "embeddings.parquet", classifier.model)


def stream(classifier, images) -> None:
    sealegs.Tally(classifier.iter_step(images, flush=True))


def frame_by_frame(classifier, images) -> None:
    for item in images.items():
        classifier.step([item.read()])


def teach(classifier, images, _, given) -> None:
    answered, labels = sealegs.read_answers(answers_of(given), images, given.classes)
    sealegs.Tally(classifier.teach(answered, labels).iter_predict(images))


def suggest(classifier, images, *_) -> None:
    classifier.suggest(images, 50)


def report(_, images, tally, __) -> None:
    sealegs.write_report(tally, images, "report.html")


def class_folders(_, images, tally, __, *, link) -> None:
    sealegs.write_class_folders(tally, images, "sorted", link=link)


def flags_for(inputs: Inputs, given: Input) -> list[str]:
    Path("classes.txt").write_text("\n".join(given.classes))
    return [*model_flags(inputs, given.cache), "--classes-file", "classes.txt"]


def model_flags(inputs: Inputs, cache: Path) -> list[str]:
    return ["--cache", str(cache), "--device", inputs.device, "--precision", inputs.precision]


def command(*words, answers=False):
    @contextmanager
    def work(inputs: Inputs, given: Input):
        if words[0] == "embed":
            flags = [*model_flags(inputs, given.cache), "-o", "embeddings.parquet"]
        else:
            flags = [*flags_for(inputs, given), "-o", "labels.csv"]
        flags += ["--labels", answers_of(given)] if answers else []
        yield partial(subprocess.run, [*SEALEGS, *words, given.path, *flags], check=True, capture_output=True)

    return work


@contextmanager
def running_service(*flags):
    """Give the process and its port."""
    words = [*SEALEGS, "serve", "--port", "0", "--state-dir", "state", *map(str, flags)]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, int(re.search(r"127\.0\.0\.1:(\d+)", process.stderr.readline())[1])
        finally:
            process.terminate()


def post(connection, route: str, content: bytes, answer: str | None = None) -> tuple[int, object]:
    part = '--edge\r\nContent-Disposition: form-data; name="{}"{}\r\n\r\n'
    body = part.format("files", '; filename="frame.jpg"').encode() + content + b"\r\n"
    body += f"{part.format('labels', '')}{answer}\r\n".encode() if answer else b""
    headers = {"Content-Type": "multipart/form-data; boundary=edge"}
    connection.request("POST", f"/streams/{route}", body + b"--edge--\r\n", headers)
    reply = connection.getresponse()
    return reply.status, json.load(reply)


def service(clients: int, route: str = "images"):
    @contextmanager
    def work(inputs: Inputs, given: Input):
        files, flags = sorted(given.path.iterdir()), model_flags(inputs, given.cache)
        answer = sealegs.Classifier.load(inputs.full_state, inputs.model).classes[0].label

        def client(number: int, own: list[Path], route: str = route) -> None:
            connection = http.client.HTTPConnection("127.0.0.1", port)
            for file in own:
                address = f"camera{number % STREAMS}/{route}"
                status, reply = post(
                    connection, address, file.read_bytes(), answer if route == "answers" else None
                )
                assert status == 200, reply

        with (
            running_service("--load-state", inputs.full_state, *flags) as (_, port),
            ThreadPoolExecutor(clients) as pool,
        ):
            for number in range(min(clients, STREAMS)):
                client(number, inputs.photos[-2:], "images")
            yield lambda: list(pool.map(client, range(clients), (files[n::clients] for n in range(clients))))

    return work


def review(step):
    """With no step, the time is that from the command to the first question."""

    @contextmanager
    def work(inputs: Inputs, given: Input):
        with browser() as chromium, ExitStack() as running:

            def start():
                _, address = running.enter_context(running_review(given.path, *flags_for(inputs, given)))
                shown_path(page := open_page(chromium, address))
                return page

            yield partial(step, start()) if step else start

    return work


def answer_one(page) -> None:
    give(page, "Enter")
    settled(page)


def cases() -> list[Case]:
    later = partial(library, after_labelling=True)
    classify, ray = partial(command, "classify"), ("--ray", "--ray-workers", "2")
    archives = ("txt", "zip", "tar", "tgz", "parquet")
    return [
        *(Case("label", "library", "new", kind, library(label)) for kind in ("folder", *archives)),
        *(Case("label", "library", "new", kind, library(label)) for kind in ("12 megapixels", "video")),
        Case("embed", "library", "new", "folder", library(embed)),
        Case("stream", "library", "new", "folder", library(stream)),
        Case("one frame a call", "library", "new", "folder", library(frame_by_frame)),
        Case("label", "library", "cached", "folder", library(label)),
        Case("label, none set aside", "library", "cached", "folder", library(label, set_aside=False)),
        *(Case("embed", "library", "cached", kind, library(embed)) for kind in ("folder", *archives)),
        Case("embed", "library", "cached", "video", library(embed), 0.002),
        Case("label", "library", "cached", "embeddings", library(label)),
        Case("stream", "library", "cached", "folder", library(stream), 0.1),
        Case("stream, memory full", "library", "cached", "folder", library(stream, is_full=True), 0.04),
        Case("teach", "library", "cached", "folder", later(teach)),
        Case("suggest", "library", "cached", "folder", later(suggest)),
        *(Case("report", "library", "cached", kind, later(report)) for kind in ("folder", "zip")),
        Case(
            "class folders of links", "library", "cached", "folder", later(partial(class_folders, link=True))
        ),
        Case(
            "class folders of copies",
            "library",
            "cached",
            "folder",
            later(partial(class_folders, link=False)),
        ),
        Case("label", "command", "new", "folder", classify()),
        Case("embed", "command", "new", "folder", command("embed")),
        Case("stream", "command", "new", "folder", classify("--online")),
        Case("label, segments", "command", "new", "video", classify("--segments", "segments.csv")),
        Case("label", "command", "cached", "folder", classify()),
        Case("teach, suggest", "command", "cached", "folder", classify("--ask", "50", answers=True)),
        Case(
            "report, class folders",
            "command",
            "cached",
            "zip",
            classify("--report", "r.html", "--copy-into", "sorted"),
        ),
        Case("one frame a call", "service", "new", "folder", service(1)),
        Case(f"{CLIENTS} clients", "service", "new", "folder", service(CLIENTS), 2),
        Case("teach", "service", "new", "folder", service(1, "answers"), 0.2),
        Case("label, suggest", "review page", "cached", "folder", review(None)),
        Case("teach", "review page", "cached", "folder", review(answer_one)),
        Case("report", "review page", "cached", "folder", review(partial(download, what="report"))),
        Case("label", "Ray", "new", "folder", classify(*ray)),
        Case("embed", "Ray", "new", "video", command("embed", *ray)),
        Case("teach, suggest", "Ray", "cached", "folder", classify(*ray, "--ask", "50", answers=True)),
    ]
