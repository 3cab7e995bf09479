"""Each model's accuracy on the eight sets that have images, and the choice of SigLIP2's templates.

python benchmarks/models.py DATA STORE [--parts models templates scp]
"""

import argparse
from pathlib import Path

import numpy as np
from image_sets import FOLDERS, joined, model_named, read_set, stored
from labelled import print_header, print_row

from sealegs import Classifier

MODELS = ("ViT-B/16", "SigLIP2", "SigLIP2+dinov2", "SigLIP2+ViT-B/16", "SigLIP2+ViT-B/16+dinov2", "best")
TEMPLATES = (1, 2, 3, 5, 10, "{}", "this is a photo of {}.")
MOST_CLASSES_FOR_SCP = 12


def accuracy(images, store, name, method, **options):
    # ViT-B/16's embeddings come with most of the sets, in fp32.
    source = joined(name, lambda each: stored(store, images, each, "fp32" if each == "ViT-B/16" else "auto"))
    closed = {"set_aside": False} if method == "keel" else {}
    result = Classifier(images.classes, method, model_named(name), **closed, **options).fit_predict(source)
    return 100 * np.mean(result.likeliest == images.labels)


def table(sets, store, rows):
    print_header("", *(images.name for images in sets), "Mean")
    for title, name, method, options in rows:
        scores = [accuracy(images, store, name, method, **options) for images in sets]
        print_row(title, *(f"{score:.1f}" for score in scores), f"{np.mean(scores):.2f}")
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("store", type=Path, help="a folder for the embeddings, which are made once")
    parser.add_argument("--parts", nargs="+", default=["models"], choices=["models", "templates", "scp"])
    options = parser.parse_args()
    sets, methods = [read_set(options.data, name) for name in FOLDERS], ("zero-shot", "keel")
    if "models" in options.parts:
        table(sets, options.store, [(f"{name}, {m}", name, m, {}) for name in MODELS for m in methods])
    if "templates" in options.parts:
        rows = [(f"{m}, {each}", "SigLIP2", m, {"templates": each}) for m in methods for each in TEMPLATES]
        table(sets, options.store, rows)
    if "scp" in options.parts:
        rows = [(f"zero-shot, {each}", "SigLIP2", "zero-shot", {"templates": each}) for each in (1, 10)]
        few = [images for images in sets if len(images.classes) <= MOST_CLASSES_FOR_SCP]
        table(few, options.store, [*rows, ("scp", "SigLIP2", "scp", {})])


if __name__ == "__main__":
    main()
