"""`sealegs cache`"""

from typing import Annotated, Literal

import typer

from sealegs.cli import flags


def cache(
    action: Annotated[Literal["show", "clear"], typer.Argument(help="`clear` empties it.")] = "show",
    folder: flags.Cache = None,
) -> None:
    """Show where the cache is and what it holds, or empty it."""
    from sealegs import Cache

    found = Cache(folder)
    megabytes = sum(file.stat().st_size for file in found.files()) / 1e6
    if action == "clear":
        found.clear()
        print(f"Emptied {found.folder}, which held {megabytes:,.1f} MB.")
        return
    contents = found.contents()
    print(f"{found.folder} holds {megabytes:,.1f} MB.")
    for model, precision, recipe, images in contents:
        print(f"{images:>12,}  {model} in {precision}: {recipe}")
