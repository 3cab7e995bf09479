"""Finds a model's tokenizer. open_clip would load SigLIP2's through transformers, a large package."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import open_clip
import torch
from huggingface_hub import hf_hub_download
from open_clip.factory import parse_model_name
from open_clip.tokenizer import get_clean_fn
from tokenizers import Tokenizer
from torch import Tensor


class SigLIP2Tokenizer:
    """It has the two calls of open_clip's tokenizers that sealegs makes."""

    def __init__(self, file: str | Path, context_length: int, clean: str = "whitespace") -> None:
        self._tokenizer, self._clean = Tokenizer.from_file(str(file)), get_clean_fn(clean)
        self.context_length, self.vocab_size = context_length, self._tokenizer.get_vocab_size()

    def encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        return list(self._tokenizer.encode(self._clean(text), add_special_tokens=add_special_tokens).ids)

    def __call__(self, texts: Sequence[str]) -> Tensor:
        """The tower reads the padding too, so every text is padded to the full length."""
        rows = [self.encode(text, add_special_tokens=True) for text in texts]
        return torch.tensor([row + [0] * (self.context_length - len(row)) for row in rows])


def tokenizer_for(architecture: str) -> Any:
    schema, place = parse_model_name(architecture)

    def fetch(repository: str, file: str) -> Path:
        return Path(place, file) if schema == "local-dir" else Path(hf_hub_download(repository, file))

    if schema:
        config = json.loads(fetch(place, "open_clip_config.json").read_bytes())["model_cfg"]
    else:
        config = open_clip.get_model_config(place)
    text = config.get("text_cfg") or {}
    if "SigLIP2" not in (repository := text.get("hf_tokenizer_name") or ""):
        return open_clip.get_tokenizer(architecture)
    file = fetch(repository, "tokenizer.json")
    if not file.is_file():
        raise FileNotFoundError(f"there is no {file}")
    return SigLIP2Tokenizer(file, text["context_length"], **text.get("tokenizer_kwargs", {}))
