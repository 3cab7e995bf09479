"""`sealegs classify`"""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from sealegs.cli.arguments import DeviceOption, ModelOption, check_output, open_source
from sealegs.cli.request import Request, check_replaceable_state, parse_classes, parse_settings
from sealegs.cli.terminal import say, show_progress, show_status
from sealegs.errors import SealegsError
from sealegs.methods import DEFAULT_METHOD, method_names
from sealegs.outputs.atomic import write_atomically


def classify(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A folder of images, or a .parquet file of embeddings.")
    ],
    classes: Annotated[
        str | None, typer.Option(metavar="NAMES", help='Class names between commas: "forest,river".')
    ] = None,
    classes_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A text file with one class name a line.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT.csv", help="The table.", show_default="standard output"),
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
) -> None:
    """Learn from a set of images with no labels, then label them."""
    if frozen and (online or load_state is None):
        raise SealegsError("--frozen needs --load-state, and cannot go with --online")
    request = Request(
        parse_classes(classes, classes_file), method, parse_settings(settings or []), model, seed
    )
    if request.classes is None and load_state is None:
        raise SealegsError('name the classes with --classes "forest,river" or --classes-file FILE')
    if output:
        check_output(output, ".csv", [Path(source), classes_file, load_state])
    if save_state:
        check_replaceable_state(save_state, output)

    from sealegs.outputs.summary import LabelSummary, ReadSummary
    from sealegs.outputs.table import write_table

    images = open_source(source)
    files = ReadSummary(images)
    with show_status("Loading the model and encoding the classes"):
        classifier = request.resume(load_state, device) if load_state else request.start(device)
    labels = LabelSummary(spec.label for spec in classifier.classes if not spec.background)
    dropped_before = classifier.dropped_updates
    with (
        write_atomically(output) if output else nullcontext(sys.stdout.buffer) as file,
        # A bar would draw over a table that is going to the same terminal.
        show_progress(bar=bool(output) or not sys.stdout.isatty()) as progress,
    ):
        if frozen:
            results = classifier.iter_predict(images, progress=progress)
        elif online:
            results = classifier.iter_step(images, flush=True, progress=progress)
        else:
            results = classifier.iter_fit_predict(images, progress=progress)
        try:
            write_table(labels.counting(files.counting(results)), file)
        except BrokenPipeError:
            if save_state:
                say(f"error: the table's reader stopped early, so {save_state} was not saved")
            raise
    if save_state:
        classifier.save(save_state)
    say(files.headline("Labelled", classifier.model), *labels.class_lines())
    if classifier.learns:
        say(*labels.adaptation_lines(classifier.method_name, classifier.dropped_updates - dropped_before))
    say(*files.file_lines())
