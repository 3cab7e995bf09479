"""The demo: the main job, on a sample of Fashion-MNIST that ships in the package."""

from dataclasses import dataclass
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from sealegs.classifier import Classifier
from sealegs.inputs.embeddings import Embeddings
from sealegs.inputs.images import Images
from sealegs.inputs.rows import Rows
from sealegs.model.clip import Model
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


def score_demo(sample: Sample, model: Model, method: str, progress: Progress | None = None) -> dict[str, int]:
    """How many images each contender labels rightly. They share one pass of the image encoder."""
    contenders = {
        "zero-shot, one prompt": Classifier(CLASSES, "zero-shot", model, templates=1),
        "zero-shot, 10 templates": Classifier(CLASSES, "zero-shot", model, templates=10),
        f"adapted by {method}": Classifier(CLASSES, method, model),
    }
    runs = Images(sample.images).read(model, model.embedding_features)
    rows = Rows.join(list(reporting(runs, progress, "Encoding", len(sample.images))))
    embeddings = Embeddings(rows.batch.embeddings)
    return {
        name: int(np.sum(classifier.fit_predict(embeddings).indices == sample.labels))
        for name, classifier in contenders.items()
    }
