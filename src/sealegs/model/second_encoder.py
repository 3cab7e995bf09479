"""Self-supervised image encoders, which tell images apart better than CLIP does and know no words."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import timm
import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import normalize
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2.functional import center_crop, pil_to_tensor, resize

from sealegs.batch import Feature
from sealegs.errors import SealegsError, brief
from sealegs.model.clip import Model
from sealegs.model.devices import device_of_methods, on_mps, own_torch_modes
from sealegs.model.onednn import fast_linear_layers
from sealegs.model.workers import run_encoder

_PIXELS = 224
_LOADING = threading.Lock()


@dataclass(frozen=True)
class _Weights:
    timm_name: str
    width: int


# Stored files hold features under these names, so a name must keep its weights and its crop.
SECOND_ENCODERS = {"dinov2": _Weights("vit_small_patch14_dinov2.lvd142m", 384)}


def features_with(second_encoder: str | None, model: Model) -> dict[str, Feature]:
    """The model's own embedding, and beside it the second encoder's, if one is named."""
    second = {} if second_encoder is None else {second_encoder: _second_feature(second_encoder, model)}
    return {**model.embedding_features, **second}


def _second_feature(name: str, model: Model) -> Feature:
    """The weights are fetched when an image is first encoded: stored features need none."""
    if name not in SECOND_ENCODERS:
        raise SealegsError(f"unknown second encoder {name!r}; choose from {', '.join(SECOND_ENCODERS)}")
    weights, device = SECOND_ENCODERS[name], model.image.device

    def encode_part(crops: Tensor) -> Tensor:
        with _LOADING:
            embed = _load(weights.timm_name, device)
        return embed(crops)

    @own_torch_modes()
    @torch.no_grad()
    def encode(crops: Tensor) -> Tensor:
        return run_encoder(encode_part, crops, device, model.image.crops_at_a_time)

    recipe = f"{weights.timm_name} on the centre crop"
    return Feature(_crop, encode, recipe, weights.width, model.least_side(_PIXELS), thread_safe=True)


def _crop(image: Image) -> Tensor:
    crop: Tensor = pil_to_tensor(center_crop(resize(image, [_PIXELS], InterpolationMode.BICUBIC), [_PIXELS]))
    return crop


@cache
def _load(timm_name: str, device: torch.device) -> Callable[[Tensor], Tensor]:
    try:
        network = timm.create_model(timm_name, pretrained=True, num_classes=0, img_size=_PIXELS)
    except Exception as error:  # The hub, safetensors and torch each raise their own types.
        raise SealegsError(f"cannot get the weights of timm/{timm_name}: {brief(error)}") from error
    network.eval().requires_grad_(False).to(device_of_methods(device))
    mean, std = (torch.tensor(network.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))

    def embed(crops: Tensor) -> Tensor:
        with fast_linear_layers(device):
            return normalize(network((crops / 255 - mean.to(crops.device)) / std.to(crops.device)), dim=1)

    return on_mps(network, embed) if device.type == "mps" else embed
