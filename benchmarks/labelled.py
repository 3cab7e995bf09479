"""What the benchmarks share: labelled data in the layout that docs/benchmarks.md describes."""

import json
import resource
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from sealegs.inputs.encoder import encode
from sealegs.inputs.source import Images


@dataclass(frozen=True)
class EmbeddedSet:
    model: str
    classes: list[str]
    embeddings: np.ndarray
    labels: np.ndarray


def set_names(data: Path) -> list[str]:
    return sorted(file.stem for file in (data / "streams").glob("*.json"))


def read_stream(data: Path, name: str, kind: str = "shuffled") -> EmbeddedSet:
    table = pq.read_table(data / "embeddings" / f"{name}.parquet")
    order = json.loads((data / "streams" / f"{name}.json").read_text())[kind]
    return EmbeddedSet(
        model=table.schema.metadata[b"model"].decode(),
        classes=(data / "embeddings" / f"{name}.classes.txt").read_text().splitlines(),
        embeddings=np.stack(table["embedding"].to_numpy())[order],
        labels=table["label"].to_numpy()[order],
    )


def only_classes(whole: EmbeddedSet, kept: list[int]) -> EmbeddedSet:
    rows = np.isin(whole.labels, kept)
    labels = np.array([kept.index(label) for label in whole.labels[rows]])
    return EmbeddedSet(whole.model, [whole.classes[k] for k in kept], whole.embeddings[rows], labels)


def embeddings_of(images, model) -> np.ndarray:
    chunks = encode(Images(images), model, model.embedding_features)
    return np.concatenate([chunk.batch.embeddings for chunk in chunks])


def print_header(*cells: str) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def peak_gigabytes(who: int = resource.RUSAGE_SELF) -> float:
    """The highest resident memory so far, in units of 10⁹ bytes."""
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
