"""The `sealegs` command. Each command imports torch only once it runs, so that `--help` is quick."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from sealegs.cli.bench import bench
from sealegs.cli.cache import cache
from sealegs.cli.check import check
from sealegs.cli.classify import classify
from sealegs.cli.demo import demo
from sealegs.cli.embed import embed
from sealegs.cli.methods import methods
from sealegs.cli.serve import serve
from sealegs.cli.terminal import say
from sealegs.errors import SealegsError, brief

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown")
for command in (classify, embed, serve, cache, methods, check, demo):
    app.command()(command)
app.add_typer(bench, name="bench")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"sealegs {version('sealegs')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", metavar="", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Label images from class names alone with CLIP, and adapt to them with no labels."""


def run(arguments: Sequence[str]) -> int:
    """Run a command and return its exit status. Bad input ends in one line on standard error."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            words = [*arguments, "--help"] if list(arguments) in ([], ["bench"]) else list(arguments)
            return int(app(words, prog_name="sealegs", standalone_mode=False) or 0)
    except typer.TyperException as error:
        say(f"error: {error.format_message()} (see --help)")
        return error.exit_code
    except SealegsError as error:
        say(f"error: {error}")
    except OSError as error:
        say(f"error: {brief(error)}" + (f": {error.filename}" if error.filename else ""))
    return 1


def main() -> int:
    # open_clip and the hub's client log each failure that they also raise.
    logging.disable(logging.ERROR)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    # Unwind as on Ctrl-C, so that no draft of an output is left behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    return run(sys.argv[1:])
