"""Which number format the image encoder runs in, and the encoder that runs it."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import torch
from torch import Tensor

from sealegs.errors import SealegsError
from sealegs.model import fused_resnet, int8_vit
from sealegs.model.backbones import BACKBONES, PRECISIONS
from sealegs.model.linear import ON_X86, fast_linear_layers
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


def image_tower(network: Any, precision: str, store: Store) -> Callable[[Tensor], Tensor]:
    """From standardised pixels to embeddings. On a CPU it takes batches of one."""
    tower, device = network.visual, network.logit_scale.device
    if precision == "int8":
        attention = tower.transformer.resblocks[0].attn
        key = (int8_vit.CONVERSION, attention.num_heads)
        converted = store.remembered("encoder", key, lambda: int8_vit.convert(tower))
        return int8_vit.Int8ViT(tower, converted, bf16_attention=has_bf16())
    if device.type == "cpu" and ON_X86 and fused_resnet.takes(tower):
        return fused_resnet.FusedResNet(tower, _HALVES.get(precision, torch.float32))

    def arithmetic() -> AbstractContextManager[Any]:
        if precision == "fp32":
            return fast_linear_layers(device)
        # Unlike a cast, it leaves the shared weights as they are.
        return torch.autocast(device.type, _HALVES[precision])

    def encode(pixels: Tensor) -> Tensor:
        with arithmetic():
            embeddings: Tensor = network.encode_image(pixels)
        return embeddings.float()

    return encode


def _obstacle(precision: str, tower: Any, device: torch.device) -> str | None:
    if precision == "int8":
        if device.type != "cpu" or not _has_int8():
            return "needs an x86 processor with AVX2 as the device"
        return None if int8_vit.takes(tower) else "takes only CLIP's plain vision transformer"
    if precision == "fp16" and device.type == "cpu":
        return "needs a GPU"
    if precision == "bf16" and device.type == "cpu" and not has_bf16():
        return "needs an x86 processor with bf16 instructions"
    if precision == "bf16" and device.type == "cuda" and not torch.cuda.is_bf16_supported(False):
        return "needs a newer card"
    return None


def has_bf16() -> bool:
    """oneDNN says yes to any AVX-512 processor too, on which it is slower than fp32."""
    return ON_X86 and torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


@cache
def _has_int8() -> bool:
    """torch offers these kernels to its compiler and may change them, so one small product is checked."""
    if not (ON_X86 and torch.cpu._is_avx2_supported()):
        return False
    ones = torch.ones(2, 4, dtype=torch.float32)
    try:
        layer = int8_vit.Int8Linear(ones.to(torch.int8), ones[:, 0], ones[:, 0])
        return torch.allclose(layer.add_to(torch.zeros_like(ones[:, :2]), ones, 128), 5 * torch.ones(2, 2))
    except (AttributeError, RuntimeError, TypeError):
        return False
