"""A vision transformer with 8-bit weights and activations, on oneDNN.

A few of the tower's channels are far larger than the rest, and would use up the 8 bits. So the residual
stream is turned by a fixed random rotation, which the weights absorb (as in QuaRot, Ashkboos et al. 2024).
Each normalised token is then close to Gaussian, and one fixed scale suits them all. The inputs of the
other two products take a scale for each token. No images are needed to calibrate it.

The converted tensors are all that it runs on, so a cached conversion needs neither the model nor open_clip.
"""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import conv2d, gelu, layer_norm, linear, scaled_dot_product_attention, silu

from sealegs.model.onednn import fast_linear, int8_product
from sealegs.model.workers import on_one_core

if TYPE_CHECKING:
    from sealegs.model.vit_layout import Layer, Layout

# Stored conversions go by this. Raise it when `convert` gives other tensors.
CONVERSION = 3

_LEVELS_A_DEVIATION = 32
_MIDDLE = 128
# GELU's outputs are hardly ever far below zero.
_ZERO_AFTER_GELU = 24
# x sigmoid(1.702 x) is oneDNN's swish, between two scalings that the weights absorb.
_QUICK_GELU_SLOPE = 1.702
_ACTIVATIONS = {"quick": ("swish", ""), "none": ("gelu", "none"), "tanh": ("gelu", "tanh")}
_NO_ACTIVATION = ("none", "")
# These stay in fp32 in a tower with no norm before its first block. They would make most of SigLIP2's error.
# The block's other product, for its queries, keys and values, adds next to none.
_FIRST_PRODUCTS = ("0.out", "0.widen", "0.narrow")


