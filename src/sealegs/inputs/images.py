"""Images that are still pixels: each is decoded once and encoded once."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from pathlib import PurePath

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from sealegs.batch import Batch, Feature
from sealegs.errors import SealegsError, brief
from sealegs.inputs.decode import ImageLike, decode
from sealegs.inputs.rows import Rows
from sealegs.inputs.source import Source
from sealegs.model.clip import Model


class Images(Source):
    """Any iterable of paths, bytes, PIL images or uint8 arrays."""

    def __init__(self, items: Iterable[ImageLike]) -> None:
        if isinstance(items, str | os.PathLike):
            raise SealegsError(
                "images must be a list: pass [path] for one image, or Folder(path) for a folder"
            )
        if isinstance(items, np.ndarray | Tensor) and items.ndim == 2 and items.dtype != np.uint8:
            raise SealegsError("an N x d array of embeddings must be passed as Embeddings(array)")
        one_array = isinstance(items, np.ndarray) and (
            items.ndim == 2 or items.shape[2:] in ((1,), (3,), (4,))
        )
        if one_array or isinstance(items, bytes | bytearray | Image) or not isinstance(items, Iterable):
            raise SealegsError(f"images must be a list, not one {type(items).__name__}: pass [image]")
        self._items = items
        self.size = len(items) if isinstance(items, Sized) else None

    def read(self, model: Model, features: Mapping[str, Feature]) -> Iterator[Rows]:
        return encode_images(((_path_of(item), item) for item in self._items), model, features)


def _path_of(item: ImageLike) -> str | None:
    return printable_path(item) if isinstance(item, str | os.PathLike) else None


def printable_path(path: str | os.PathLike[str]) -> str:
    """With forward slashes, and with bytes that are not UTF-8 as escapes, so that any table can hold it."""
    return os.fsencode(PurePath(path).as_posix()).decode("utf-8", "backslashreplace")


def encode_images(
    items: Iterable[tuple[str | None, ImageLike]], model: Model, features: Mapping[str, Feature]
) -> Iterator[Rows]:
    paths: list[str | None] = []
    errors: list[str | None] = []
    prepared: list[dict[str, Tensor]] = []
    for path, item in items:
        paths.append(path)
        try:
            image = decode(item)
        except Exception as error:  # Pillow's decoders raise many types for a damaged file
            errors.append(brief(error))
            continue
        errors.append(None)
        # Prepared at once: a camera may write the next frame into the same array.
        prepared.append({name: feature.prepare(image) for name, feature in features.items()})
        # Only readable images count, so that a bad file cannot change even the rounding of another's.
        if len(prepared) == model.image.crops_at_a_time:
            yield Rows(paths, errors, _encode(prepared, features))
            paths, errors, prepared = [], [], []
    if paths:
        yield Rows(paths, errors, _encode(prepared, features) if prepared else Batch({}))


def _encode(prepared: list[dict[str, Tensor]], features: Mapping[str, Feature]) -> Batch:
    encoded = {
        name: feature.encode(torch.stack([image[name] for image in prepared])).cpu()
        for name, feature in features.items()
    }
    if not all(tensor.isfinite().all() for tensor in encoded.values()):
        raise SealegsError("the model gave embeddings that are not finite: its weights are damaged")
    return Batch(encoded)
