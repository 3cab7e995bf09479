"""What the benchmarks share: labelled data in the layout that docs/benchmarks.md describes."""

import json
import os
import platform
import re
import resource
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch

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


def look_alikes(stream: EmbeddedSet, count: int) -> np.ndarray:
    """The set's embeddings over and over, with enough noise that none is a twin of another."""
    rows = np.random.default_rng(count).standard_normal((count, stream.embeddings.shape[1]), np.float32)
    rows *= 0.015
    for start in range(0, count, len(stream.embeddings)):
        rows[start : start + len(stream.embeddings)] += stream.embeddings[: count - start]
    return rows


def hardware(device):
    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    processor = next(iter(re.findall(r"model name\s*: (.*)", info)), platform.processor())
    gpu = f", {torch.cuda.get_device_name(device)}" if "cuda" in device else ""
    return (
        f"{processor} ({torch.backends.cpu.get_cpu_capability()}), {os.cpu_count()} cores, "
        f"{torch.get_num_threads()} threads{gpu}; torch {torch.__version__}, "
        f"open_clip {version('open_clip_torch')}"
    )


def print_header(*cells: str) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def peak_gigabytes(who: int = resource.RUSAGE_SELF) -> float:
    """The highest resident memory so far, in units of 10⁹ bytes."""
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
