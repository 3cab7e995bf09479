"""`sealegs bench`"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sealegs.cli import flags
from sealegs.cli.flags import flag
from sealegs.cli.terminal import say, show_progress
from sealegs.errors import SealegsError, quoted
from sealegs.methods import DEFAULT_METHOD
from sealegs.model.backbones import PAPER_MODEL, PAPER_MODELS

if TYPE_CHECKING:
    from sealegs.bench.records import Protocol
    from sealegs.bench.report import Entry
    from sealegs.bench.runner import Runner
    from sealegs.bench.tables import Table

bench = typer.Typer(
    help="Score methods against true labels, and redraw the paper's table and figures. "
    "A command that is stopped goes on where it was when it is typed again."
)

_DEFAULT_FOLDER = Path("bench-results")

Data = Annotated[
    list[Path] | None,
    flag("FOLDER", "Where sets are looked up by name. Repeat it; the first that has one wins."),
]
Output = Annotated[Path, flag("FOLDER", "Holds the tables, the runs and the encodings.", "--output", "-o")]
Seed = Annotated[int, flag("N", "Sets orders, subsets, views and corruptions.", min=0)]
Model = Annotated[
    str | None, flag("NAME", flags.MODEL_HELP, "--model", show_default=f"a file's own, or {PAPER_MODEL}")
]
Sets = Annotated[
    list[str],
    typer.Argument(
        metavar="SET...",
        help="A folder of class folders, a labelled .parquet file, or a name such as imagenet-a.",
    ),
]
Limit = Annotated[int | None, flag("N", "A random subset of each set.", min=1)]
Methods = Annotated[list[str] | None, flag("NAMES", "Names or module:Class, between commas.", "--method")]


@bench.command()
def run(
    sets: Sets,
    data: Data = None,
    methods: Methods = None,
    settings: Annotated[
        list[str] | None,
        flag("OPTION=VALUE", "For all that have it, or METHOD.OPTION=VALUE for one.", "--set"),
    ] = None,
    stream: Annotated[
        list[str] | None,
        flag(
            "KINDS",
            "Any of shuffled, sorted, bursts, tail, few, small, rare and continual, and of the hard ones: "
            "absent, needle, near, frozen and strangers. Put commas between them.",
            show_default="shuffled",
        ),
    ] = None,
    call: Annotated[
        list[str] | None, flag("CALLS", "step, fit_predict or both.", show_default="step")
    ] = None,
    corrupt: Annotated[
        list[str] | None, flag("NAME:SEVERITY", "Such as fog:3. A continual stream takes several in turn.")
    ] = None,
    orders: Annotated[Path | None, flag("FOLDER", "Take each stream's rows from FOLDER/SET.json.")] = None,
    strangers: Annotated[
        Path | None, flag("PATH", "A folder or an embedding file, to mix into the stream strangers.")
    ] = None,
    limit: Limit = None,
    model: Model = None,
    output: Output = _DEFAULT_FOLDER,
    seed: Seed = 0,
    device: flags.Device = "auto",
) -> None:
    """Score methods on labelled sets, each beside zero-shot."""
    from sealegs.bench.corruptions import Corruption
    from sealegs.bench.finding import DataFolders
    from sealegs.bench.grid import Grid, contenders_from
    from sealegs.bench.hard_report import tables_of_runs

    grid = Grid(
        list(dict.fromkeys(sets)),
        DataFolders([*data, Path()] if data else ()),
        contenders_from(_distinct(methods) or ["zero-shot", DEFAULT_METHOD], flags.parse_settings(settings)),
        _distinct(stream) or ["shuffled"],
        [name.replace("-", "_") for name in _distinct(call)] or ["step"],
        [Corruption.parse(text) for text in _listed(corrupt)],
        model,
        limit,
        orders,
        strangers,
    )
    with _running(output, seed, device) as runner:
        entries = grid.run(runner)
    _report(output / "results", tables_of_runs(entries), entries)


@bench.command()
def answers(
    sets: Sets,
    data: Data = None,
    counts: Annotated[
        str, flag("NUMBERS", "Answers for each class on average, between commas.")
    ] = "0,1,4,16,64",
    draws: Annotated[int, flag("N", "How often the halves are drawn.", min=1, max=1000)] = 5,
    wrong: Annotated[float, flag("P", "The share of answers that are made wrong.", min=0, max=1)] = 0,
    method: Annotated[str, flag("NAME", "A method that can be taught.")] = DEFAULT_METHOD,
    settings: flags.Settings = None,
    limit: Annotated[
        int, flag("N", "Each draw takes a random subset of each set.", min=4, max=20_000)
    ] = 1000,
    model: Model = None,
    output: Output = _DEFAULT_FOLDER,
    seed: Seed = 0,
    device: flags.Device = "auto",
) -> None:
    """Draw accuracy against the number of answers, beside logistic regression and ProKeR."""
    from sealegs.bench.figures import figure_type
    from sealegs.bench.finding import DataFolders
    from sealegs.bench.grid import Grid, contenders_from
    from sealegs.bench.tables import write_report
    from sealegs.bench.teaching import curves, report

    numbers = _listed([counts])
    if not numbers or not all(re.fullmatch(r"\d{1,6}(\.\d*)?|\.\d+", each) for each in numbers):
        raise SealegsError(f"--counts takes numbers between commas, such as 0,1,4, not {quoted(counts)}")
    plan = curves.Plan(sorted({*map(float, numbers)}), draws, limit, wrong)
    [contender] = contenders_from([method], flags.parse_settings(settings))
    grid = Grid(
        list(dict.fromkeys(sets)), DataFolders([*data, Path()] if data else ()), [contender], model=model
    )
    figure_type()  # A missing extra is reported now, not after the runs.
    with _running(output, seed, device) as runner:
        tasks = grid.streams_and_models(runner)
        measured = [curves.measure(runner, stream.set, contender, name, plan) for stream, name in tasks]
    output.mkdir(parents=True, exist_ok=True)
    stem, tables = output / "answers", report.tables_of(measured, method, plan)
    pictures = report.draw(measured, method, plan, stem)
    _show(tables, [*pictures, *write_report(stem, tables, report.flat_rows(measured, method, plan))])


@bench.command()
def table1(
    data: Data = None,
    limit: Limit = None,
    pixel_limit: Annotated[int | None, flag("N", "A subset for CoTTA and RMT.", min=1)] = None,
    view_limit: Annotated[
        int | None, flag("N", "A subset for the methods that take 64 views.", min=1)
    ] = None,
    model: Model = None,
    output: Output = _DEFAULT_FOLDER,
    seed: Seed = 0,
    device: flags.Device = "auto",
) -> None:
    """The paper's Table 1: the accuracy, time and memory of SCP and its seven baselines."""
    from sealegs.bench.finding import DataFolders
    from sealegs.bench.paper.table1 import Subsets, run_table1

    folders, limits = DataFolders(data or ()), Subsets(limit, pixel_limit, view_limit)
    with _running(output, seed, device) as runner:
        tables, entries = run_table1(runner, folders, PAPER_MODEL if model is None else model, limits)
    _report(output / "table1", tables, entries)


