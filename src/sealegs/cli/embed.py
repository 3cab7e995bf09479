"""`sealegs embed`"""

import time
from pathlib import Path
from typing import Annotated

from sealegs.cli import flags
from sealegs.cli.flags import flag
from sealegs.cli.terminal import say_files, say_headline, show_loading, show_progress, show_status


def embed(
    sources: flags.Sources,
    output: Annotated[Path, flag("OUT.parquet", "The embedding file.", "--output", "-o")],
    model: flags.Model = None,
    second_encoder: Annotated[str | None, flag("NAME", "Store keel's second features too: dinov2.")] = None,
    device: flags.Device = "auto",
    precision: flags.Precision = "auto",
    image_column: flags.ImageColumn = None,
    fps: flags.Fps = None,
    cache: flags.Cache = None,
    no_cache: flags.NoCache = False,
    ray: flags.Ray = False,
    ray_address: flags.RayAddress = None,
    ray_workers: flags.RayWorkers = None,
) -> None:
    """Encode images into a file that `classify` takes in their place."""
    on_ray = flags.RayFlags.parse(ray, ray_address, ray_workers, device)
    loading = flags.model_keywords(device, precision, cache, no_cache, on_ray)

    from sealegs import open_source, write_embeddings
    from sealegs.atomic import remove_drafts
    from sealegs.model.backbones import DEFAULT_MODEL
    from sealegs.model.loading import load_recorded
    from sealegs.outputs.destinations import check_embedding_file

    with show_status("Listing the images"):
        source = open_source(*sources, image_column=image_column, fps=fps)
    check_embedding_file(output, source)
    remove_drafts(output)
    started = time.monotonic()
    with show_loading():
        loaded = load_recorded(source.recorded_model, DEFAULT_MODEL, given=model, **loading)
    with flags.cluster_for(on_ray) as cluster, show_progress() as progress:
        files = write_embeddings(
            source, output, loaded, second_encoder=second_encoder, progress=progress, cluster=cluster
        )
    say_headline("Encoded", files, started, loaded, source, cluster)
    say_files(files, source, cluster)
