"""SCP by `fit_predict` on two classes at a time, with and without its guards on the step's size.

python benchmarks/few_classes.py DATA
"""

import sys
from itertools import combinations
from pathlib import Path

import numpy as np
from labelled import EmbeddedSet, only_classes, read_stream

from sealegs import Classifier, Embeddings, load_model

SETS = ("eurosat", "pacs-sketch", "trashnet", "caltech101", "cifar100", "dtd-small", "flowers102")
MOST_PAIRS = 20
CONTENDERS = {
    "One prompt": {"method": "zero-shot", "templates": 1},
    "10 templates": {"method": "zero-shot"},
    "Unguarded": {"method": "scp", "lr": 1e-4, "max_grad_norm": 0},
    "SCP": {"method": "scp"},
}


def scores(task: EmbeddedSet, model: object) -> list[float]:
    classifiers = (Classifier(task.classes, model=model, **settings) for settings in CONTENDERS.values())
    return [
        100 * np.mean(c.fit_predict(Embeddings(task.embeddings)).indices == task.labels) for c in classifiers
    ]


def main(data: Path) -> None:
    model = load_model("ViT-B/16")
    print(f"| Set | Pairs | {' | '.join(CONTENDERS)} | Worst, unguarded | Worst, SCP |\n" + "|---" * 8 + "|")
    for name in SETS:
        whole = read_stream(data, name)
        pairs = np.random.default_rng(1).permutation(list(combinations(range(len(whole.classes)), 2)))
        table = np.array([scores(only_classes(whole, pair.tolist()), model) for pair in pairs[:MOST_PAIRS]])
        means = [f"{mean:.1f}" for mean in table.mean(axis=0)]
        worst = [f"{loss:+.1f}" for loss in (table[:, 2:] - table[:, :1]).min(axis=0)]
        print(f"| {name} | {len(table)} | {' | '.join(means + worst)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
