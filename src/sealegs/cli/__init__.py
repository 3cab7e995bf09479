"""The `sealegs` command. This file imports next to nothing, so that Ctrl-C is dealt with from the start."""

import io
import os
import signal
import sys
from types import FrameType


def main() -> int:
    # A shell tells its background jobs to ignore Ctrl-C.
    stops = [each for each in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(each) != signal.SIG_IGN]
    for number in stops:
        signal.signal(number, _stop)
    try:
        import logging

        # open_clip and the hub's client log each failure that they also raise.
        logging.disable(logging.ERROR)
        if not sys.stderr.isatty():
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        # A pipe on Windows has a code page that lacks most letters.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        return run(sys.argv[1:])
    finally:
        for number in stops:
            signal.signal(number, signal.SIG_DFL)


def run(arguments: list[str]) -> int:
    """Run a command and return its exit status. Bad input ends in one line on standard error."""
    from sealegs.cli.app import run_app

    return run_app(arguments)


def _stop(number: int, frame: FrameType | None) -> None:
    """Unwind, so that no draft of an output is left behind."""
    while frame:
        # An import can turn the interrupt into another error, swallow it, or abort in a library's own code.
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            os._exit(128 + number)
        frame = frame.f_back
    sys.exit(128 + number)
