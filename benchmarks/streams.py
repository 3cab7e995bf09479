"""Accuracy of SCP by `step` in batches of 100, beside zero-shot, on each set's shuffled stream.

python benchmarks/streams.py DATA
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np
from labelled import shuffled_stream

from sealegs import Classifier, Embeddings, load_model

CONTENDERS = {
    "One prompt": {"method": "zero-shot", "templates": 1},
    "10 templates": {"method": "zero-shot"},
    "SCP": {"method": "scp"},
}


def print_row(name: str, scores: np.ndarray) -> None:
    one, ten, scp = scores
    print(f"| {name} | {one:.2f} | {ten:.2f} | {scp:.2f} | {scp - one:+.2f} | {scp - ten:+.2f} |", flush=True)


def main(data: Path) -> None:
    shared_model = cache(load_model)
    print(
        f"| Set | {' | '.join(CONTENDERS)} | SCP over one prompt | SCP over 10 templates |\n"
        + "|---" * 6
        + "|"
    )
    table = []
    for name in sorted(file.stem for file in (data / "streams").glob("*.json")):
        stream = shuffled_stream(data, name)
        batches = np.split(stream.embeddings, range(100, len(stream.labels), 100))
        scores = []
        for settings in CONTENDERS.values():
            classifier = Classifier(stream.classes, model=shared_model(stream.model), **settings)
            indices = np.concatenate([classifier.step(Embeddings(batch)).indices for batch in batches])
            scores.append(100 * np.mean(indices == stream.labels))
        table.append(scores)
        print_row(name, np.array(scores))
    print_row("**Mean**", np.mean(table, axis=0))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
