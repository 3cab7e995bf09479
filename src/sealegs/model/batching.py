"""How crops reach an encoder: one to each core of a CPU, or in batches that fit a GPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sealegs.model import workers

# On a CPU, larger batches are slower: their activations are mapped and unmapped at every layer.
_CPU_CROPS = 4
_MOST_GPU_CROPS = 128
_MPS_CROPS = 32
# Twice what ViT-B/16's widest layer holds in half precision, for its 86 million weights and 224² pixels.
_BYTES_A_CROP, _WEIGHTS, _PIXELS = 12e6, 86e6, 224**2
_SHARE_OF_FREE_MEMORY = 0.25


def crops_at_a_time(tower: Any, size: tuple[int, int], device: torch.device) -> int:
    if device.type != "cuda":
        return _CPU_CROPS if device.type == "cpu" else _MPS_CROPS
    weights = sum(parameter.numel() for parameter in tower.parameters())
    crop_bytes = _BYTES_A_CROP * max(weights / _WEIGHTS, 1) ** 0.5 * size[0] * size[1] / _PIXELS
    fitting = max(int(_SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0] / crop_bytes), 1)
    # A power of two, so that the size seldom changes with what else is on the card.
    return min(_MOST_GPU_CROPS, 1 << (fitting.bit_length() - 1))


def run_encoder(encode: Callable[[Tensor], Tensor], crops: Tensor, device: torch.device, most: int) -> Tensor:
    if device.type == "cpu":
        return workers.one_by_one(encode, crops)
    if device.type == "cuda" and crops.device.type == "cpu":
        crops = crops.pin_memory()
    return torch.cat([_fitting(encode, part, device) for part in crops.split(most)])


def _fitting(encode: Callable[[Tensor], Tensor], crops: Tensor, device: torch.device) -> Tensor:
    try:
        return encode(crops.to(device, non_blocking=crops.is_pinned()) if device.type == "cuda" else crops)
    except torch.OutOfMemoryError:
        if len(crops) == 1:
            raise
    # Outside the handler, whose traceback holds the failed batch's memory.
    return torch.cat([_fitting(encode, half, device) for half in crops.chunk(2)])
