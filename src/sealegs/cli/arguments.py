"""Arguments that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sealegs.errors import SealegsError
from sealegs.model.backbones import BACKBONES, DEFAULT_MODEL

if TYPE_CHECKING:
    from sealegs.inputs.source import Source

ModelOption = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="NAME",
        help=f"{', '.join(BACKBONES)}, an open_clip `ARCHITECTURE:WEIGHTS`, `hf-hub:ORG/NAME` or a folder.",
        show_default=DEFAULT_MODEL,
    ),
]
DeviceOption = Annotated[
    str, typer.Option("--device", metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")
]
SourcesArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE...",
        help="Folders, images, .txt lists of paths (- is standard input), .zip, .tar or .parquet files.",
    ),
]
ImageColumnOption = Annotated[
    str | None, typer.Option("--image-column", metavar="NAME", help="If a Parquet source has several.")
]
CacheOption = Annotated[
    Path | None,
    typer.Option(
        "--cache", metavar="FOLDER", help="Where embeddings are kept.", show_default="see `sealegs cache`"
    ),
]
NoCacheOption = Annotated[
    bool, typer.Option("--no-cache", metavar="", help="Encode every image, and keep nothing.")
]


def open_sources(names: list[str], image_column: str | None, cache: Path | None, no_cache: bool) -> "Source":
    from sealegs.cli.terminal import show_status
    from sealegs.inputs.cache import Cache
    from sealegs.inputs.opening import open_source

    if cache and no_cache:
        raise SealegsError("give --cache or --no-cache, not both")
    with show_status("Listing the images"):
        return open_source(*names, cache=None if no_cache else Cache(cache), image_column=image_column)
