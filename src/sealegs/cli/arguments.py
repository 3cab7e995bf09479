"""Arguments that several commands take, and checks on them."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sealegs.errors import SealegsError
from sealegs.model.backbones import BACKBONES, DEFAULT_MODEL
from sealegs.outputs.atomic import check_writable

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


def open_source(name: str) -> "Source":
    from sealegs.inputs.embedding_file import EmbeddingFile
    from sealegs.inputs.folder import Folder

    path = Path(name)
    if path.suffix.lower() == ".parquet" and not path.is_dir():
        return EmbeddingFile(path)
    if path.is_file():
        raise SealegsError(f"the source {path} must be a folder of images or a .parquet file of embeddings")
    return Folder(name)


def check_output(path: Path, suffix: str, inputs: Iterable[Path | None] = ()) -> None:
    """Find out now, not after the work, that an output cannot or must not be written."""
    check_writable(path)
    if path.suffix.lower() != suffix:
        raise SealegsError(f"the output {path} must be a {suffix} file")
    if path.exists() and any(given and given.exists() and path.samefile(given) for given in inputs):
        raise SealegsError(f"the output {path} is also an input")
