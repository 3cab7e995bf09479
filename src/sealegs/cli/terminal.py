"""Messages and progress, all on standard error so that standard output holds only the table."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

import rich.progress
from rich.console import Console

from sealegs.errors import count

if TYPE_CHECKING:
    from sealegs import Source
    from sealegs.cluster import Cluster
    from sealegs.model.clip import Model
    from sealegs.rows import FileCounts, Progress

_SECONDS_BETWEEN_LOG_LINES = 30


def say(*lines: str) -> None:
    """Control characters, as in a file's name, are escaped: they could break a line or drive a terminal."""
    for line in lines:
        print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line), file=sys.stderr)


def say_headline(
    verb: str,
    files: "FileCounts",
    started: float,
    model: "Model",
    source: "Source",
    cluster: "Cluster | None",
) -> None:
    where = model.description if source.has_images else f"{model.name} on {model.device}"
    if cluster and cluster.encoders:
        where = f"{' and '.join(sorted(cluster.encoders))}, on Ray"
    cached = f", {files.from_cache:,} of them from the cache" if files.from_cache else ""
    say(f"{verb} {count(files.read, 'image')} in {time.monotonic() - started:,.0f} s ({where}){cached}.")


def say_files(files: "FileCounts", source: "Source", cluster: "Cluster | None") -> None:
    from sealegs.rows import skipped_line

    say(*filter(None, [files.failures_line(), skipped_line((cluster or source).skipped)]))


@contextmanager
def show_progress(*, bar: bool = True) -> Iterator["Progress"]:
    """Show a bar on a terminal, and in a log a line now and then. A model's loading shows there too."""
    from sealegs import loading_progress

    console = Console(stderr=True)
    display = _bars(console) if bar and console.is_interactive else nullcontext(_log_lines())
    with display as report, loading_progress(report):
        yield report


@contextmanager
def show_loading() -> Iterator[None]:
    with show_progress() as report:
        report("Loading the model", 0, None)
        yield


@contextmanager
def _bars(console: Console) -> Iterator["Progress"]:
    counts = rich.progress.TextColumn("{task.fields[counts]}", markup=False)
    _, *usual = rich.progress.Progress.get_default_columns()
    columns = (rich.progress.TextColumn("{task.description}", markup=False), *usual, counts)
    with rich.progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        tasks: dict[str, rich.progress.TaskID] = {}

        def report(stage: str, done: int, total: int | None) -> None:
            if stage not in tasks:
                tasks[stage] = display.add_task(stage, total=total, counts="")
            display.update(tasks[stage], completed=done, counts=_counts(done, total))

        yield report


@contextmanager
def show_status(activity: str) -> Iterator[None]:
    """Show a spinner, for work whose length is not known. Only a terminal shows it."""
    with Console(stderr=True).status(activity):
        yield


def _log_lines() -> "Progress":
    last = time.monotonic()

    def report(stage: str, done: int, total: int | None) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LOG_LINES:
            last = time.monotonic()
            say(f"{stage}: {_counts(done, total)}")

    return report


def _counts(done: int, total: int | None) -> str:
    return f"{done:,} of {total:,}" if total else f"{done:,}" if done else ""