def convert(layout: "Layout", *, small_pairs: bool) -> dict[str, Tensor]:
    """It works in float64, so that every machine rounds the weights to the same integers.

    With `small_pairs`, two neighbouring weights add up to 128 at most. Their products with bytes then
    fit in the 16 bits that a processor without VNNI adds them in.
    """
    rotation = _rotation(width := len(layout.blocks[0].out.bias))
    activation = list(_ACTIVATIONS).index(layout.activation)
    ends, starts_with_a_norm = dict(layout.ends), "first_norm.weight" in layout.ends
    if not starts_with_a_norm:
        # All that comes before the first block is then linear, and absorbs the rotation.
        for name in ends.keys() & {"patches.weight", "patches.bias"}:
            ends[name] = torch.tensordot(rotation, ends[name].double(), 1).float()
        for name in ends.keys() & {"class_token", "positions"}:
            ends[name] = (ends[name].double() @ rotation.T).float()
    converted = {
        **{name: tensor.detach().clone().contiguous() for name, tensor in ends.items()},
        "rotation": rotation.float().contiguous(),
        "shape": torch.tensor([len(layout.blocks), layout.heads, activation]),
        "epsilon": torch.tensor(layout.epsilon, dtype=torch.float64),
    }

    # These work in place: freed copies would leave the process half a gigabyte larger for good.
    def keep(name: str, weight: Tensor, bias: Tensor) -> None:
        converted[f"{name}.bias"] = bias.float()
        if name in _FIRST_PRODUCTS and not starts_with_a_norm:
            converted[f"{name}.weight"] = weight.float().contiguous()
            return
        largest = torch.linalg.vector_norm(weight, torch.inf, dim=1)
        if small_pairs:
            pairs = weight.unflatten(1, (-1, 2)).sum(dim=2)
            largest = torch.maximum(largest, torch.linalg.vector_norm(pairs, torch.inf, dim=1))
        scales = largest.clamp(min=1e-12) / 127
        converted[f"{name}.weight"] = weight.div_(scales[:, None]).round_().to(torch.int8).contiguous()
        converted[f"{name}.scales"] = scales.float()

    def reading(name: str, norm: "Layer", layer: "Layer", gain: Tensor | float) -> None:
        weight, gain = layer.weight.to(torch.float64, copy=True), torch.as_tensor(gain, dtype=torch.float64)
        bias = (layer.bias + weight @ norm.bias.double()) * gain
        keep(name, (weight.mul_(norm.weight) @ rotation.T).mul_(gain[..., None]), bias)

    def writing(name: str, layer: "Layer", gain: float) -> None:
        keep(name, (rotation @ layer.weight.double()).mul_(gain), rotation @ layer.bias.double())

    slope = _QUICK_GELU_SLOPE if layout.activation == "quick" else 1.0
    on_queries = torch.tensor([(width // layout.heads) ** -0.5, 1, 1]).repeat_interleave(width)
    for number, block in enumerate(layout.blocks):
        reading(f"{number}.qkv", block.attention_norm, block.qkv, on_queries)
        writing(f"{number}.out", block.out, 1)
        reading(f"{number}.widen", block.mlp_norm, block.widen, slope)
        writing(f"{number}.narrow", block.narrow, 1 / slope)
    return converted


def _rotation(width: int) -> Tensor:
    """It keeps the direction of all ones, so that layer norm gives the same before it as after."""
    drawn = torch.randn(2, width, width, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    drawn[:, :, 0] = 1
    bases: Tensor = torch.linalg.qr(drawn)[0]
    return bases[0] @ bases[1].T


class Int8ViT:
    """It pools at a class token, as CLIP and DINOv2 do, or by attention, as SigLIP does."""

    def __init__(self, converted: Mapping[str, Tensor], *, bf16_attention: bool) -> None:
        depth, heads, activation = converted["shape"].tolist()
        self._epsilon, self._activation = float(converted["epsilon"]), list(_ACTIVATIONS.values())[activation]
        self._ends = {name: tensor.clone() for name, tensor in converted.items() if not name[0].isdigit()}

        def product(name: str) -> Int8Linear | FloatLinear:
            weight, bias = converted[f"{name}.weight"], converted[f"{name}.bias"]
            if (scales := converted.get(f"{name}.scales")) is None:
                return FloatLinear(weight, bias, self._epsilon)
            return Int8Linear(weight, scales, bias, self._epsilon)

        self._blocks = [
            _Block(
                [product(f"{number}.{name}") for name in ("qkv", "out", "widen", "narrow")],
                heads,
                self._activation,
                bf16_attention,
            )
            for number in range(depth)
        ]

    def __call__(self, pixels: Tensor) -> Tensor:
        """The embedding of a batch of one."""
        ends = self._ends
        x = self._rotated_tokens(pixels)
        for block in self._blocks:
            # A tower with a class token reads nothing else from its last block.
            x = block(x, 1 if block is self._blocks[-1] and "class_token" in ends else len(x))
        pooled = self._pooled_at_token if "class_token" in ends else self._pooled_by_attention
        return on_one_core(partial(pooled, x))

    def _pooled_at_token(self, x: Tensor) -> Tensor:
        ends = self._ends
        x = self._norm("last_norm", x @ ends["rotation"])
        return x @ ends["projection"] if "projection" in ends else x

    def _rotated_tokens(self, pixels: Tensor) -> Tensor:
        ends, weight = self._ends, self._ends["patches.weight"]
        x = conv2d(pixels, weight, ends.get("patches.bias"), stride=weight.shape[2:])[0].flatten(1).T
        x = (torch.cat([ends["class_token"], x]) if "class_token" in ends else x) + ends["positions"]
        if "first_norm.weight" in ends:
            return fast_linear(self._norm("first_norm", x), ends["rotation"])
        return x.contiguous()

    def _pooled_by_attention(self, x: Tensor) -> Tensor:
        """Each head averages the tokens first. Only those means are turned back, scaled and made values."""
        ends, (gain, shift) = self._ends, self._layer("last_norm")
        tokens = layer_norm(x, x.shape[1:], eps=self._epsilon)
        weights = (linear(ends["pool.scores"] * gain, ends["rotation"]) @ tokens.T).softmax(dim=1)
        means = weights @ tokens @ ends["rotation"] * gain + shift
        values = (ends["pool.values.weight"] @ means[:, :, None]).reshape(1, -1) + ends["pool.values.bias"]
        x = linear(values, *self._layer("pool.out"))
        wide = _activate(linear(self._norm("pool.norm", x), *self._layer("pool.widen")), self._activation)
        return x + linear(wide, *self._layer("pool.narrow"))

    def _layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self._ends[f"{name}.weight"], self._ends[f"{name}.bias"]

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return layer_norm(x, x.shape[1:], *self._layer(name), self._epsilon)


class _Block:
    def __init__(
        self, products: "list[Int8Linear | FloatLinear]", heads: int, activation: tuple[str, str], bf16: bool
    ) -> None:
        self._qkv, self._out, self._widen, self._narrow = products
        self._heads, self._activation = heads, activation
        self._bf16 = bf16 and isinstance(self._out, Int8Linear)

    def __call__(self, x: Tensor, asked: int) -> Tensor:
        """The first `asked` tokens of its output. It overwrites `x`."""
        joined = self._qkv.of_normalised(x, torch.bfloat16 if self._bf16 else torch.float32)
        queries, keys, values = joined.unflatten(1, (3, self._heads, -1)).permute(1, 2, 0, 3)
        queries, x = queries[:, :asked], x[:asked]
        if self._bf16:
            # This is twice as quick as torch's fused kernel, which on AMD gains nothing from bf16.
            attended = (queries @ keys.mT).softmax(dim=2) @ values
        else:
            attended = scaled_dot_product_attention(queries[None], keys[None], values[None], scale=1)[0]
        self._out.add_to(x, attended.transpose(0, 1).flatten(1).float(), _MIDDLE)
        wide = self._widen.of_normalised(x, torch.float32, self._activation)
        return self._narrow.add_to(x, wide, _ZERO_AFTER_GELU)


class Int8Linear:
    def __init__(self, weight: Tensor, scales: Tensor, bias: Tensor, epsilon: float) -> None:
        self._product, self._bias, self._epsilon = int8_product(weight, scales), bias.clone(), epsilon
        self._gain = torch.full(weight.shape[1:], float(_LEVELS_A_DEVIATION))
        # The half makes the cut to an integer a rounding.
        self._offset = torch.full_like(self._gain, _MIDDLE + 0.5)

    def of_normalised(
        self, x: Tensor, dtype: torch.dtype, activation: tuple[str, str] = _NO_ACTIVATION
    ) -> Tensor:
        """The layer's output for the layer norm of `x`."""
        levels = _as_bytes(layer_norm(x, x.shape[1:], self._gain, self._offset, self._epsilon).clamp_(0, 255))
        return self._product(levels, 1 / _LEVELS_A_DEVIATION, _MIDDLE, self._bias, dtype, activation)

    def add_to(self, total: Tensor, x: Tensor, zero: int) -> Tensor:
        """Add the layer's output for `x`, which it overwrites. Each row gets its own step."""
        above, below = x.amax(dim=1, keepdim=True) / (255 - zero), x.amin(dim=1, keepdim=True) / -zero
        steps = torch.maximum(above, below).clamp_(min=1e-12)
        levels = _as_bytes(x.mul_(steps.reciprocal()).add_(zero + 0.5))
        return total.addcmul_(self._product(levels, 1.0, zero), steps).add_(self._bias)


class FloatLinear:
    """It stands in for an `Int8Linear` where 8 bits would cost too much accuracy."""

    def __init__(self, weight: Tensor, bias: Tensor, epsilon: float) -> None:
        self._weight, self._bias, self._epsilon = weight.clone(), bias.clone(), epsilon

    def of_normalised(
        self, x: Tensor, dtype: torch.dtype, activation: tuple[str, str] = _NO_ACTIVATION
    ) -> Tensor:
        product = fast_linear(layer_norm(x, x.shape[1:], eps=self._epsilon), self._weight, self._bias)
        return _activate(product, activation).to(dtype)

    def add_to(self, total: Tensor, x: Tensor, zero: int) -> Tensor:
        return total.add_(fast_linear(x, self._weight, self._bias))


def _activate(x: Tensor, activation: tuple[str, str]) -> Tensor:
    function, variant = activation
    if function == "gelu":
        return gelu(x, approximate=variant)
    return silu(x) if function == "swish" else x


def _as_bytes(levels: Tensor) -> Tensor:
    # The bytes are unsigned, since oneDNN can take a thousand times as long over signed inputs.
    # torch's direct conversion is not vectorised.
    return levels.to(torch.int16).to(torch.uint8)
