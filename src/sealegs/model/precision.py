"""Which number format the image encoder runs in, and the encoder that runs it."""

import copy
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from sealegs.errors import SealegsError
from sealegs.model import fused_resnet, int8_vit
from sealegs.model.backbones import BACKBONES, PRECISIONS
from sealegs.model.devices import on_mps
from sealegs.model.onednn import fast_linear_layers, has_bf16, has_full_int8, has_int8
from sealegs.model.store import Store

_HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}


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
    network: Any, precision: str, device: torch.device, store: Store
) -> Callable[[Tensor], Tensor]:
    """From standardised pixels to embeddings. On a CPU it takes batches of one."""
    tower = network.visual
    if precision == "int8":
        small_pairs = not has_full_int8()
        key = (
            int8_vit.CONVERSION,
            tower.transformer.resblocks[0].attn.num_heads,
            small_pairs,
        )
        converted = store.remembered("encoder", key, lambda: int8_vit.convert(tower, small_pairs=small_pairs))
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
