"""`sealegs demo`"""

from pathlib import Path
from typing import Annotated, Any

from sealegs.cli import flags
from sealegs.cli.flags import flag
from sealegs.cli.review import review as review_page
from sealegs.cli.terminal import show_loading, show_progress

_REVIEW_FOLDER = Path("sealegs-demo")


def demo(
    report: Annotated[Path, flag("OUT.html", "The report.")] = Path("sealegs-demo.html"),
    review: Annotated[bool, flag("", "Open the review page on the sample instead.", "--review")] = False,
    port: flags.Port = 0,
    no_browser: flags.NoBrowser = False,
    model: flags.Model = None,
    device: flags.Device = "auto",
    precision: flags.Precision = "auto",
) -> None:
    """Label the sample images that ship with sealegs, score the labels, and write a report."""
    from sealegs import Classifier, score, write_report
    from sealegs.demo import CLASSES, CREDIT, load_sample, write_sample
    from sealegs.outputs.destinations import check_file

    if review:
        write_sample(folder := _REVIEW_FOLDER / "images")
        where: dict[str, Any] = {
            "labels": _REVIEW_FOLDER / "answers.csv",
            "port": port,
            "no_browser": no_browser,
        }
        review_page(
            [str(folder)], ",".join(CLASSES), model=model, device=device, precision=precision, **where
        )
        return
    check_file(report, [".html"])
    with show_loading():
        adapted = Classifier(CLASSES, model=model, device=device, precision=precision).prepare()
    contenders = {
        "zero-shot": Classifier(CLASSES, "zero-shot", adapted.model),
        f"adapted by {adapted.method_name}": adapted,
    }
    images, truth = load_sample()
    print(f"Labelling {len(images)} random test images of {CREDIT},")
    print(f"from {len(CLASSES)} class names alone, with {adapted.model.description}.\n", flush=True)
    with show_progress() as progress:
        encoded = adapted.encode(images, progress=progress)
        results = {name: classifier.fit_predict(encoded) for name, classifier in contenders.items()}
        write_report([*results.values()][-1], images, report, truth=truth, title=CREDIT, progress=progress)
    for name, result in results.items():
        accuracy = score(result, images, truth).adapted.value / 100
        print(f"  {name:<26}{accuracy:>7.1%}  ({round(accuracy * len(images))} of {len(images)})")
    print(f"\nOpen {report} to see the images.")
    print("To correct them on a page: sealegs demo --review")
    print('On your own: sealegs classify FOLDER --classes "forest,river" -o labels.csv --report report.html')
