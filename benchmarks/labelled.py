"""What the benchmarks share: labelled data in the layout that docs/benchmarks.md describes."""

import json
import resource
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq


@dataclass(frozen=True)
class EmbeddedSet:
    model: str
    classes: list[str]
    embeddings: np.ndarray
    labels: np.ndarray


def shuffled_stream(data: Path, name: str) -> EmbeddedSet:
    table = pq.read_table(data / "embeddings" / f"{name}.parquet")
    order = json.loads((data / "streams" / f"{name}.json").read_text())["shuffled"]
    return EmbeddedSet(
        model=table.schema.metadata[b"model"].decode(),
        classes=(data / "embeddings" / f"{name}.classes.txt").read_text().splitlines(),
        embeddings=np.stack(table["embedding"].to_numpy())[order],
        labels=table["label"].to_numpy()[order],
    )


def peak_gigabytes(who: int = resource.RUSAGE_SELF) -> float:
    """The highest resident memory so far, in units of 10⁹ bytes."""
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
