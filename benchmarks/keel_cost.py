"""keel's time and memory: beside zero-shot on image files, and on a million embeddings.

python benchmarks/keel_cost.py DATA [files] [million]
"""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from labelled import EmbeddedSet, embeddings_of, peak_gigabytes, print_header, print_row, read_stream

from sealegs import Classifier, Embeddings, load_model
from sealegs.model.clip import Model

MORE_THAN_THE_MEMORY = 4200


def look_alikes(stream: EmbeddedSet, count: int) -> np.ndarray:
    """The set's embeddings over and over, with enough noise that none is a twin of another."""
    rows = np.random.default_rng(count).standard_normal((count, stream.embeddings.shape[1]), np.float32)
    rows *= 0.015
    for start in range(0, count, len(stream.embeddings)):
        rows[start : start + len(stream.embeddings)] += stream.embeddings[: count - start]
    return rows


def files(data: Path, stream: EmbeddedSet, model: Model) -> None:
    print_header("Classes", "Call", "Zero-shot", "keel", "Added")
    for each in (read_stream(data, "caltech101"), stream):
        compare(data, each, model)


def compare(data: Path, stream: EmbeddedSet, model: Model) -> None:
    """With the memory full. Both are charged one encoding, whose time drifts more than they differ."""
    photos = sorted((data / "images" / "caltech-101").rglob("*.jpg"))[::8][:300]
    plain, keel = (Classifier(stream.classes, name, model) for name in ("zero-shot", "keel"))
    keel.fit(Embeddings(look_alikes(stream, MORE_THAN_THE_MEMORY))).predict(photos[:1])
    cases = {
        "`fit_predict`": ("fit_predict", [photos[:100]]),
        "`step`, 100 a call": ("step", [photos[100:200]]),
        "`step`, one a call": ("step", [[photo] for photo in photos[200:]]),
    }
    for case, (call, batches) in cases.items():
        seconds = Counter()
        for batch in batches:
            started = time.perf_counter()
            encoded = embeddings_of(batch, model.with_cache(None))
            encoding = time.perf_counter() - started
            for classifier in (plain, keel):
                started = time.perf_counter()
                getattr(classifier, call)(Embeddings(encoded))
                seconds[classifier] += encoding + time.perf_counter() - started
        added = seconds[keel] / seconds[plain] - 1
        print_row(
            len(stream.classes), case, f"{seconds[plain]:.1f} s", f"{seconds[keel]:.1f} s", f"{added:.1%}"
        )


def million(_: Path, stream: EmbeddedSet, model: Model) -> None:
    keel = Classifier(stream.classes, "keel", model)
    print_header("Call", "Embeddings", "Seconds", "ms each", "State file", "Peak memory")
    for call, count in [("step", 2_000), ("step", 8_000), *(("fit_predict", 10**n) for n in (4, 5, 6))]:
        keel.fit(Embeddings(look_alikes(stream, MORE_THAN_THE_MEMORY)))
        embeddings, started = Embeddings(look_alikes(stream, count)), time.perf_counter()
        labelled = sum(map(len, getattr(keel, f"iter_{call}")(embeddings)))
        seconds = time.perf_counter() - started
        with tempfile.TemporaryDirectory() as folder:
            keel.save(state := Path(folder) / "state")
            sizes = f"{state.stat().st_size:,} bytes", f"{peak_gigabytes():.1f} GB"
        print_row(f"`{call}`", f"{labelled:,}", f"{seconds:.1f}", f"{1000 * seconds / count:.2f}", *sizes)


PARTS = {part.__name__: part for part in (files, million)}


def main(data: Path, parts: list[str]) -> None:
    stream = read_stream(data, "imagenet-nips17")
    model = load_model(stream.model)
    for part in parts or PARTS:
        PARTS[part](data, stream, model)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
