"""Messages and progress, all on standard error so that standard output holds only the table."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from sealegs.progress import Progress

_SECONDS_BETWEEN_LOG_LINES = 30


def say(*lines: str) -> None:
    """Control characters, as in a file's name, are escaped: they could break a line or drive a terminal."""
    for line in lines:
        print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line), file=sys.stderr)


@contextmanager
def show_progress(*, bar: bool = True) -> Iterator[Progress]:
    """A bar on a terminal. In a log, a line now and then."""
    console = Console(stderr=True)
    if not (bar and console.is_interactive):
        yield _log_lines()
        return
    columns = (*rich.progress.Progress.get_default_columns(), rich.progress.MofNCompleteColumn())
    with rich.progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        tasks: dict[str, rich.progress.TaskID] = {}

        def report(stage: str, done: int, total: int | None) -> None:
            if stage not in tasks:
                tasks[stage] = display.add_task(stage, total=total)
            display.update(tasks[stage], completed=done)

        yield report


@contextmanager
def show_status(activity: str) -> Iterator[None]:
    """A spinner, for work whose length is not known. Only a terminal shows it."""
    with Console(stderr=True).status(activity):
        yield


def _log_lines() -> Progress:
    last = time.monotonic()

    def report(stage: str, done: int, total: int | None) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LOG_LINES:
            last = time.monotonic()
            say(f"{stage}: {done:,}" + (f" of {total:,}" if total else ""))

    return report
