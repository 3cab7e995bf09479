"""What a model makes of everyday nouns and of blank frames. They stand for all that a class list leaves out.

SigLIP2 would take minutes to embed the nouns, so the package holds their embeddings, and never the words.
`benchmarks/vocabularies.py` makes the files.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor
from torch.nn.functional import normalize

from sealegs.model.backbones import BACKBONES


class Vocabulary(NamedTuple):
    """Each field holds embeddings of unit length."""

    nouns: Tensor
    blank_frames: Tensor


def file_of(short_name: str) -> Path:
    return Path(__file__).with_name("vocabularies") / f"{BACKBONES[short_name].fingerprint}.safetensors"


@cache
def vocabulary_of(short_name: str, device: torch.device) -> Vocabulary:
    stored = safetensors.torch.load_file(file_of(short_name))
    parts = (stored[f"{name}.mean"] + stored[name] * stored[f"{name}.step"] for name in Vocabulary._fields)
    return Vocabulary(*(normalize(part, dim=1).to(device) for part in parts))


def write_vocabulary(short_name: str, vocabulary: Vocabulary) -> None:
    """A byte is enough for each coordinate of an embedding's difference from the mean."""
    stored: dict[str, Tensor] = {}
    for name, embeddings in vocabulary._asdict().items():
        differences = embeddings - (mean := embeddings.mean(dim=0))
        step = differences.abs().amax(dim=0).clamp(min=1e-9) / 127
        stored |= {
            name: (differences / step).round().to(torch.int8),
            f"{name}.mean": mean,
            f"{name}.step": step,
        }
    safetensors.torch.save_file(stored, file_of(short_name))
