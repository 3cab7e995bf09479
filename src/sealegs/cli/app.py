"""The commands, put together. Each imports torch only once it runs, so that `--help` is quick."""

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


def run_app(arguments: Sequence[str]) -> int:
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
