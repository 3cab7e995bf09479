"""`sealegs serve`"""

import logging
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from sealegs import server
from sealegs.cli import flags
from sealegs.cli.flags import flag
from sealegs.cli.terminal import say, show_loading
from sealegs.server.limits import Limits

_limit = partial(typer.Option, metavar="N", rich_help_panel="Limits")


def serve(
    classes: flags.Classes = None,
    classes_file: flags.ClassesFile = None,
    background: flags.Background = None,
    min_confidence: flags.MinConfidence = 0,
    host: flags.Host = "127.0.0.1",
    port: flags.Port = 8000,
    token: flags.Token = None,
    state_dir: Annotated[Path, flag("FOLDER", "Where the streams are saved.")] = Path("sealegs-state"),
    save_every: Annotated[float, flag("SECONDS", "The time between snapshots.")] = 30,
    load_state: Annotated[
        Path | None, flag("FILE", "Start each new stream from a saved state, with its classes and settings.")
    ] = None,
    method: flags.Method = None,
    settings: flags.Settings = None,
    model: flags.Model = None,
    seed: flags.Seed = None,
    device: flags.Device = "auto",
    precision: flags.Precision = "auto",
    cache: flags.Cache = None,
    no_cache: flags.NoCache = False,
    max_body_mb: Annotated[float, _limit(help="A request's size, in MiB.")] = Limits.body_megabytes,
    max_megapixels: Annotated[float, _limit(help="An image's size.")] = Limits.megapixels,
    max_images: Annotated[int, _limit(help="Images in a request.")] = Limits.images,
    max_streams: Annotated[int, _limit(help="Streams.")] = Limits.streams,
    max_queue: Annotated[int, _limit(help="Requests that are not yet answered.")] = Limits.queue,
) -> None:
    """Label live feeds over HTTP. Each named stream adapts on its own."""
    server.check_service(host, token, save_every)
    specs = flags.parse_classes(classes, classes_file, background, needed=load_state is None)
    options = flags.parse_settings(settings)
    limits = Limits(max_body_mb, max_megapixels, max_images, max_streams, max_queue)
    loading = flags.model_keywords(device, precision, cache, no_cache)

    from sealegs.server.state_folder import recorded_model_in

    with show_loading():
        classifier = flags.classifier_from(load_state, specs, method, options, model, seed, loading)
        classifier.prepare(recorded_model_in(state_dir))
    # The command silences other libraries' errors, but a service must log its own.
    logging.disable(logging.WARNING)
    server.serve(
        classifier,
        host=host,
        port=port,
        token=token,
        state_dir=state_dir,
        save_every=save_every,
        min_confidence=min_confidence,
        limits=limits,
        log=say,
    )
