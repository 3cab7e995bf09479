"""Image encoders that know no words. Their weights are fetched only when an image is first encoded."""

from functools import partial

import torch
from torch import Tensor

from sealegs.batch import Feature
from sealegs.cache import Cache
from sealegs.errors import SealegsError, brief
from sealegs.model.backbones import SECOND_ENCODERS
from sealegs.model.devices import device_of_methods
from sealegs.model.image import ImageEncoder, ImageTower
from sealegs.model.preprocessing import CENTRE_CROP, Preprocessing
from sealegs.model.progress import download_with_progress

_PREPROCESSING = Preprocessing((224, 224), mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
_PARAMETERS = 22 * 10**6


def second_encoder(name: str, precision: str, device: torch.device, cache: Cache | None) -> ImageEncoder:
    if name not in SECOND_ENCODERS:
        raise SealegsError(f"unknown second encoder {name!r}; choose from {', '.join(SECOND_ENCODERS)}")
    timm_name, dimensions = SECOND_ENCODERS[name]
    load = partial(_load, timm_name, device_of_methods(device))
    tower = ImageTower(name, load, timm_name, _PREPROCESSING, dimensions, _PARAMETERS, timm_name, "int8")
    return ImageEncoder(tower, precision, device, cache)


def feature_of(encoder: ImageEncoder) -> Feature:
    return encoder.feature(f"{encoder.maker.weights} on {CENTRE_CROP}")


class _ImageOnly(torch.nn.Module):
    def __init__(self, visual: torch.nn.Module) -> None:
        super().__init__()
        self.visual = visual

    def encode_image(self, pixels: Tensor) -> Tensor:
        embeddings: Tensor = self.visual(pixels)
        return embeddings


def _load(timm_name: str, device: torch.device) -> _ImageOnly:
    import timm

    try:
        download_with_progress(timm_name, f"timm/{timm_name}", "model.safetensors")
        network = timm.create_model(timm_name, pretrained=True, num_classes=0, img_size=_PREPROCESSING.size)
    except Exception as error:  # The hub, safetensors and torch each raise their own types.
        raise SealegsError(f"cannot get the weights of timm/{timm_name}: {brief(error)}") from error
    return _ImageOnly(network).eval().requires_grad_(False).to(device)
