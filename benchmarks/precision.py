"""Accuracy in the default precision against fp32, on every set that has images.

python benchmarks/precision.py DATA [MODEL]...

A set's stored embeddings are the fp32 reference, if they are the model's.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from labelled import embeddings_of, print_header, print_row

from sealegs import Classifier, Embeddings, load_model

FOLDERS = {
    "caltech101": "caltech-101/101_ObjectCategories",
    "cifar100": "cifar100",
    "dtd-small": "dtd-small",
    "eurosat": "eurosat/2750",
    "pacs-sketch": "pacs-sketch",
    "trashnet": "trashnet",
}
# A small change in its input moves a run of SCP as far as another seed does, so it gets several.
SEEDS = {"zero-shot": 1, "keel": 1, "scp": 5}


def measure(data: Path, backbone: str) -> None:
    fast, exact = (load_model(backbone, precision=precision) for precision in ("auto", "fp32"))
    all_scores = []
    for name, folder in FOLDERS.items():
        table = pq.read_table(data / "embeddings" / f"{name}.parquet")
        paths = [data / "images" / folder / path for path in table["path"].to_pylist()]
        table, files = table.filter([path.exists() for path in paths]), [p for p in paths if p.exists()]
        stored = table.schema.metadata[b"model"].decode() == backbone
        pair = (
            np.stack(table["embedding"].to_numpy()) if stored else embeddings_of(files, exact),
            embeddings_of(files, fast),
        )
        classes = (data / "embeddings" / f"{name}.classes.txt").read_text().splitlines()
        labels = table["label"].to_numpy()
        runs = {method: accuracies(classes, method, exact, pair, labels) for method in SEEDS}
        all_scores.append([scores.mean(axis=0) for scores in runs.values()])
        spread = [f"{np.ptp(runs['scp'][:, 0]):.2f}", f"{max(np.diff(runs['scp'])[:, 0], key=abs):+.2f}"]
        cosine = (pair[0] * pair[1]).sum(axis=1).mean()
        print_row(f"{backbone}, {fast.precision}", name, f"{cosine:.4f}", *cells(all_scores[-1]), *spread)
    print_row(f"{backbone}, {fast.precision}", "**Mean**", "", *cells(np.mean(all_scores, axis=0)), "", "")


def accuracies(classes, method, model, pair, labels):
    """Seeds x precisions."""
    results = [
        [Classifier(classes, method, model, seed=seed).fit_predict(Embeddings(each)).indices for each in pair]
        for seed in range(SEEDS[method])
    ]
    return 100 * np.equal(results, labels).mean(axis=2)


def cells(scores):
    return [f"{exact:.2f} ({fast - exact:+.2f})" for exact, fast in scores]


if __name__ == "__main__":
    print_header(
        "Model", "Set", "Mean cosine", *SEEDS, "scp in fp32, best seed less worst", "scp, largest change"
    )
    for model_name in sys.argv[2:] or ("ViT-B/16", "RN50"):
        measure(Path(sys.argv[1]), model_name)
