"""Reads open_clip's and timm's plain vision transformers into one layout, which the int8 encoder converts."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from open_clip.layers import QuickGELU
from open_clip.timm_model import TimmModel
from open_clip.transformer import Attention, ResidualAttentionBlock, VisionTransformer
from timm.layers import AttentionPoolLatent
from timm.models import vision_transformer as timm_vit
from torch import Tensor, nn


class Layer(NamedTuple):
    weight: Tensor
    bias: Tensor


class Block(NamedTuple):
    attention_norm: Layer
    qkv: Layer
    out: Layer
    mlp_norm: Layer
    widen: Layer
    narrow: Layer


@dataclass(frozen=True)
class Layout:
    blocks: list[Block]
    ends: dict[str, Tensor]
    """These tensors come before the first block and after the last. `Int8ViT` says what each does."""
    heads: int
    epsilon: float
    activation: str
    """It is "quick", "none" or "tanh": CLIP's QuickGELU, or one of torch's two forms of GELU."""


def layout_of(tower: Any) -> Layout | None:
    """Give None for a tower with any variation that the layout cannot hold. Its structure decides."""
    if type(tower) is TimmModel and not list(tower.head.parameters()):
        tower = tower.trunk
    if type(tower) is VisionTransformer:
        layout = _of_open_clip(tower)
    else:
        layout = _of_timm(tower) if type(tower) is timm_vit.VisionTransformer else None
    # The weights are scaled in pairs of neighbours.
    even = layout and all(layer.weight.shape[-1] % 2 == 0 for block in layout.blocks for layer in block)
    return layout if even else None


def _of_open_clip(tower: Any) -> Layout | None:
    blocks = tower.transformer.resblocks
    if tower.attn_pool is not None or tower.pool_type != "tok" or tower.output_tokens or tower.proj is None:
        return None
    names = ["ln_1.", "attn.in_proj_", "attn.out_proj.", "ln_2.", "mlp.c_fc.", "mlp.c_proj."]
    if not all(
        type(block) is ResidualAttentionBlock
        and type(block.attn) is Attention
        and isinstance(block.ln_1, nn.LayerNorm)
        and block.state_dict().keys() == _weights_and_biases(names)
        for block in blocks
    ) or not (activation := _activation(blocks[0].mlp.gelu)):
        return None
    ends = {
        **_named("patches", tower.conv1),
        "class_token": tower.class_embedding[None],
        "positions": tower.positional_embedding,
        **_named("first_norm", tower.ln_pre),
        **_named("last_norm", tower.ln_post),
        "projection": tower.proj,
    }
    layers = [Block(*_layers(block, names)) for block in blocks]
    return Layout(layers, ends, blocks[0].attn.num_heads, blocks[0].ln_1.eps, activation)


def _of_timm(tower: Any) -> Layout | None:
    names = ["norm1.", "attn.qkv.", "attn.proj.", "norm2.", "mlp.fc1.", "mlp.fc2."]
    if not all(
        type(block) is timm_vit.Block
        and isinstance(block.norm1, nn.LayerNorm)
        and block.state_dict().keys() - {"ls1.gamma", "ls2.gamma"} == _weights_and_biases(names)
        and block.attn.qkv.out_features == 3 * tower.embed_dim
        for block in tower.blocks
    ) or not (activation := _activation(tower.blocks[0].mlp.act)):
        return None
    outside = {name for name in tower.state_dict() if not name.startswith("blocks.")}
    shared = {"pos_embed", *_weights_and_biases(["patch_embed.proj.", "norm."])}
    in_pool = ["q.", "kv.", "proj.", "norm.", "mlp.fc1.", "mlp.fc2."]
    ends = {
        **_named("patches", tower.patch_embed.proj),
        "positions": tower.pos_embed[0],
        **_named("last_norm", tower.norm),
    }
    if tower.global_pool == "token" and outside == {*shared, "cls_token"} and not tower.no_embed_class:
        ends["class_token"] = tower.cls_token[0]
    elif (
        type(pool := tower.attn_pool) is AttentionPoolLatent
        and outside == {*shared, "attn_pool.latent", *_weights_and_biases(in_pool, "attn_pool.")}
        and (pool.latent_len, _activation(pool.mlp.act)) == (1, activation)
        and activation != "quick"
    ):
        ends |= _attention_pool(pool)
    else:
        return None
    blocks = [_with_layer_scales(Block(*_layers(block, names)), block) for block in tower.blocks]
    return Layout(blocks, ends, tower.blocks[0].attn.num_heads, tower.norm.eps, activation)


def _attention_pool(pool: Any) -> dict[str, Tensor]:
    """Its one query is fixed, so each head scores a token by a single product, and no key is needed."""
    queries = pool.scale * pool.q(pool.latent).reshape(pool.num_heads, 1, -1)
    keys, values = pool.kv.weight.unflatten(0, (2, pool.num_heads, -1))
    return {
        "pool.scores": (queries @ keys)[:, 0],
        "pool.values.weight": values,
        "pool.values.bias": pool.kv.bias.chunk(2)[1],
        **_named("pool.out", pool.proj),
        **_named("pool.norm", pool.norm),
        **_named("pool.widen", pool.mlp.fc1),
        **_named("pool.narrow", pool.mlp.fc2),
    }


def _with_layer_scales(layers: Block, block: Any) -> Block:
    def scaled(layer: Layer, scale: Any) -> Layer:
        gamma = getattr(scale, "gamma", None)
        return layer if gamma is None else Layer(layer.weight * gamma[:, None], layer.bias * gamma)

    return layers._replace(out=scaled(layers.out, block.ls1), narrow=scaled(layers.narrow, block.ls2))


def _activation(module: Any) -> str | None:
    if type(module) is QuickGELU:
        return "quick"
    return module.approximate if type(module) is torch.nn.GELU else None


def _weights_and_biases(names: list[str], prefix: str = "") -> set[str]:
    return {prefix + name + part for name in names for part in Layer._fields}


def _layers(block: Any, names: list[str]) -> list[Layer]:
    tensors = block.state_dict()
    return [Layer(tensors[f"{name}weight"], tensors[f"{name}bias"]) for name in names]


def _named(name: str, module: Any) -> dict[str, Tensor]:
    return {f"{name}.{part}": tensor for part, tensor in module.state_dict().items()}
