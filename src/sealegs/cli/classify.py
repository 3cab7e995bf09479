"""`sealegs classify`"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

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
from sealegs.cli.request import Request, parse_classes, parse_settings
from sealegs.cli.terminal import show_status
from sealegs.errors import SealegsError
from sealegs.methods import DEFAULT_METHOD, method_names
from sealegs.progress import Progress

if TYPE_CHECKING:
    from sealegs.result import Result


def classify(
    sources: SourcesArgument,
    classes: Annotated[
        str | None, typer.Option(metavar="NAMES", help='Class names between commas: "forest,river".')
    ] = None,
    classes_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Text with one class name a line, or CSV or JSON.")
    ] = None,
    background: Annotated[
        str | None, typer.Option(metavar="NAMES", help="Further classes, whose images get no label.")
    ] = None,
    min_confidence: Annotated[
        float, typer.Option(metavar="P", help="Withhold a label whose confidence is lower, from 0 to 1.")
    ] = 0,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The table: .csv, .jsonl or .parquet.",
            show_default="standard output",
        ),
    ] = None,
    top_k: Annotated[
        int, typer.Option(metavar="K", min=0, help="Add the K likeliest classes to the table.")
    ] = 0,
    report: Annotated[
        Path | None, typer.Option(metavar="OUT.html", help="Write a page with thumbnails.")
    ] = None,
    link_into: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Make class folders of links to the images.")
    ] = None,
    copy_into: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Make class folders of copies of the images.")
    ] = None,
    truth: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="Score against true labels for some images: a CSV, or class folders."
        ),
    ] = None,
    method: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help=f"{', '.join(method_names())}, or module:Class.", show_default=DEFAULT_METHOD
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="OPTION=VALUE", help="One of the options that `sealegs methods` lists."
        ),
    ] = None,
    model: ModelOption = None,
    online: Annotated[
        bool,
        typer.Option(
            "--online", metavar="", help="Label each batch as it is learned from, in order of path."
        ),
    ] = False,
    load_state: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Start from a saved state, with its classes and settings."),
    ] = None,
    save_state: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save what was learned, as safetensors.")
    ] = None,
    frozen: Annotated[
        bool, typer.Option("--frozen", metavar="", help="Apply the loaded state, and learn nothing.")
    ] = False,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Sets the order of learning.", show_default="0")
    ] = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    image_column: ImageColumnOption = None,
    cache: CacheOption = None,
    no_cache: NoCacheOption = False,
) -> None:
    """Learn from a set of images with no labels, then label them."""
    if frozen and (online or load_state is None):
        raise SealegsError("--frozen needs --load-state, and cannot go with --online")
    if link_into and copy_into:
        raise SealegsError("give --link-into or --copy-into, not both")
    specs = parse_classes(classes, classes_file, background)
    request = Request(specs, method, parse_settings(settings or []), model, seed)
    if specs is None and load_state is None:
        raise SealegsError('name the classes with --classes "forest,river" or --classes-file FILE')

    from sealegs.cli.delivery import Delivery
    from sealegs.outputs.summary import ReadSummary

    loading = Loading(device, precision, cache_choice(cache, no_cache))
    source = open_sources(sources, image_column, loading.cache)
    delivery = Delivery(
        names=sources,
        source=source,
        table=output,
        top_k=top_k,
        min_confidence=min_confidence,
        report=report,
        tree=link_into or copy_into,
        link=link_into is not None,
        truth=truth,
        state=save_state,
    )
    delivery.check([classes_file, load_state])
    files = ReadSummary(source)
    with show_status("Loading the model and encoding the classes"):
        classifier = request.resume(load_state, loading) if load_state else request.start(loading)

    def label(progress: Progress) -> Iterator["Result"]:
        if frozen:
            return classifier.iter_predict(source, progress=progress)
        if online:
            return classifier.iter_step(source, flush=True, progress=progress)
        return classifier.iter_fit_predict(source, progress=progress)

    delivery.deliver(classifier, label, files)
