"""SCP's peak memory and state size at ImageNet's 1,000 classes, as a stream goes on.

python benchmarks/memory.py DATA [BATCHES]

Every eleventh batch, from the first, is image files, so that the image encoder counts too.
"""

import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from labelled import peak_gigabytes, read_stream

from sealegs import Classifier, Embeddings


def main(data: Path, batches: int = 40) -> None:
    stream = read_stream(data, "imagenet-nips17")
    photos = sorted((data / "images" / "caltech-101").rglob("*.jpg"))[::24][:100]
    stored = [Embeddings(batch) for batch in np.split(stream.embeddings, 10)]
    classifier = Classifier(stream.classes, "scp", stream.model, device="cpu", cache=False)
    print("| Batches | Peak memory | State file | Last batch |\n" + "|---" * 4 + "|")
    with tempfile.TemporaryDirectory() as folder:
        state = Path(folder) / "state.safetensors"
        for done, batch in enumerate(islice(cycle([photos, *stored]), batches), start=1):
            started = time.perf_counter()
            classifier.step(batch)
            seconds = time.perf_counter() - started
            if done == 1 or done % 10 == 0:
                classifier.save(state)
                size = state.stat().st_size
                print(
                    f"| {done} | {peak_gigabytes():.2f} GB | {size:,} bytes | {seconds:.1f} s |", flush=True
                )


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
