"""`sealegs cache`"""

from typing import Annotated, Literal

import typer

from sealegs.cli.arguments import CacheOption


def cache(
    action: Annotated[Literal["show", "clear"], typer.Argument(help="`clear` empties it.")] = "show",
    folder: CacheOption = None,
) -> None:
    """Show where the cache of embeddings is and what it holds, or empty it."""
    from sealegs.inputs.cache import Cache

    found = Cache(folder)
    megabytes = found.file.stat().st_size / 1e6 if found.file.exists() else 0
    if action == "clear":
        found.clear()
        print(f"Emptied {found.folder}, which held {megabytes:,.1f} MB.")
        return
    contents = found.contents()
    print(f"{found.folder} holds {megabytes:,.1f} MB.")
    for model, precision, recipe, images in contents:
        print(f"{images:>12,}  {model} in {precision}: {recipe}")
