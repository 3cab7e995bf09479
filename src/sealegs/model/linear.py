"""Frozen linear layers and other large products on an x86 processor, through oneDNN.

torch gives fp32 products to MKL, which on AMD processors runs them at half of oneDNN's speed. The
arithmetic is fp32 either way.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

ON_X86 = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
# oneDNN builds and keeps a kernel of most of a megabyte for each new shape, and a stream has thousands.
_LEAST_MULTIPLICATIONS = 5e8


@contextmanager
def fast_linear_layers(device: torch.device) -> Iterator[None]:
    """It holds for this thread alone, and leaves the model as it is."""
    with _Redirect() if ON_X86 and device.type == "cpu" else nullcontext():
        yield


def dot_products(rows: Tensor, others: Tensor) -> Tensor:
    """rows @ others.T, with no gradient."""
    large = rows.numel() * len(others) >= _LEAST_MULTIPLICATIONS
    if large and ON_X86 and rows.device.type == "cpu" and _suits(rows, others, None):
        return onednn_linear(rows, others, None)
    return rows @ others.T


class _Redirect(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is linear and len(args) == 3 and _suits(*args):
            return _FrozenLinear.apply(*args)
        return func(*args, **(kwargs or {}))


def _suits(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    frozen = not weight.requires_grad and (bias is None or not bias.requires_grad)
    return frozen and x.dtype == weight.dtype == torch.float32 and x.ndim >= 2 and x.numel() > 0


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return onednn_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return onednn_linear(gradient, ctx.weight.T, None), None, None


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")
    return product
