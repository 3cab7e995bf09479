"""The eight labelled sets that have images, and a folder in which their embeddings are stored once."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sealegs import Embeddings, load_model
from sealegs.batch import embedding_name
from sealegs.inputs.encoder import encode
from sealegs.inputs.source import Images
from sealegs.model.backbones import SECOND_ENCODERS, names_in

FOLDERS = {
    "caltech101": "caltech-101/101_ObjectCategories",
    "cifar100": "cifar100",
    "dtd-small": "dtd-small",
    "eurosat": "eurosat/2750",
    "flowers-val": "flowers-val",
    "pacs-sketch": "pacs-sketch",
    "signs": "signs",
    "trashnet": "trashnet",
}
SAMPLE = 600

model_named = cache(load_model)


@dataclass(frozen=True)
class ImageSet:
    name: str
    classes: list[str]
    files: list[Path]
    labels: np.ndarray
    reference: np.ndarray | None
    """These are ViT-B/16's embeddings in fp32, for a set that comes with them."""

    def sample(self) -> np.ndarray:
        return np.sort(np.random.default_rng(0).permutation(len(self.files))[:SAMPLE])


def read_set(data: Path, name: str) -> ImageSet:
    root, listed = data / "images" / FOLDERS[name], data / "embeddings" / f"{name}.parquet"
    if not listed.exists():
        folders = sorted(folder for folder in root.iterdir() if folder.is_dir())
        rows = [(file, label) for label, folder in enumerate(folders) for file in sorted(folder.iterdir())]
        classes = [folder.name.replace("_", " ") for folder in folders]
        return ImageSet(name, classes, [file for file, _ in rows], np.array([k for _, k in rows]), None)
    table = pq.read_table(listed)
    table = table.filter([(root / path).exists() for path in table["path"].to_pylist()])
    classes = listed.with_suffix(".classes.txt").read_text().splitlines()
    files = [root / path for path in table["path"].to_pylist()]
    return ImageSet(name, classes, files, table["label"].to_numpy(), np.stack(table["embedding"].to_numpy()))


def stored(
    store: Path, images: ImageSet, encoder: str, precision: str, *, sample: bool = False
) -> np.ndarray:
    """One encoder's embeddings of a set, or of its sample. They are made if the store lacks them."""
    rows = images.sample() if sample else np.arange(len(images.files))
    if images.reference is not None and (encoder, precision) == ("ViT-B/16", "fp32"):
        return images.reference[rows]
    whole = store / f"{images.name}-{encoder.lower().replace('/', '-')}-{precision}.parquet"
    if whole.exists():
        return np.stack(pq.read_table(whole)["embedding"].to_numpy())[rows]
    file = whole.with_stem(f"{whole.stem}-sample") if sample else whole
    if not file.exists():
        second = encoder if encoder in SECOND_ENCODERS else None
        model = model_named("ViT-B/16" if second else encoder, precision=precision)
        feature = model.features_with(second)[second or "embedding"]
        chunks = encode(Images([images.files[row] for row in rows]), model, {"embedding": feature})
        write(file, images, rows, encoder, np.concatenate([chunk.batch.embeddings for chunk in chunks]))
    return np.stack(pq.read_table(file)["embedding"].to_numpy())


def write(file: Path, images: ImageSet, rows: np.ndarray, encoder: str, embeddings: np.ndarray) -> None:
    """It is a labelled embedding file, as `sealegs bench` reads."""
    paths = ["/".join(images.files[row].parts[-2:]) for row in rows]
    columns = {"path": paths, "label": images.labels[rows], "embedding": list(embeddings)}
    file.parent.mkdir(parents=True, exist_ok=True)
    file.with_suffix(".classes.txt").write_text("\n".join(images.classes) + "\n")
    pq.write_table(pa.table(columns, metadata={"model": encoder}), file)


def joined(model: str, embeddings_by) -> Embeddings:
    """`embeddings_by` gives the array of each encoder that the model's name holds."""
    names = names_in(model)
    arrays = {n if n in SECOND_ENCODERS else embedding_name(k): embeddings_by(n) for k, n in enumerate(names)}
    return Embeddings(arrays.pop("embedding"), **arrays)
