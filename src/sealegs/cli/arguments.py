"""Arguments that several commands take."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sealegs.errors import SealegsError
from sealegs.methods import DEFAULT_METHOD, method_names
from sealegs.model.backbones import BACKBONES, DEFAULT_MODEL, PRECISIONS

if TYPE_CHECKING:
    from sealegs.inputs.source import Source
    from sealegs.model.clip import Model

ClassesOption = Annotated[
    str | None, typer.Option(metavar="NAMES", help='Class names between commas: "forest,river".')
]
ClassesFileOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Text with one class name a line, or CSV or JSON.")
]
BackgroundOption = Annotated[
    str | None, typer.Option(metavar="NAMES", help="Further classes, whose images get no label.")
]
MinConfidenceOption = Annotated[
    float, typer.Option(metavar="P", help="Withhold a label whose confidence is lower, from 0 to 1.")
]
MethodOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help=f"{', '.join(method_names())}, or module:Class.", show_default=DEFAULT_METHOD
    ),
]
SettingsOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="OPTION=VALUE", help="One of the options that `sealegs methods` lists."),
]
SeedOption = Annotated[
    int | None,
    typer.Option(
        metavar="N", help="For the order of learning, and all else that is drawn.", show_default="0"
    ),
]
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
PrecisionOption = Annotated[
    str,
    typer.Option("--precision", metavar="NAME", help=f"Of the image encoder: {', '.join(PRECISIONS)}."),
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
        "--cache",
        metavar="FOLDER",
        help="Where embeddings and converted encoders are kept.",
        show_default="see `sealegs cache`",
    ),
]
NoCacheOption = Annotated[
    bool, typer.Option("--no-cache", metavar="", help="Encode every image, and keep nothing.")
]


def cache_choice(cache: Path | None, no_cache: bool) -> Path | bool:
    if cache and no_cache:
        raise SealegsError("give --cache or --no-cache, not both")
    return cache or not no_cache


@dataclass(frozen=True)
class Loading:
    """The keywords of `load_model`."""

    device: str
    precision: str
    cache: Path | bool = True

    def load(self, name: str | None) -> "Model":
        from sealegs.model.loading import load_model

        return load_model(DEFAULT_MODEL if name is None else name, **asdict(self))


def open_sources(names: list[str], image_column: str | None, cache: Path | bool) -> "Source":
    from sealegs.cli.terminal import show_status
    from sealegs.inputs.cache import Cache
    from sealegs.inputs.opening import open_source

    with show_status("Listing the images"):
        return open_source(*names, cache=Cache.chosen(cache), image_column=image_column)
