"""`sealegs serve`"""

import logging
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from sealegs.cli.arguments import (
    BackgroundOption,
    CacheOption,
    ClassesFileOption,
    ClassesOption,
    DeviceOption,
    Loading,
    MethodOption,
    MinConfidenceOption,
    ModelOption,
    NoCacheOption,
    PrecisionOption,
    SeedOption,
    SettingsOption,
    cache_choice,
)
from sealegs.cli.request import NO_CLASSES, Request, check_confidence, parse_classes, parse_settings
from sealegs.cli.terminal import say, show_status
from sealegs.errors import SealegsError
from sealegs.extras import require_extra
from sealegs.server.access import listening_address
from sealegs.server.limits import Limits

_A_DAY = 86_400


def _limit(meaning: str) -> Any:
    return typer.Option(metavar="N", help=meaning, rich_help_panel="Limits")


def serve(
    classes: ClassesOption = None,
    classes_file: ClassesFileOption = None,
    background: BackgroundOption = None,
    min_confidence: MinConfidenceOption = 0,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes any free one.")] = 8000,
    token: Annotated[
        str | None,
        typer.Option(metavar="TEXT", envvar="SEALEGS_TOKEN", help="What clients must send as a bearer."),
    ] = None,
    state_dir: Annotated[Path, typer.Option(metavar="FOLDER", help="Where the streams are saved.")] = Path(
        "sealegs-state"
    ),
    save_every: Annotated[float, typer.Option(metavar="SECONDS", help="The time between snapshots.")] = 30,
    method: MethodOption = None,
    settings: SettingsOption = None,
    model: ModelOption = None,
    seed: SeedOption = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    cache: CacheOption = None,
    no_cache: NoCacheOption = False,
    max_body_mb: Annotated[float, _limit("A request's size, in MiB.")] = Limits.body_megabytes,
    max_megapixels: Annotated[float, _limit("An image's size.")] = Limits.megapixels,
    max_images: Annotated[int, _limit("Images in a request.")] = Limits.images,
    max_streams: Annotated[int, _limit("Streams.")] = Limits.streams,
    max_queue: Annotated[int, _limit("Requests that are not yet answered.")] = Limits.queue,
) -> None:
    """Label live feeds over HTTP. Each named stream adapts on its own."""
    require_extra("serve", "sealegs serve")
    if (specs := parse_classes(classes, classes_file, background)) is None:
        raise SealegsError(NO_CLASSES)
    check_confidence(min_confidence)
    if not 0 < save_every <= _A_DAY:
        raise SealegsError(f"--save-every is a number of seconds, above 0 and up to {_A_DAY:,}")
    if not all(most > 0 for most in (max_body_mb, max_megapixels, max_images, max_streams, max_queue)):
        raise SealegsError("each --max limit must be above 0")
    limits = Limits(max_body_mb, max_megapixels, max_images, max_streams, max_queue)
    request = Request(specs, method, parse_settings(settings or []), model, seed)
    loading = Loading(device, precision, cache_choice(cache, no_cache))
    family, address = listening_address(host, token)

    from sealegs.server.app import create_app
    from sealegs.server.listening import listening
    from sealegs.server.service import Service
    from sealegs.server.state_folder import StateFolder

    with closing(StateFolder(state_dir)) as folder:
        with show_status("Loading the model and the streams"):
            service = Service(
                request.start(loading), folder, limits, save_every, lambda line: say(f"warning: {line}")
            )
        app = create_app(service, token or None, min_confidence)
        # The command silences other libraries' errors, but a service must log its own.
        logging.disable(logging.WARNING)
        with listening(app, family, address, port, service.refuse_the_rest) as (url, run), service:
            setting = f"{service.template.method_name} with {service.template.model.description}"
            say(f"Listening on {url} ({setting}); the API is at {url}/docs")
            say(f"Streams picked up from {state_dir}: {len(service.records())}")
            run()
    say(f"Streams saved in {state_dir}: {len(service.records())}")
