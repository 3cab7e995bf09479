"""The demo: the main job, on a sample of Fashion-MNIST that ships in the package."""

from dataclasses import dataclass
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from sealegs.bench.truth import judge
from sealegs.classifier import Classifier
from sealegs.inputs.embeddings import Embeddings
from sealegs.inputs.images import Images
from sealegs.inputs.rows import Rows
from sealegs.model.clip import Model
from sealegs.outputs.report import Report
from sealegs.outputs.summary import ReadSummary
from sealegs.outputs.tally import Tally
from sealegs.progress import Progress, reporting

CREDIT = "Fashion-MNIST (Zalando Research, MIT licence)"
# The data set's own names, in the order of its labels.
CLASSES = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)


@dataclass(frozen=True)
class Sample:
    images: NDArray[np.uint8]
    labels: NDArray[np.uint8]


def load_sample() -> Sample:
    with (files(__package__) / "fashion_mnist" / "sample.npz").open("rb") as file, np.load(file) as arrays:
        return Sample(arrays["images"], arrays["labels"])


def run_demo(sample: Sample, model: Model, method: str, progress: Progress) -> tuple[dict[str, int], Report]:
    """How many images each contender labels rightly, and the last one's report. They share one encoding."""
    contenders = {
        "zero-shot, one prompt": Classifier(CLASSES, "zero-shot", model, templates=1),
        "zero-shot, 10 templates": Classifier(CLASSES, "zero-shot", model, templates=10),
        f"adapted by {method}": (adapted := Classifier(CLASSES, method, model)),
    }
    files, tally = ReadSummary(source := Images(sample.images)), Tally(adapted.classes)
    runs = files.counting(source.read(model, model.embedding_features))
    rows = Rows.join(list(reporting(runs, progress, "Encoding", len(sample.images))))
    results = {name: each.fit_predict(Embeddings(rows.batch.embeddings)) for name, each in contenders.items()}
    tally.add([*results.values()][-1])
    verdict = judge(dict(enumerate(sample.labels.tolist())), tally, method)
    scores = {name: int(np.sum(result.indices == sample.labels)) for name, result in results.items()}
    return scores, Report(CREDIT, f"{method} on {model.name}", source, files, tally, verdict)
