"""`sealegs demo`"""

from pathlib import Path
from typing import Annotated

import typer

from sealegs.cli.arguments import DeviceOption, Loading, ModelOption, PrecisionOption
from sealegs.cli.destinations import check_output
from sealegs.cli.terminal import show_progress, show_status
from sealegs.methods import DEFAULT_METHOD


def demo(
    report: Annotated[Path, typer.Option(metavar="OUT.html", help="The report.")] = Path("sealegs-demo.html"),
    model: ModelOption = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
) -> None:
    """Label the sample images that ship with sealegs, score the labels, and write a report."""
    from sealegs.bench.demo import CLASSES, CREDIT, load_sample, run_demo

    check_output(report, [".html"])
    with show_status("Loading the model (the first run downloads it)"):
        loaded = Loading(device, precision).load(model)
    sample = load_sample()
    count = len(sample.labels)
    print(f"Labelling {count} random test images of {CREDIT},")
    print(f"from {len(CLASSES)} class names alone, with {loaded.description}.\n", flush=True)
    with show_progress() as progress:
        scores, page = run_demo(sample, loaded, DEFAULT_METHOD, progress)
        page.write(report, progress)
    for name, right in scores.items():
        print(f"  {name:<26}{right / count:>7.1%}  ({right} of {count})")
    print(f"\nOpen {report} to see the images.")
    print('On your own: sealegs classify FOLDER --classes "forest,river" -o labels.csv --report report.html')
