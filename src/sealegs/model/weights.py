"""A model's weights, which are loaded only when something is not in the cache."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import torch
from pydantic import TypeAdapter
from torch import Tensor

from sealegs.cache import Cache, forget, get_or_compute
from sealegs.errors import SealegsError
from sealegs.model.backbones import BACKBONES, HUB_PREFIX, UNNAMED_MODEL
from sealegs.model.devices import own_torch_modes
from sealegs.model.preprocessing import Preprocessing

# Stored summaries go by this. Raise it when a field changes.
_SUMMARY_VERSION = 1


class Loaded(NamedTuple):
    network: Any
    tokenizer: Any


@dataclass(frozen=True)
class Summary:
    """All that a start needs to know of a model whose class embeddings and converted encoder are cached."""

    fingerprint: str
    cache_key: str
    logit_scale: float
    context_length: int
    vocabulary_size: int
    text_probe: list[float]
    """This embedding shows what the fingerprint does not: the tower's settings and the device's rounding."""
    preprocessing: Preprocessing
    image_parameters: int
    int8_settings: str | None
    """The image tower's weights do not show these settings. None means that int8 cannot run it."""


_SUMMARY = TypeAdapter(Summary)


class Weights:
    """`origin` settles which weights `load` gives. If it is None, they are loaded at once."""

    def __init__(self, name: str, load: Callable[[], Loaded], origin: object, cache: Cache | None) -> None:
        self.name, self.origin = name, origin
        self._load, self._loading = load, threading.Lock()
        self._loaded: Loaded | None = None
        self._entry = (cache if origin else None, "model", (_SUMMARY_VERSION, origin))
        stored = get_or_compute(*self._entry, self._summarise)["json"]
        self.summary = _SUMMARY.validate_json(stored.numpy().tobytes())

    @staticmethod
    def named(name: str, device: torch.device, cache: Cache | None) -> "Weights":
        if name not in BACKBONES and os.path.isdir(name):  # noqa: PTH112
            name = str(Path(name).resolve())
        origin = _origin(name)

        def load() -> Loaded:
            from sealegs.model.networks import open_network

            if _origin(name) != origin:
                raise SealegsError(
                    f"the folder {name} has changed or gone since its model was loaded; load it again, "
                    "with cache=False to read all its weights at once"
                )
            return open_network(name, device)

        return Weights(name, load, origin and (origin, device.type, *map(version, _LOADERS)), cache)

    @staticmethod
    def of_module(module: torch.nn.Module, device: torch.device) -> "Weights":
        from sealegs.model.networks import adopt_network

        return Weights(UNNAMED_MODEL, lambda: adopt_network(UNNAMED_MODEL, module, device), None, None)

    @own_torch_modes()
    def loaded(self) -> Loaded:
        with self._loading:
            if self._loaded is None:
                from sealegs.model.networks import cache_key_of

                if cache_key_of((loaded := self._load()).network) != self.summary.cache_key:
                    forget(*self._entry)
                    raise SealegsError(f"the weights of {self.name!r} have changed; run this again")
                self._loaded = loaded
            return self._loaded

    def _summarise(self) -> dict[str, Tensor]:
        from sealegs.model.networks import summary_of

        self._loaded = self._load()
        text = _SUMMARY.dump_json(summary_of(self._loaded))
        return {"json": torch.frombuffer(bytearray(text), dtype=torch.uint8)}


_LOADERS = ("open_clip_torch", "timm")


def _origin(name: str) -> object:
    """Published weights stay as they are. Anyone's repository on the hub may change, so it gets None."""
    if name.startswith(HUB_PREFIX):
        return None
    if not (Path(name).is_absolute() and Path(name).is_dir()):
        return (BACKBONES[name].open_clip_name if name in BACKBONES else name,)
    files = sorted((file.name, file.stat()) for file in Path(name).iterdir() if file.is_file())
    return name, [(file, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in files]
