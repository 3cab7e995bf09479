"""From an RGB image to its embedding, in the quickest number format that suits the model and the device."""

import copy
import threading
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import normalize

from sealegs.batch import Feature, Maker
from sealegs.cache import Cache, get_or_compute
from sealegs.errors import SealegsError
from sealegs.model import int8_vit
from sealegs.model.backbones import PRECISIONS
from sealegs.model.devices import device_of_methods, on_mps, own_torch_modes
from sealegs.model.onednn import fast_linear_layers, has_bf16, has_full_int8, has_int8
from sealegs.model.preprocessing import Preprocessing
from sealegs.model.workers import CpuRunner, crops_at_a_time, run_on_gpu

_HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}
# A JPEG's own reduction is a rough one, so the last of the way is left to the model's resampling.
_LEAST_DECODED_SCALE = 1.5


@dataclass(frozen=True)
class ImageTower:
    """An image tower that need not be loaded yet."""

    name: str
    load: Callable[[], Any]
    """It gives a network that has `visual` and `encode_image`."""
    cache_key: str
    preprocessing: Preprocessing
    dimensions: int
    parameters: int
    int8_settings: str | None
    cpu_precision: str | None
    """This is None unless docs/speed.md compares these weights' fast formats with fp32."""


class ImageEncoder:
    """Images reach it as crops: uint8 tensors of 3 x height x width, at the size that the model reads."""

    def __init__(self, tower: ImageTower, precision: str, device: torch.device, cache: Cache | None) -> None:
        self._tower, self._cache, self.device = tower, cache, device
        self.precision, self.size = _choose_precision(precision, tower, device), tower.preprocessing.size
        # Asking for fp32 asks for open_clip's own pixels too.
        self._least_side = None if precision == "fp32" else round(_LEAST_DECODED_SCALE * max(self.size))
        # One name gives other embeddings on another processor.
        arithmetic = (
            "int8 in small pairs" if self.precision == "int8" and not has_full_int8() else self.precision
        )
        self.maker = Maker(
            tower.name, self.precision, tower.cache_key, arithmetic, tower.preprocessing.cache_key
        )
        self._mean, self._std = (
            torch.tensor(values, device=device_of_methods(device)).reshape(-1, 1, 1)
            for values in (tower.preprocessing.mean, tower.preprocessing.std)
        )
        self.crops_at_a_time = crops_at_a_time(tower.parameters, self.size, device)
        self._encode: Callable[[Tensor], Tensor] | None = None
        self._converting, self._run_on_cpu = threading.Lock(), CpuRunner()

    def feature(self, recipe: str | None = None) -> Feature:
        recipe, width = recipe or self._tower.preprocessing.view, self._tower.dimensions
        return Feature(self.crop, self.embed, recipe, width, self._least_side, True, self.maker)

    def crop(self, image: Image) -> Tensor:
        """The model's own view of an image: CLIP's is the centre square, and SigLIP's is all of it."""
        return self._tower.preprocessing.crop(image)

    def standardise(self, crops: Tensor) -> Tensor:
        return (crops.to(self._mean.device) / 255 - self._mean) / self._std

    @own_torch_modes()
    @torch.no_grad()
    def embed(self, crops: Tensor) -> Tensor:
        """A unit embedding for each crop, under any leading dimensions."""
        tower = self.ready()

        def encode(part: Tensor) -> Tensor:
            return normalize(tower(self.standardise(part)), dim=1)

        if self.device.type == "cpu":
            embeddings = self._run_on_cpu(encode, crops.flatten(0, -4))
        else:
            embeddings = run_on_gpu(encode, crops.flatten(0, -4), self.device, self.crops_at_a_time)
        return embeddings.reshape(*crops.shape[:-3], -1)

    @own_torch_modes()
    @torch.no_grad()
    def ready(self) -> Callable[[Tensor], Tensor]:
        """The tower is converted on first use, so that a run on stored embeddings does not wait for it."""
        with self._converting:
            if self._encode is None and self.precision == "int8":
                self._encode = _in_int8(self._tower, self._cache)
            self._encode = self._encode or _in_floats(self._tower.load(), self.precision, self.device)
            return self._encode


def check_precision(precision: str | None) -> None:
    if precision is not None and precision not in PRECISIONS:
        raise SealegsError(f"unknown precision {precision!r}; choose from {', '.join(PRECISIONS)}")


def _choose_precision(asked: str, tower: ImageTower, device: torch.device) -> str:
    if asked == "auto":
        fast = tower.cpu_precision and {"cpu": tower.cpu_precision, "cuda": "fp16"}.get(device.type)
        return fast if fast and not _obstacle(fast, tower, device) else "fp32"
    if obstacle := _obstacle(asked, tower, device):
        warnings.warn(f"running in fp32, since {asked} {obstacle}", stacklevel=2)
        return "fp32"
    return asked


def _in_int8(tower: ImageTower, cache: Cache | None) -> Callable[[Tensor], Tensor]:
    small_pairs = not has_full_int8()

    def convert() -> dict[str, Tensor]:
        from sealegs.model.vit_layout import layout_of

        layout = layout_of(tower.load().visual)
        assert layout
        return int8_vit.convert(layout, small_pairs=small_pairs)

    key = (tower.cache_key, int8_vit.CONVERSION, tower.int8_settings, small_pairs)
    return int8_vit.Int8ViT(get_or_compute(cache, "encoder", key, convert), bf16_attention=has_bf16())


def _in_floats(network: Any, precision: str, device: torch.device) -> Callable[[Tensor], Tensor]:
    """Make the function from standardised pixels to embeddings. On a CPU it takes batches of one."""
    from sealegs.model import fused_resnet

    tower = network.visual
    if device.type == "cpu" and fused_resnet.takes(tower):
        return fused_resnet.FusedResNet(tower, _HALVES.get(precision, torch.float32))
    if device.type == "mps":
        # Only a copy of the image tower goes there. The text tower's weights are shared.
        own = {id(parameter) for parameter in tower.parameters()}
        network = copy.deepcopy(network, {id(p): p for p in network.parameters() if id(p) not in own})

    def number_format() -> AbstractContextManager[Any]:
        if precision == "fp32":
            return fast_linear_layers(device)
        # Unlike a cast, it leaves the shared weights as they are.
        return torch.autocast(device.type, _HALVES[precision])

    def encode(pixels: Tensor) -> Tensor:
        with number_format():
            embeddings: Tensor = network.encode_image(pixels)
        return embeddings.float()

    return on_mps(network.visual, encode) if device.type == "mps" else encode


def _obstacle(precision: str, tower: ImageTower, device: torch.device) -> str | None:
    if precision == "int8":
        if device.type != "cpu" or not has_int8():
            return "needs an x86 processor with AVX2 as the device"
        return None if tower.int8_settings else f"takes only plain vision transformers, not {tower.name}"
    if precision == "fp16" and device.type == "cpu":
        return "needs a GPU"
    if precision == "bf16" and device.type == "cpu" and not has_bf16():
        return "needs an x86 processor with bf16 instructions"
    if precision == "bf16" and device.type == "cuda" and not torch.cuda.is_bf16_supported(False):
        return "needs a newer card"
    return None
