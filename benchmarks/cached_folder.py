"""A large folder whose embeddings are already in a cache, made in a minute and not in hours.

Each file is one of EuroSAT's, with more bytes at its end. Its embedding is the original's, with noise.
"""

import time
from contextlib import closing
from pathlib import Path

import numpy as np
from image_sets import model_named, read_set, stored
from labelled import EmbeddedSet, look_alikes

from sealegs import Cache, Folder
from sealegs.inputs.feature_store import FeatureStore
from sealegs.inputs.source import digest

MODEL = "SigLIP2"


def cached_folder(data: Path, store: Path, size: int, model=None) -> tuple[Path, Path, list[str], list[str]]:
    """Give the folder, its cache, the classes and each row's true label. All are kept in `store`."""
    images, folder, cache = read_set(data, "eurosat"), store / f"cached-{size}", store / f"cache-{size}"
    labels = [images.classes[images.labels[row % len(images.files)]] for row in range(size)]
    if not cache.exists():
        whole = EmbeddedSet(MODEL, images.classes, stored(store, images, MODEL, "auto"), images.labels)
        contents, digests = [file.read_bytes() for file in images.files], []
        for row in range(size):
            (file := folder / f"{row // 1000:04}" / f"{row:07}.jpg").parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content := contents[row % len(contents)] + row.to_bytes(4))
            digests.append(digest(content))
        time.sleep(2)  # A file that is newer has no stamp.
        model = model or model_named(MODEL)
        with closing(FeatureStore(Cache(cache), model, model.embedding_features)) as features:
            for item, key, row in zip(Folder(folder).items(), digests, look_alikes(whole, size), strict=True):
                features.put(key, item.current_stamp(), {"embedding": row / np.linalg.norm(row)})
    return folder, cache, images.classes, labels
