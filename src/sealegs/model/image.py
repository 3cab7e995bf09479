"""From an RGB image to its embedding."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import open_clip
import torch
from open_clip.transform import PreprocessCfg, image_transform_v2
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import normalize

from sealegs.model.devices import own_torch_modes
from sealegs.model.linear import fast_linear_layers


class ImageEncoder:
    """Images reach it as crops: uint8 tensors of 3 x height x width, at the size that the model reads."""

    def __init__(self, network: Any) -> None:
        self._network = network
        self._device: torch.device = network.logit_scale.device
        settings = PreprocessCfg(**open_clip.get_model_preprocess_cfg(network))
        # The same weights can come with other preprocessing, which the model's fingerprint does not cover.
        self.settings = repr(
            (settings.input_size, *settings.mean, *settings.std, settings.interpolation, settings.resize_mode)
        )
        self.size: tuple[int, int] = settings.input_size[1:]
        self._resize: Callable[[Image], Tensor] = image_transform_v2(
            replace(settings, mean=(0.0,) * 3, std=(1.0,) * 3), is_train=False
        )
        self._mean = torch.tensor(settings.mean, device=self._device).reshape(-1, 1, 1)
        self._std = torch.tensor(settings.std, device=self._device).reshape(-1, 1, 1)
        # On a CPU, larger batches are slower: their activations are mapped and unmapped at every layer.
        self.crops_at_a_time = 4 if self._device.type == "cpu" else 64

    def crop(self, image: Image) -> Tensor:
        """The model's own view of an image: for CLIP, the centre square."""
        return (self._resize(image) * 255).round().to(torch.uint8)

    def standardise(self, crops: Tensor) -> Tensor:
        return (crops.to(self._device) / 255 - self._mean) / self._std

    @own_torch_modes()
    @torch.no_grad()
    def embed(self, crops: Tensor) -> Tensor:
        """A unit embedding for each crop, under any leading dimensions."""
        with fast_linear_layers(self._device):
            parts = [
                self._network.encode_image(self.standardise(part))
                for part in crops.flatten(0, -4).split(self.crops_at_a_time)
            ]
        return normalize(torch.cat(parts), dim=1).reshape(*crops.shape[:-3], -1)
