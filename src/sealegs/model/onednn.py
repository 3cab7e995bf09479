"""Every call of torch's private operators, each with a probe that says whether it works here.

torch offers oneDNN's kernels to its own compiler, and may change them in any release. A caller asks the
probe first, and otherwise uses torch's public operators, which are slower.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d, linear
from torch.overrides import TorchFunctionMode

from sealegs.model.devices import own_torch_modes

_ON_X86 = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
# oneDNN builds and keeps a kernel of most of a megabyte for each new shape, and a stream has thousands.
_LEAST_MULTIPLICATIONS, _LEAST_FOR_ONE_ROW = 2e8, 5e5


def _probe(trial: Callable[[], object]) -> Callable[[], bool]:
    @cache
    def works() -> bool:
        try:
            with own_torch_modes(), torch.no_grad():
                return bool(_ON_X86 and trial())
        except Exception:  # An operator that has changed can fail in any way.
            return False

    return works


def _integers(low: int, high: int, *shape: int) -> Tensor:
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(0), dtype=torch.float32)


@_probe
def has_bf16() -> bool:
    """oneDNN says yes to any AVX-512 processor too, on which bf16 is slower than fp32."""
    return bool(torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


# Products in fp32. torch gives these to MKL, which on AMD processors runs them at half of oneDNN's speed.


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # With a weight that has gaps, such as every fourth row of a matrix, it is a thousand times slower.
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")
    return product


@_probe
def has_linear() -> bool:
    x, weight, bias = _integers(-9, 9, 3, 8), _integers(-5, 5, 4, 8), _integers(1, 9, 4)
    return torch.equal(_linear(x, weight, bias), linear(x, weight, bias))


def fast_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """torch's `linear`, with no gradient."""
    return _linear(x, weight, bias) if _suits(x, weight, bias) and has_linear() else linear(x, weight, bias)


def dot_products(rows: Tensor, others: Tensor) -> Tensor:
    """rows @ others.T, with no gradient."""
    # One row's product only streams the others through, which MKL does at half of oneDNN's pace.
    is_large = rows.numel() * len(others) >= (
        _LEAST_FOR_ONE_ROW if len(rows) == 1 else _LEAST_MULTIPLICATIONS
    )
    return fast_linear(rows, others) if is_large else rows @ others.T


@contextmanager
def fast_linear_layers(device: torch.device) -> Iterator[None]:
    """Send frozen linear layers to oneDNN. This holds for one thread, and leaves the model as it is."""
    with _Redirect() if device.type == "cpu" and has_linear() else nullcontext():
        yield


