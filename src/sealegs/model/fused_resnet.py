"""CLIP's ResNet on oneDNN, with each convolution, its batch norm, its sum and its ReLU as one call."""

from typing import Any

import torch
from open_clip.modified_resnet import ModifiedResNet
from torch import Tensor
from torch.nn.utils import fuse_conv_bn_weights

from sealegs.model.onednn import FusedConvolution, has_convolution


def takes(tower: Any) -> bool:
    return type(tower) is ModifiedResNet and has_convolution()


class FusedResNet:
    def __init__(self, tower: Any, dtype: torch.dtype) -> None:
        self._tower, self._dtype = tower, dtype
        self._stem = _three_convolutions(tower, torch.float32)
        # In bf16, the stem and the first stage would give nine tenths of all the error.
        self._early = [_Bottleneck(block, torch.float32) for block in tower.layer1]
        self._blocks = [_Bottleneck(block, dtype) for block in (*tower.layer2, *tower.layer3, *tower.layer4)]

    def __call__(self, pixels: Tensor) -> Tensor:
        """The embedding of a batch of one."""
        x = pixels.contiguous(memory_format=torch.channels_last)
        for convolution in self._stem:
            x = convolution(x)
        x = self._tower.avgpool(x)
        for block in self._early:
            x = block(x)
        x = x.to(self._dtype)
        for block in self._blocks:
            x = block(x)
        return _attention_pool(self._tower.attnpool, x[0].flatten(1).T.float())


def _fused(layer: Any, norm: Any, dtype: torch.dtype) -> FusedConvolution:
    weight, bias = fuse_conv_bn_weights(
        layer.weight, None, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    )
    return FusedConvolution(weight.detach().to(dtype), bias.detach().to(dtype), layer)


def _three_convolutions(part: Any, dtype: torch.dtype) -> list[FusedConvolution]:
    return [_fused(getattr(part, f"conv{n}"), getattr(part, f"bn{n}"), dtype) for n in (1, 2, 3)]


class _Bottleneck:
    def __init__(self, block: Any, dtype: torch.dtype) -> None:
        self._pool = block.avgpool
        self._convolutions = _three_convolutions(block, dtype)
        self._shortcut = block.downsample and _fused(block.downsample[1], block.downsample[2], dtype)

    def __call__(self, x: Tensor) -> Tensor:
        first, second, third = self._convolutions
        branch = self._pool(second(first(x)))
        return third.add_to(self._shortcut(self._pool(x), "none") if self._shortcut else x, branch)


def _attention_pool(pool: Any, tokens: Tensor) -> Tensor:
    """Only the mean token asks. So its query goes back through the keys' weights, and no token forward."""
    tokens = torch.cat([tokens.mean(dim=0, keepdim=True), tokens]) + pool.positional_embedding
    queries = pool.q_proj(tokens[0]).reshape(pool.num_heads, 1, -1)
    keys, values = (layer.weight.unflatten(0, (pool.num_heads, -1)) for layer in (pool.k_proj, pool.v_proj))
    # The keys' bias adds the same to every score.
    weights = ((queries @ keys)[:, 0] @ tokens.T * queries.shape[2] ** -0.5).softmax(dim=1)
    attended = (values @ (weights @ tokens)[:, :, None]).flatten() + pool.v_proj.bias
    embedding: Tensor = pool.c_proj(attended[None])
    return embedding
