"""The `sealegs` command. This file imports next to nothing, so that Ctrl-C is dealt with from the start."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any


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
    import typer

    from sealegs.cli.terminal import say
    from sealegs.errors import SealegsError, WeakMatchWarning, brief

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            # A command gives this one in its own place, such as the end of the summary.
            warnings.simplefilter("ignore", WeakMatchWarning)
            words = [*arguments, "--help"] if arguments in ([], ["bench"]) else arguments
            return int(_commands()(words, prog_name="sealegs", standalone_mode=False) or 0)
    except typer.TyperException as error:
        say(f"error: {error.format_message()} (see --help)")
        return error.exit_code
    except SealegsError as error:
        say(f"error: {error}")
    except OSError as error:
        say(f"error: {brief(error)}" + (f": {error.filename}" if error.filename else ""))
    return 1


def _commands() -> Callable[..., Any]:
    """Each command imports torch only once it runs, so that `--help` is quick."""
    import typer

    from sealegs.cli import bench, cache, check, classify, demo, embed, flags, methods, review, serve

    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown")
    app.callback()(flags.before_any_command)
    for command in (
        classify.classify,
        review.review,
        embed.embed,
        serve.serve,
        cache.cache,
        methods.methods,
        check.check,
        demo.demo,
    ):
        app.command()(command)
    app.add_typer(bench.bench, name="bench")
    return app


def _stop(number: int, frame: FrameType | None) -> None:
    """Unwind, so that no draft of an output is left behind."""
    while frame:
        # An import can turn the interrupt into another error, swallow it, or abort in a library's own code.
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            os._exit(128 + number)
        frame = frame.f_back
    sys.exit(128 + number)
