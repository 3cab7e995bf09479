"""Draw the demo's sample from Fashion-MNIST's test set, as Debian's dataset-fashion-mnist installs it.

python tools/make_demo_sample.py /usr/share/datasets/fashion-mnist
"""

import gzip
import sys
from pathlib import Path

import numpy as np

SAMPLE = Path(__file__).parents[1] / "src/sealegs/demo/fashion_mnist/sample.npz"


def read_idx(path: Path, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def main(folder: Path) -> None:
    images = read_idx(folder / "t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = read_idx(folder / "t10k-labels-idx1-ubyte.gz", 8)
    # The sample must not be picked for its score, so the seed stays at 0.
    chosen = np.random.default_rng(0).choice(len(images), 300, replace=False)
    np.savez_compressed(SAMPLE, images=images[chosen], labels=labels[chosen], test_indices=chosen)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
