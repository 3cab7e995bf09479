"""`sealegs embed`"""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from sealegs.atomic import remove_drafts, write_atomically
from sealegs.cli.arguments import (
    CacheOption,
    DeviceOption,
    ImageColumnOption,
    Loading,
    ModelOption,
    NoCacheOption,
    PrecisionOption,
    SourcesArgument,
    cache_choice,
    open_sources,
)
from sealegs.cli.destinations import check_output, check_replaceable_parquet
from sealegs.cli.on_ray import OnRay, RayAddressOption, RayOption, RayWorkersOption
from sealegs.cli.terminal import say, show_progress, show_status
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
    precision: PrecisionOption = "auto",
    image_column: ImageColumnOption = None,
    cache: CacheOption = None,
    no_cache: NoCacheOption = False,
    ray: RayOption = False,
    ray_address: RayAddressOption = None,
    ray_workers: RayWorkersOption = None,
) -> None:
    """Encode images into a file that `classify` takes in their place."""
    loading = Loading(device, precision, cache_choice(cache, no_cache))
    on_ray = OnRay.asked(ray, ray_address, ray_workers, loading)

    from sealegs.model.second_encoder import features_with
    from sealegs.outputs.embedding_file import write_embeddings
    from sealegs.outputs.summary import ReadSummary

    source = open_sources(sources, image_column, loading.cache)
    check_output(output, [".parquet"], source.containers)
    check_replaceable_parquet(output, of_embeddings=True)
    summary = ReadSummary(source)
    with show_status("Loading the model"):
        loaded = (on_ray.own_loading() if on_ray else loading).load(model)
    features = features_with(second_encoder, loaded)
    remove_drafts(output)
    with on_ray.cluster(loaded) if on_ray else nullcontext() as cluster:
        if cluster:
            summary.on_ray = cluster.encoders
            runs = cluster.encode(source, partial(features_with, second_encoder))
        else:
            runs = source.read(loaded, features)
        with write_atomically(output) as file, show_progress() as progress:
            runs = reporting(runs, progress, "Encoding", source.size)
            write_embeddings(summary.counting(runs), loaded, features, file)
    say(summary.headline("Encoded", loaded), *summary.file_lines())
