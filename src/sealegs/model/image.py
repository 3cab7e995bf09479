"""From an RGB image to its embedding, in the quickest number format that suits the model and the device."""

import copy
import threading
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import open_clip
import torch
from open_clip.transform import PreprocessCfg, image_transform_v2
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import normalize
from torchvision.transforms import Compose
from torchvision.transforms.functional import pil_to_tensor

from sealegs.cache import Cache, get_or_compute
from sealegs.errors import SealegsError
from sealegs.model import fused_resnet, int8_vit
from sealegs.model.backbones import BACKBONES, PRECISIONS
from sealegs.model.devices import on_mps, own_torch_modes
from sealegs.model.onednn import fast_linear_layers, has_bf16, has_full_int8, has_int8
from sealegs.model.workers import crops_at_a_time, run_encoder

_HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}


class ImageEncoder:
    """Images reach it as crops: uint8 tensors of 3 x height x width, at the size that the model reads."""

    def __init__(
        self, network: Any, precision: str, device: torch.device, cache: Cache | None, cache_key: str
    ) -> None:
        self._convert = partial(image_tower, network, precision, device, cache, cache_key)
        self.device, self.arithmetic = device, arithmetic_of(precision)
        settings = PreprocessCfg(**open_clip.get_model_preprocess_cfg(network))
        # The same weights can come with other preprocessing, which the model's fingerprint does not cover.
        self.settings = repr(
            (settings.input_size, *settings.mean, *settings.std, settings.interpolation, settings.resize_mode)
        )
        self.size: tuple[int, int] = settings.input_size[1:]
        # The transform's last two steps, which make floats and standardise them, are left for `standardise`.
        self._resize = Compose(image_transform_v2(settings, is_train=False).transforms[:-2])
        self._mean = torch.tensor(settings.mean, device=network.logit_scale.device).reshape(-1, 1, 1)
        self._std = torch.tensor(settings.std, device=network.logit_scale.device).reshape(-1, 1, 1)
        self.crops_at_a_time = crops_at_a_time(network.visual, self.size, self.device)
        self._tower: Callable[[Tensor], Tensor] | None = None
        self._converting = threading.Lock()

    def crop(self, image: Image) -> Tensor:
        """The model's own view of an image: for CLIP, the centre square."""
        crop: Tensor = pil_to_tensor(self._resize(image))
        return crop

    def standardise(self, crops: Tensor) -> Tensor:
        return (crops.to(self._mean.device) / 255 - self._mean) / self._std

    @own_torch_modes()
    @torch.no_grad()
    def embed(self, crops: Tensor) -> Tensor:
        """A unit embedding for each crop, under any leading dimensions."""
        tower = self.ready()

        def encode(part: Tensor) -> Tensor:
            return normalize(tower(self.standardise(part)), dim=1)

        embeddings = run_encoder(encode, crops.flatten(0, -4), self.device, self.crops_at_a_time)
        return embeddings.reshape(*crops.shape[:-3], -1)

    @own_torch_modes()
    @torch.no_grad()
    def ready(self) -> Callable[[Tensor], Tensor]:
        """The tower is converted on first use, so that a run on stored embeddings does not wait for it."""
        with self._converting:
            self._tower = self._tower or self._convert()
            return self._tower


def check_precision(precision: str | None) -> None:
    if precision is not None and precision not in PRECISIONS:
        raise SealegsError(f"unknown precision {precision!r}; choose from {', '.join(PRECISIONS)}")


def choose_precision(asked: str, tower: Any, device: torch.device, fingerprint: str) -> str:
    """auto leaves fp32 only for the weights that docs/speed.md compares with it."""
    if asked == "auto":
        measured = [b for b in BACKBONES.values() if b.fingerprint == fingerprint]
        fast = {"cpu": measured[0].cpu_precision, "cuda": "fp16"}.get(device.type) if measured else None
        return fast if fast and not _obstacle(fast, tower, device) else "fp32"
    if obstacle := _obstacle(asked, tower, device):
        warnings.warn(f"running in fp32, since {asked} {obstacle}", stacklevel=2)
        return "fp32"
    return asked


def arithmetic_of(precision: str) -> str:
    """The precision, told apart wherever one name gives other embeddings on another processor."""
    return "int8 in small pairs" if precision == "int8" and not has_full_int8() else precision


def image_tower(
    network: Any, precision: str, device: torch.device, cache: Cache | None, cache_key: str
) -> Callable[[Tensor], Tensor]:
    """Make the function from standardised pixels to embeddings. On a CPU it takes batches of one."""
    tower = network.visual
    if precision == "int8":
        small_pairs = not has_full_int8()
        key = (
            int8_vit.CONVERSION,
            tower.transformer.resblocks[0].attn.num_heads,
            small_pairs,
        )
        converted = get_or_compute(
            cache, "encoder", (cache_key, key), lambda: int8_vit.convert(tower, small_pairs=small_pairs)
        )
        return int8_vit.Int8ViT(tower, converted, bf16_attention=has_bf16())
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


def _obstacle(precision: str, tower: Any, device: torch.device) -> str | None:
    if precision == "int8":
        if device.type != "cpu" or not has_int8():
            return "needs an x86 processor with AVX2 as the device"
        return None if int8_vit.takes(tower) else "takes only CLIP's plain vision transformer"
    if precision == "fp16" and device.type == "cpu":
        return "needs a GPU"
    if precision == "bf16" and device.type == "cpu" and not has_bf16():
        return "needs an x86 processor with bf16 instructions"
    if precision == "bf16" and device.type == "cuda" and not torch.cuda.is_bf16_supported(False):
        return "needs a newer card"
    return None
