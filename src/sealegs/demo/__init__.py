"""A sample of Fashion-MNIST that ships in the package, for `sealegs demo`."""

from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sealegs.atomic import fill_atomically

CREDIT = "Fashion-MNIST (Zalando Research, MIT licence)"
# These are the data set's own names, in the order of its labels.
CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


class Sample(NamedTuple):
    images: NDArray[np.uint8]
    labels: list[str]


def load_sample() -> Sample:
    with (files(__name__) / "fashion_mnist" / "sample.npz").open("rb") as file, np.load(file) as arrays:
        return Sample(arrays["images"], [CLASSES[label] for label in arrays["labels"]])


def write_sample(folder: Path) -> None:
    """Write the images as files, unless an earlier call did."""
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        with fill_atomically(folder) as draft:
            for number, image in enumerate(load_sample().images):
                Image.fromarray(image).save(draft / f"{number:03}.png")
