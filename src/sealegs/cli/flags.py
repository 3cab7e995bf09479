"""The flags that several commands take, and how they become the library's arguments."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from sealegs.cli.terminal import say, show_status
from sealegs.errors import SealegsError, quoted
from sealegs.extras import require_extra
from sealegs.inputs.class_files import read_classes
from sealegs.inputs.classes import ClassSpec, as_classes, split_names
from sealegs.methods import DEFAULT_METHOD, find_method, method_names
from sealegs.model.backbones import BACKBONES, DEFAULT_MODEL, PAPER_MODEL, PRECISIONS

if TYPE_CHECKING:
    from sealegs import Classifier
    from sealegs.cluster import Cluster


def flag(value: str, meaning: str, *names: str, **more: Any) -> Any:
    """Describe a flag for `--help`. With no `names`, it is named after its parameter."""
    return typer.Option(*names, metavar=value, help=meaning, **more)


def _confidence(least: float) -> float:
    if not 0 <= least <= 1:
        raise SealegsError(f"--min-confidence is a number from 0 to 1, not {least:g}")
    return least


Classes = Annotated[str | None, flag("NAMES", 'Class names between commas: "forest,river".')]
ClassesFile = Annotated[Path | None, flag("FILE", "Text with one class name a line, or CSV or JSON.")]
Background = Annotated[str | None, flag("NAMES", "Further classes, whose images get no label.")]
MinConfidence = Annotated[
    float, flag("P", "Withhold a label whose confidence is lower, from 0 to 1.", callback=_confidence)
]
Method = Annotated[
    str | None, flag("NAME", f"{', '.join(method_names())}, or module:Class.", show_default=DEFAULT_METHOD)
]
Settings = Annotated[
    list[str] | None, flag("OPTION=VALUE", "One of the options that `sealegs methods` lists.", "--set")
]
Seed = Annotated[
    int | None, flag("N", "For the order of learning, and all else that is drawn.", show_default="0")
]
MODEL_HELP = (
    f"{', '.join(BACKBONES)}, best, an open_clip `ARCHITECTURE:WEIGHTS`, `hf-hub:ORG/NAME` or a folder. "
    "Join several by +."
)
Model = Annotated[
    str | None,
    flag(
        "NAME",
        MODEL_HELP,
        "--model",
        show_default=f"a file's own, or {DEFAULT_MODEL}, or {PAPER_MODEL} for a paper's method",
    ),
]
LoadState = Annotated[
    Path | None, flag("FILE", "Start from a saved state, with its classes, settings and answers.")
]
Device = Annotated[str, flag("NAME", "auto, cpu, cuda, cuda:N or mps.", "--device")]
Precision = Annotated[str, flag("NAME", f"Of the image encoder: {', '.join(PRECISIONS)}.", "--precision")]
Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE...",
        help="Folders, images, clips, .txt lists of paths (- is standard input), .zip, .tar or .parquet.",
    ),
]
ImageColumn = Annotated[str | None, flag("NAME", "If a Parquet source has several.", "--image-column")]
Fps = Annotated[
    float | None,
    flag("R", "Frames to take from each second of a clip.", "--fps", show_default="1, and none in a folder"),
]
Cache = Annotated[
    Path | None,
    flag(
        "FOLDER",
        "Where embeddings and converted encoders are kept.",
        "--cache",
        show_default="see `sealegs cache`",
    ),
]
NoCache = Annotated[bool, flag("", "Encode every image, and keep nothing.", "--no-cache")]
Host = Annotated[str, flag("ADDRESS", "Any but loopback needs a token.")]
Port = Annotated[int, flag("N", "0 takes any free one.", min=0, max=65535)]
Token = Annotated[str | None, flag("TEXT", "What clients must send as a bearer.", envvar="SEALEGS_TOKEN")]
NoBrowser = Annotated[bool, flag("", "Only print the page's address.", "--no-browser")]
_PANEL = "More than one machine"
Ray = Annotated[bool, flag("", "Share the work out with Ray Data.", "--ray", rich_help_panel=_PANEL)]
RayAddress = Annotated[
    str | None,
    flag(
        "ADDRESS",
        "The cluster to join: auto, or HOST:PORT.",
        "--ray-address",
        show_default="$RAY_ADDRESS, or else a local Ray",
        rich_help_panel=_PANEL,
    ),
]
RayWorkers = Annotated[
    int | None,
    typer.Option(
        "--ray-workers", metavar="N", min=1, show_default="enough to fill the cluster", rich_help_panel=_PANEL
    ),
]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"sealegs {version('sealegs')}")
        raise typer.Exit


def before_any_command(
    _: Annotated[bool, flag("", "Print the version.", "--version", callback=_print_version)] = False,
) -> None:
    """Label images from class names alone, and adapt to them with no labels."""


class RayFlags(NamedTuple):
    address: str | None
    workers: int | None
    device: str

    @staticmethod
    def parse(ray: bool, address: str | None, workers: int | None, device: str) -> "RayFlags | None":
        if not (ray or address or workers):
            return None
        require_extra("ray", "--ray")
        return RayFlags(address, workers, device)


@contextmanager
def cluster_for(
    on_ray: RayFlags | None, classifier: "Classifier | None" = None
) -> Iterator["Cluster | None"]:
    if on_ray is None:
        yield None
        return
    from sealegs.cluster import check_shardable, ray_cluster

    if classifier:
        check_shardable(classifier)
    # Ray prints of a worker's death to standard output, which may hold the table.
    with redirect_stdout(sys.stderr), ExitStack() as stack:
        with show_status("Joining Ray" if on_ray.address else "Starting Ray"):
            cluster = stack.enter_context(
                ray_cluster(on_ray.address, workers=on_ray.workers, device=on_ray.device)
            )
        each = cluster.workers
        say(f"Ray workers: {each.count}. Cores for each: {each.cores:g}. GPUs for each: {each.gpus}.")
        yield cluster


def model_keywords(
    device: str, precision: str, cache: Path | None, no_cache: bool, on_ray: RayFlags | None = None
) -> dict[str, Any]:
    if cache and no_cache:
        raise SealegsError("give --cache or --no-cache, not both")
    # The machine that gives a cluster its orders may have no GPU.
    own_device = "auto" if on_ray and device == "cuda" else device
    return {"device": own_device, "precision": precision, "cache": cache or not no_cache}


def classifier_from(
    state: Path | None,
    classes: tuple[ClassSpec, ...] | None,
    method: str | None,
    options: dict[str, str],
    model: str | None,
    seed: int | None,
    loading: dict[str, Any],
) -> "Classifier":
    from sealegs import Classifier

    if state is None:
        method = DEFAULT_METHOD if method is None else method
        # Without this check, `--set seed=1` would reach Classifier as one of its own keywords.
        find_method(method).options_type.parse(method, options)
        return Classifier(classes or (), method, model, seed=seed or 0, **loading, **options)
    loaded = Classifier.load(state, model, method=method, **loading)
    loaded.check_settings(state, None if loaded.can_be_taught else classes, seed, options)
    if classes is None or classes == loaded.classes:
        return loaded
    say(f"The classes differ from those in {state}. Its memory is kept, and the answers that still apply.")
    return loaded.with_classes(classes)


def parse_classes(
    names: str | None, file: Path | None, background: str | None, *, needed: bool = True
) -> tuple[ClassSpec, ...] | None:
    if names is not None and file is not None:
        raise SealegsError("give --classes or --classes-file, not both")
    if names is None and file is None:
        if background is not None:
            raise SealegsError("--background goes with --classes or --classes-file")
        if needed:
            raise SealegsError('name the classes with --classes "forest,river" or --classes-file FILE')
        return None
    others = [ClassSpec(name, background=True) for name in split_names(background or "")]
    return read_classes(file, others) if file else as_classes([*split_names(names or ""), *others])


def parse_settings(settings: list[str] | None) -> dict[str, str]:
    parsed = {}
    for setting in settings or ():
        name, equals, value = setting.partition("=")
        name = name.strip().replace("-", "_")
        if not equals:
            raise SealegsError(f"--set takes OPTION=VALUE, not {quoted(setting)}")
        if name in parsed:
            raise SealegsError(f"the option {quoted(name)} is set twice")
        parsed[name] = value.strip()
    return parsed
