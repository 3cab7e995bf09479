"""Accuracy in the default precision against fp32, on up to 600 random images of each set.

python benchmarks/precision.py DATA STORE [MODEL]...
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from image_sets import FOLDERS, joined, model_named, read_set, stored
from labelled import print_header, print_row

from sealegs import Classifier
from sealegs.model.backbones import names_in

METHODS = ("zero-shot", "keel")


def measure(data: Path, store: Path, name: str) -> None:
    model, all_scores = model_named(name), []
    for images in (read_set(data, each) for each in FOLDERS):
        exact, fast = (partial(stored, store, images, precision=p, sample=True) for p in ("fp32", "auto"))
        cosine = min((exact(encoder) * fast(encoder)).sum(axis=1).mean() for encoder in names_in(name))
        labelled = [
            [
                Classifier(images.classes, m, model).fit_predict(joined(name, by)).likeliest
                for by in (exact, fast)
            ]
            for m in METHODS
        ]
        all_scores.append(100 * np.equal(labelled, images.labels[images.sample()]).mean(axis=2))
        print_row(f"{name}, {model.precision}", images.name, f"{cosine:.4f}", *cells(all_scores[-1]))
    print_row(f"{name}, {model.precision}", "**Mean**", "", *cells(np.mean(all_scores, axis=0)))


def cells(scores):
    return [f"{exact:.2f} ({fast - exact:+.2f})" for exact, fast in scores]


if __name__ == "__main__":
    print_header("Model", "Set", "Mean cosine", *METHODS)
    for model_name in sys.argv[3:] or ("SigLIP2", "ViT-B/16", "RN50"):
        measure(Path(sys.argv[1]), Path(sys.argv[2]), model_name)
