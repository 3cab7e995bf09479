"""Tensors that are slow to make at start-up, kept on disk: converted encoders and text embeddings."""

import hashlib
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from sealegs.atomic import write_atomically
from sealegs.cache_folder import TENSORS_FOLDER, make_private
from sealegs.errors import SealegsError

_CHECKSUM = "crc32"


class Store:
    """One model's. With no folder it keeps nothing.

    It needs no lock: a file appears whole, and two runs that make the same one give it the same content.
    """

    def __init__(self, folder: Path | None, model_key: str) -> None:
        self._folder, self._model_key = folder, model_key

    def remembered(self, kind: str, key: object, make: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        """The repr of `key` must settle the result. A damaged or unwritable file costs only time."""
        if self._folder is None:
            return make()
        name = hashlib.sha256(ascii((self._model_key, key)).encode()).hexdigest()[:32]
        file = self._folder / TENSORS_FOLDER / f"{kind}-{name}.safetensors"
        with suppress(OSError, safetensors.SafetensorError, KeyError, RuntimeError):
            tensors = safetensors.torch.load(file.read_bytes())
            if torch.equal(tensors.pop(_CHECKSUM), _checksum(tensors)):
                return tensors
        tensors = {name: tensor.cpu() for name, tensor in make().items()}
        with suppress(OSError, SealegsError):
            make_private(self._folder)
            make_private(file.parent)
            with write_atomically(file) as opened:
                opened.write(safetensors.torch.save({**tensors, _CHECKSUM: _checksum(tensors)}))
        return tensors


def _checksum(tensors: Mapping[str, Tensor]) -> Tensor:
    total = 0
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name} {tensor.dtype} {tensor.shape}".encode(), total)
        total = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, total)
    return torch.tensor(total)
