"""An image tower whose norm layers take other scales and shifts, with the shared model left alone."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import normalize
from torch.utils.checkpoint import checkpoint

from sealegs.errors import SealegsError
from sealegs.model.clip import Model
from sealegs.model.onednn import fast_linear_layers

_NORMS = (nn.BatchNorm2d, nn.LayerNorm, nn.GroupNorm)
_GRAPH_OVER_INFERENCE = 8
_LEAST_CROPS = 4


class NormLayers:
    """The scales and shifts travel as one flat vector. BatchNorm uses each batch's own statistics."""

    def __init__(self, model: Model, *, skip_top: bool) -> None:
        self._model = model
        shared = model.network.visual
        # The copy has its own modules, around the same weights.
        self._tower = copy.deepcopy(shared, {id(parameter): parameter for parameter in shared.parameters()})
        norms = {name: layer for name, layer in self._tower.named_modules() if isinstance(layer, _NORMS)}
        batch_norms = [layer for layer in norms.values() if isinstance(layer, nn.BatchNorm2d)]
        for layer in batch_norms:
            layer.running_mean = layer.running_var = None
        self.mixes_rows = bool(batch_norms)
        kept = _below_the_top(self._tower, model.name) if skip_top else norms.keys()
        self._start: dict[str, Tensor] = {
            f"{name}.{part}": parameter
            for name, layer in norms.items()
            if name in kept
            for part, parameter in layer.named_parameters()
        }
        if not self._start:
            raise SealegsError(f"the model {model.name!r} has no norm layers to tune; use tune=prompt")

    def start(self) -> Tensor:
        return torch.cat([parameter.detach().flatten() for parameter in self._start.values()])

    def embed(self, crops: Tensor, values: Tensor) -> Tensor:
        """Unit embeddings, with a graph to `values` if those need one."""
        if self.mixes_rows:
            return self._embed(crops, values)
        # The backward pass runs the images again, a few at a time. ViT-B/16's graph of 100 would take 11 GB.
        parts = crops.split(max(self._model.image.crops_at_a_time // _GRAPH_OVER_INFERENCE, _LEAST_CROPS))
        return torch.cat([checkpoint(self._embed, part, values, use_reentrant=False) for part in parts])

    def _embed(self, crops: Tensor, values: Tensor) -> Tensor:
        pieces = values.split([parameter.numel() for parameter in self._start.values()])
        parameters = {
            name: piece.view_as(start)
            for (name, start), piece in zip(self._start.items(), pieces, strict=True)
        }
        with fast_linear_layers(self._model.device):
            embeddings = functional_call(self._tower, parameters, self._model.image.standardise(crops))
        return normalize(embeddings, dim=1)


def _below_the_top(tower: Any, model_name: str) -> list[str]:
    """The modules before a ResNet's last stage, or before the last quarter of a transformer's blocks."""
    modules = dict(tower.named_modules())
    stack = next((name for name in ("transformer.resblocks", "trunk.blocks") if name in modules), None)
    top = f"{stack}.{len(modules[stack]) * 3 // 4}" if stack else "layer4"
    if top not in modules:
        raise SealegsError(
            f"cannot tell the top layers of {model_name!r}, which is neither a ViT nor CLIP's ResNet; "
            "use tune=prompt"
        )
    return list(modules)[: list(modules).index(top)]
