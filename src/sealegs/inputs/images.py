"""Sources whose inputs are still pixels."""

import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sized

import numpy as np
from PIL.Image import Image
from torch import Tensor

from sealegs.batch import Feature
from sealegs.errors import SealegsError
from sealegs.inputs.cache import Cache
from sealegs.inputs.encoding import encode_images
from sealegs.inputs.item import ImageLike, Item, printable_path
from sealegs.inputs.rows import Rows
from sealegs.inputs.source import Source
from sealegs.model.clip import Model


class ImageSource(Source):
    cache: Cache | None = None

    loose = False
    """Whether each input is a file of its own, which can be linked to."""

    @abstractmethod
    def items(self) -> Iterator[Item]:
        """Every input in order, not yet read."""

    def read(self, model: Model, features: Mapping[str, Feature]) -> Iterator[Rows]:
        return encode_images(self.items(), model, features, self.cache)

    def paths(self) -> Iterator[str | None]:
        return (item.path for item in self.items())


class Images(ImageSource):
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
        self.live = self.size is None

    def items(self) -> Iterator[Item]:
        for item in self._items:
            yield Item(printable_path(item) if isinstance(item, str | os.PathLike) else None, item)
