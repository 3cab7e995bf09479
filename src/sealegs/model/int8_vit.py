"""CLIP's vision transformer with 8-bit weights and activations, on oneDNN.

A few of the tower's channels are far larger than the rest, and would use up the 8 bits. So the residual
stream is turned by a fixed random rotation, which the weights absorb (as in QuaRot, Ashkboos et al. 2024).
Each normalised token is then close to Gaussian, and one fixed scale suits them all. The inputs of the
other two products take a scale for each token. No images are needed to calibrate it.
"""

from collections.abc import Mapping
from typing import Any

import torch
from open_clip.layers import QuickGELU
from open_clip.transformer import Attention, ResidualAttentionBlock, VisionTransformer
from torch import Tensor, nn
from torch.nn.functional import layer_norm, scaled_dot_product_attention

from sealegs.model.onednn import Int8Product, fast_linear

# Stored conversions go by this. Raise it when `convert` gives other tensors.
CONVERSION = 1

_LEVELS_A_DEVIATION = 32
_MIDDLE = 128
# GELU's outputs are hardly ever far below zero.
_ZERO_AFTER_GELU = 24
# x sigmoid(1.702 x) is oneDNN's swish, between two scalings that the weights absorb.
_QUICK_GELU_SLOPE = 1.702


def takes(tower: Any) -> bool:
    """Whether this is the plain tower that `Int8ViT` computes, with none of open_clip's variations."""
    if type(tower) is not VisionTransformer or tower.attn_pool is not None or tower.pool_type != "tok":
        return False
    blocks = tower.transformer.resblocks
    if tower.output_tokens or tower.conv1.out_channels % 2 or not hasattr(tower, "_embeds"):
        return False
    return tower.proj is not None and all(map(_is_plain, blocks))


def _is_plain(block: Any) -> bool:
    if type(block) is not ResidualAttentionBlock or type(block.attn) is not Attention:
        return False
    weights = ["ln_1.", "attn.in_proj_", "attn.out_proj.", "ln_2.", "mlp.c_fc.", "mlp.c_proj."]
    return (
        set(block.state_dict()) == {name + part for name in weights for part in ("weight", "bias")}
        and block.mlp.c_fc.out_features % 2 == 0
        and isinstance(block.ln_1, nn.LayerNorm)
        and type(block.mlp.gelu) in (QuickGELU, nn.GELU)
    )


def convert(tower: Any, *, small_pairs: bool) -> dict[str, Tensor]:
    """It works in float64, so that every machine rounds the weights to the same integers.

    With `small_pairs`, two neighbouring weights add up to 128 at most. Their products with bytes then
    fit in the 16 bits that a processor without VNNI adds them in.
    """
    rotation = _rotation(tower.conv1.out_channels)
    converted = {"rotation": rotation.float().contiguous()}

    # These work in place: freed copies would leave the process half a gigabyte larger for good.
    def keep(name: str, weight: Tensor, bias: Tensor) -> None:
        largest = torch.linalg.vector_norm(weight, torch.inf, dim=1)
        if small_pairs:
            pairs = weight.unflatten(1, (-1, 2)).sum(dim=2)
            largest = torch.maximum(largest, torch.linalg.vector_norm(pairs, torch.inf, dim=1))
        scales = largest.clamp(min=1e-12) / 127
        converted[f"{name}.weight"] = weight.div_(scales[:, None]).round_().to(torch.int8).contiguous()
        converted[f"{name}.scales"], converted[f"{name}.bias"] = scales.float(), bias.float()

    def reading(name: str, norm: Any, weight: Tensor, bias: Tensor, gain: Tensor | float) -> None:
        weight, gain = weight.to(torch.float64, copy=True), torch.as_tensor(gain, dtype=torch.float64)
        bias = (bias + weight @ norm.bias.double()) * gain
        keep(name, (weight.mul_(norm.weight) @ rotation.T).mul_(gain[..., None]), bias)

    def writing(name: str, layer: Any, gain: float) -> None:
        keep(name, (rotation @ layer.weight.double()).mul_(gain), rotation @ layer.bias.double())

    for number, block in enumerate(tower.transformer.resblocks):
        attention, mlp = block.attn, block.mlp
        slope = _QUICK_GELU_SLOPE if isinstance(mlp.gelu, QuickGELU) else 1.0
        on_queries = torch.tensor([attention.scale, 1, 1]).repeat_interleave(len(rotation))
        reading(f"{number}.qkv", block.ln_1, attention.in_proj_weight, attention.in_proj_bias, on_queries)
        writing(f"{number}.out", attention.out_proj, 1)
        reading(f"{number}.widen", block.ln_2, mlp.c_fc.weight, mlp.c_fc.bias, slope)
        writing(f"{number}.narrow", mlp.c_proj, 1 / slope)
    return converted


