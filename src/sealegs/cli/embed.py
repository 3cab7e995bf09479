"""`sealegs embed`"""

from pathlib import Path
from typing import Annotated

import typer

from sealegs.cli.arguments import (
    CacheOption,
    DeviceOption,
    ImageColumnOption,
    ModelOption,
    NoCacheOption,
    SourcesArgument,
    open_sources,
)
from sealegs.cli.destinations import check_output, check_replaceable_parquet
from sealegs.cli.terminal import say, show_progress, show_status
from sealegs.model.backbones import DEFAULT_MODEL
from sealegs.outputs.atomic import remove_drafts, write_atomically
from sealegs.progress import reporting


def embed(
    sources: SourcesArgument,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT.parquet", help="The embedding file.")
    ],
    model: ModelOption = None,
    second_encoder: Annotated[
        str | None, typer.Option(metavar="NAME", help="Store keel's second features too: dinov2.")
    ] = None,
    device: DeviceOption = "auto",
    image_column: ImageColumnOption = None,
    cache: CacheOption = None,
    no_cache: NoCacheOption = False,
) -> None:
    """Encode images into a file that `classify` takes in their place."""
    from sealegs.model.loading import load_model
    from sealegs.model.second_encoder import second_feature
    from sealegs.outputs.embedding_file import write_embeddings
    from sealegs.outputs.summary import ReadSummary

    source = open_sources(sources, image_column, cache, no_cache)
    check_output(output, [".parquet"], source.containers)
    check_replaceable_parquet(output, of_embeddings=True)
    summary = ReadSummary(source)
    with show_status("Loading the model"):
        loaded = load_model(DEFAULT_MODEL if model is None else model, device=device)
    features = dict(loaded.embedding_features)
    if second_encoder is not None:
        features[second_encoder] = second_feature(second_encoder, loaded.device)
    remove_drafts(output)
    with write_atomically(output) as file, show_progress() as progress:
        runs = reporting(source.read(loaded, features), progress, "Encoding", source.size)
        write_embeddings(summary.counting(runs), loaded, features, file)
    say(summary.headline("Encoded", loaded), *summary.file_lines())
