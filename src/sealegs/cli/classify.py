"""`sealegs classify`"""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sealegs.cli.arguments import (
    BackgroundOption,
    CacheOption,
    ClassesFileOption,
    ClassesOption,
    DeviceOption,
    ImageColumnOption,
    Loading,
    MethodOption,
    MinConfidenceOption,
    ModelOption,
    NoCacheOption,
    PrecisionOption,
    SeedOption,
    SettingsOption,
    SourcesArgument,
    cache_choice,
    open_sources,
)
from sealegs.cli.on_ray import OnRay, RayAddressOption, RayOption, RayWorkersOption
from sealegs.cli.request import NO_CLASSES, Request, check_confidence, parse_classes, parse_settings
from sealegs.cli.terminal import show_status
from sealegs.errors import SealegsError
from sealegs.progress import Progress

if TYPE_CHECKING:
    from sealegs.result import Result


def classify(
    sources: SourcesArgument,
    classes: ClassesOption = None,
    classes_file: ClassesFileOption = None,
    background: BackgroundOption = None,
    min_confidence: MinConfidenceOption = 0,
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
    method: MethodOption = None,
    settings: SettingsOption = None,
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
    seed: SeedOption = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    image_column: ImageColumnOption = None,
    cache: CacheOption = None,
    no_cache: NoCacheOption = False,
    ray: RayOption = False,
    ray_address: RayAddressOption = None,
    ray_workers: RayWorkersOption = None,
) -> None:
    """Learn from a set of images with no labels, then label them."""
    if frozen and (online or load_state is None):
        raise SealegsError("--frozen needs --load-state, and cannot go with --online")
    if link_into and copy_into:
        raise SealegsError("give --link-into or --copy-into, not both")
    specs = parse_classes(classes, classes_file, background)
    request = Request(specs, method, parse_settings(settings or []), model, seed)
    if specs is None and load_state is None:
        raise SealegsError(NO_CLASSES)
    check_confidence(min_confidence)
    loading = Loading(device, precision, cache_choice(cache, no_cache))
    if on_ray := OnRay.asked(ray, ray_address, ray_workers, loading):
        if online:
            raise SealegsError("--online learns in the images' order, so it cannot go with --ray")
        loading = on_ray.own_loading()

    from sealegs.cli.delivery import Delivery
    from sealegs.outputs.summary import ReadSummary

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
        stdout=sys.stdout,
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

    if on_ray is None:
        delivery.deliver(classifier, label, files)
        return

    from sealegs.cluster.runs import check_shardable

    check_shardable(classifier)
    with on_ray.cluster(classifier.model) as cluster:
        files.on_ray = cluster.encoders
        delivery.deliver(classifier, partial(cluster.classify, classifier, source, learn=not frozen), files)