@bench.command()
def figure(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME", help="1a (prompt length), 1b (averaging), 2 (templates) or 3 (threshold α)."
        ),
    ],
    data: Data = None,
    limit: Limit = None,
    models: Annotated[
        list[str] | None,
        flag("NAME", "Repeat it for more.", "--model", show_default=" and ".join(PAPER_MODELS)),
    ] = None,
    output: Output = _DEFAULT_FOLDER,
    seed: Seed = 0,
    device: flags.Device = "auto",
) -> None:
    """One of the paper's figures: SCP with one option varied."""
    from sealegs.bench.figures import figure_type
    from sealegs.bench.finding import DataFolders
    from sealegs.bench.paper.ablations import ABLATIONS, find_scenarios, panel_table, run_panel
    from sealegs.bench.paper.drawing import draw

    if (ablation := ABLATIONS.get(name := name.lower())) is None:
        raise SealegsError(f"unknown figure {quoted(name)}; choose from {', '.join(ABLATIONS)}")
    figure_type()  # A missing extra is reported now, not after the runs.
    found = {
        model: find_scenarios(ablation, DataFolders(data or ()), model) for model in models or PAPER_MODELS
    }
    with _running(output, seed, device) as runner:
        panels = [run_panel(ablation, runner, sets, model, limit) for model, sets in found.items()]
    stem = output / f"figure{name}"
    pictures = draw(f"Figure {name}, measured with sealegs", ablation, panels, stem)
    entries = [entry for panel in panels for entry in panel.entries]
    _report(stem, [panel_table(ablation, panel) for panel in panels], entries, pictures)


@bench.command()
def rates(
    sets: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SET]...", show_default="dtd-small, pacs-sketch and trashnet"),
    ] = None,
    data: Data = None,
    methods: Methods = None,
    model: Model = None,
    output: Output = _DEFAULT_FOLDER,
    seed: Seed = 0,
    device: flags.Device = "auto",
) -> None:
    """The search that set the baselines' learning rates. Any method with an lr option can take it."""
    from sealegs.bench.finding import DataFolders
    from sealegs.bench.paper.rates import METHODS, SETS, search_rates

    folders, chosen = DataFolders(data or ()), PAPER_MODEL if model is None else model
    with _running(output, seed, device) as runner:
        table, entries = search_rates(runner, folders, chosen, _distinct(methods) or METHODS, sets or SETS)
    _report(output / "rates", [table], entries)


def _listed(values: list[str] | None) -> list[str]:
    return [part.strip() for value in values or () for part in value.split(",") if part.strip()]


def _distinct(values: list[str] | None) -> list[str]:
    return list(dict.fromkeys(_listed(values)))


@contextmanager
def _running(folder: Path, seed: int, device: str) -> Iterator["Runner"]:
    from sealegs.bench.runner import Runner

    def announce(run: "Protocol") -> None:
        say(f"Running {run.method} on {run.set} ({run.images:,} images, {run.stream}) with {run.model}")

    if folder.exists() and not folder.is_dir():
        raise SealegsError(f"the output {folder} must be a folder")
    with show_progress() as progress:
        yield Runner(folder, seed, device, progress, announce)


def _report(
    stem: Path, tables: Sequence["Table"], entries: Sequence["Entry"], pictures: Sequence[Path] = ()
) -> None:
    from sealegs.bench.report import flat_rows, warnings_about
    from sealegs.bench.tables import write_report

    _show(tables, [*pictures, *write_report(stem, tables, flat_rows(entries))], warnings_about(entries))


def _show(tables: Sequence["Table"], paths: Sequence[Path], warnings: Iterable[str] = ()) -> None:
    print("\n".join(table.markdown() for table in tables))
    say(*warnings, f"Wrote {', '.join(map(str, paths))}")