def _rotation(width: int) -> Tensor:
    """It keeps the direction of all ones, so that layer norm gives the same before it as after."""
    drawn = torch.randn(2, width, width, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    drawn[:, :, 0] = 1
    bases: Tensor = torch.linalg.qr(drawn)[0]
    return bases[0] @ bases[1].T


class Int8ViT:
    def __init__(self, tower: Any, converted: Mapping[str, Tensor], *, bf16_attention: bool) -> None:
        self._tower = tower
        self._rotation = converted["rotation"].clone()
        self._blocks = [
            _Block(block, converted, number, bf16_attention)
            for number, block in enumerate(tower.transformer.resblocks)
        ]

    def __call__(self, pixels: Tensor) -> Tensor:
        """The embedding of a batch of one."""
        x = fast_linear(self._tower._embeds(pixels)[0], self._rotation)
        for block in self._blocks:
            # Only the class token is read from the last block.
            x = block(x, 1 if block is self._blocks[-1] else len(x))
        embedding: Tensor = self._tower.ln_post(x @ self._rotation) @ self._tower.proj
        return embedding


class _Block:
    def __init__(self, block: Any, converted: Mapping[str, Tensor], number: int, bf16: bool) -> None:
        self._qkv, self._out, self._widen, self._narrow = (
            Int8Linear(*(converted[f"{number}.{name}.{part}"] for part in ("weight", "scales", "bias")))
            for name in ("qkv", "out", "widen", "narrow")
        )
        self._heads, self._epsilon, self._bf16 = block.attn.num_heads, block.ln_1.eps, bf16
        gelu = block.mlp.gelu
        self._activation = ("swish", "") if isinstance(gelu, QuickGELU) else ("gelu", gelu.approximate)
        self._gain = torch.full_like(block.ln_1.weight, _LEVELS_A_DEVIATION)
        # The half makes the cut to an integer a rounding.
        self._offset = torch.full_like(self._gain, _MIDDLE + 0.5)

    def __call__(self, x: Tensor, asked: int) -> Tensor:
        """The first `asked` tokens of its output. It overwrites `x`."""
        joined = self._qkv.of_normalised(self._levels(x), torch.bfloat16 if self._bf16 else torch.float32)
        queries, keys, values = joined.unflatten(1, (3, self._heads, -1)).permute(1, 2, 0, 3)
        queries, x = queries[:, :asked], x[:asked]
        if self._bf16:
            # This is twice as quick as torch's fused kernel, which on AMD gains nothing from bf16.
            attended = (queries @ keys.mT).softmax(dim=2) @ values
        else:
            attended = scaled_dot_product_attention(queries[None], keys[None], values[None], scale=1)[0]
        self._out.add_to(x, attended.transpose(0, 1).flatten(1).float(), _MIDDLE)
        wide = self._widen.of_normalised(self._levels(x), torch.float32, self._activation)
        return self._narrow.add_to(x, wide, _ZERO_AFTER_GELU)

    def _levels(self, x: Tensor) -> Tensor:
        return _as_bytes(layer_norm(x, x.shape[1:], self._gain, self._offset, self._epsilon).clamp_(0, 255))


class Int8Linear:
    def __init__(self, weight: Tensor, scales: Tensor, bias: Tensor) -> None:
        self._product, self._bias = Int8Product(weight, scales), bias.clone()

    def of_normalised(
        self, levels: Tensor, dtype: torch.dtype, activation: tuple[str, str] = ("none", "")
    ) -> Tensor:
        return self._product(levels, 1 / _LEVELS_A_DEVIATION, _MIDDLE, self._bias, dtype, activation)

    def add_to(self, total: Tensor, x: Tensor, zero: int) -> Tensor:
        """Add the layer's output for `x`, which it overwrites. Each row gets its own step."""
        above, below = x.amax(dim=1, keepdim=True) / (255 - zero), x.amin(dim=1, keepdim=True) / -zero
        steps = torch.maximum(above, below).clamp_(min=1e-12)
        levels = _as_bytes(x.mul_(steps.reciprocal()).add_(zero + 0.5))
        return total.addcmul_(self._product(levels, 1.0, zero), steps).add_(self._bias)


def _as_bytes(levels: Tensor) -> Tensor:
    # The bytes are unsigned, since oneDNN can take a thousand times as long over signed inputs.
    # torch's direct conversion is not vectorised.
    return levels.to(torch.int16).to(torch.uint8)