def _suits(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    frozen = not weight.requires_grad and (bias is None or not bias.requires_grad)
    return frozen and x.is_cpu and x.dtype == weight.dtype == torch.float32 and x.ndim >= 2 and x.numel() > 0


class _Redirect(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is linear and len(args) == 3 and _suits(*args):
            return _FrozenLinear.apply(*args)
        return func(*args, **(kwargs or {}))


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return _linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _linear(gradient, ctx.weight.T, None), None, None


class FusedConvolution:
    """A convolution with its activation, and perhaps a sum, in one call. It takes channels last."""

    def __init__(self, weight: Tensor, bias: Tensor, layer: Any) -> None:
        self._weight, self._bias = weight.contiguous(memory_format=torch.channels_last), bias
        self._geometry = (layer.padding, layer.stride, layer.dilation, layer.groups)

    def __call__(self, x: Tensor, activation: str = "relu") -> Tensor:
        result: Tensor = torch.ops.mkldnn._convolution_pointwise.default(
            x, self._packed_for(x), self._bias, *self._geometry, activation, [], ""
        )
        return result

    def add_to(self, total: Tensor, x: Tensor) -> Tensor:
        """The ReLU of `total` and its own output, written over `total`."""
        result: Tensor = torch.ops.mkldnn._convolution_pointwise_.binary(
            total, x, self._packed_for(x), self._bias, *self._geometry, "add", 1.0, "relu", [], ""
        )
        return result

    def _packed_for(self, x: Tensor) -> Tensor:
        """The weights' best layout depends on the input's size. With any other, each call would copy them."""
        if not (weight := self._weight).is_mkldnn:
            self._weight = torch.ops.mkldnn._reorder_convolution_weight(weight, *self._geometry, x.shape)
        return self._weight


@_probe
def has_convolution() -> bool:
    x = _integers(-9, 9, 1, 4, 6, 6).contiguous(memory_format=torch.channels_last)
    weight, bias = _integers(-5, 5, 4, 4, 3, 3), _integers(1, 9, 4)
    fused = FusedConvolution(weight, bias, torch.nn.Conv2d(4, 4, 3, padding=1, device="meta"))
    plain = conv2d(x, weight, bias, padding=1)
    return torch.allclose(fused(x), plain.relu()) and torch.allclose(
        fused.add_to(x.clone(), x), (x + plain).relu()
    )


class Int8Product:
    """A product of unsigned 8-bit inputs with signed 8-bit weights, which have a scale for each row."""

    def __init__(self, weight: Tensor, scales: Tensor) -> None:
        packed = torch.ops.onednn.qlinear_prepack(weight, None)
        self._weights = (packed, scales.clone(), torch.zeros(len(weight), dtype=torch.long))

    def __call__(
        self,
        levels: Tensor,
        step: float,
        zero: int,
        bias: Tensor | None = None,
        dtype: torch.dtype = torch.float32,
        activation: tuple[str, str] = ("none", ""),
    ) -> Tensor:
        function, variant = activation
        product: Tensor = torch.ops.onednn.qlinear_pointwise.default(
            levels, step, zero, *self._weights, bias, 1.0, 0, dtype, function, [], variant
        )
        return product


class Int8Convolution:
    """The same product as a 1 x 1 convolution. Without VNNI, a product repacks its weights at each call."""

    # These are the stride, the padding, the dilation and the number of groups.
    _GEOMETRY = ([1, 1], [0, 0], [1, 1], 1)

    def __init__(self, weight: Tensor, scales: Tensor) -> None:
        # Any zero but 0 has the weights packed with the sums that a zero needs.
        packed = torch.ops.onednn.qconv_prepack(
            weight[..., None, None], scales, 1.0, 1, *self._GEOMETRY, None
        )
        self._weights = (packed, scales.clone(), torch.zeros(len(weight), dtype=torch.long))

    def __call__(
        self,
        levels: Tensor,
        step: float,
        zero: int,
        bias: Tensor | None = None,
        dtype: torch.dtype = torch.float32,
        activation: tuple[str, str] = ("none", ""),
    ) -> Tensor:
        function, variant = activation
        fused, picture = "none" if function == "gelu" else function, levels[None, None].permute(0, 3, 1, 2)
        product: Tensor = torch.ops.onednn.qconv2d_pointwise.default(
            picture, step, zero, *self._weights, bias, *self._GEOMETRY, 1.0, 0, dtype, fused, [], ""
        )[0, :, 0].T
        return torch.ops.aten.gelu_(product, approximate=variant) if function == "gelu" else product


def int8_product(weight: Tensor, scales: Tensor) -> Int8Product | Int8Convolution:
    """Give the quicker of the two on this processor."""
    quicker = Int8Convolution if not has_full_int8() and has_int8_convolution() else Int8Product
    return quicker(weight, scales)


def _is_exact(weight: Tensor, kind: type[Int8Product | Int8Convolution] = Int8Product) -> bool:
    levels, bias = _integers(200, 256, 32, weight.shape[1]), _integers(1, 9, len(weight))
    product = kind(weight.to(torch.int8), torch.ones(len(weight)))(levels.to(torch.uint8), 1.0, 128, bias)
    return torch.equal(product, linear(levels - 128, weight, bias))


def _is_exact_for_small_pairs(kind: type[Int8Product | Int8Convolution]) -> bool:
    first = _integers(1, 128, 64, 32, 1)
    pairs = torch.cat([first, 128 - first], dim=2).flatten(1)
    return _is_exact(pairs, kind) and _is_exact(-pairs, kind)


@_probe
def has_int8() -> bool:
    """Whether products are exact for weights of which no two neighbours add up to more than 128."""
    return torch.backends.cpu.get_cpu_capability().startswith("AVX") and _is_exact_for_small_pairs(
        Int8Product
    )


@_probe
def has_int8_convolution() -> bool:
    return _is_exact_for_small_pairs(Int8Convolution)


@_probe
def has_full_int8() -> bool:
    """Whether they are exact for any weights. Without VNNI, each two products are first added in 16 bits."""
    return _is_exact(_integers(100, 128, 64, 64))
