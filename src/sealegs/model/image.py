"""From an RGB image to its embedding."""

import threading
from collections.abc import Callable
from typing import Any

import open_clip
import torch
from open_clip.transform import PreprocessCfg, image_transform_v2
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import normalize
from torchvision.transforms import Compose
from torchvision.transforms.functional import pil_to_tensor

from sealegs.model.batching import crops_at_a_time, run_encoder
from sealegs.model.devices import own_torch_modes
from sealegs.model.precision import arithmetic_of, image_tower
from sealegs.model.store import Store


class ImageEncoder:
    """Images reach it as crops: uint8 tensors of 3 x height x width, at the size that the model reads."""

    def __init__(self, network: Any, precision: str, device: torch.device, store: Store) -> None:
        self._network, self._precision, self._store = network, precision, store
        self.device, self.arithmetic = device, arithmetic_of(precision)
        settings = PreprocessCfg(**open_clip.get_model_preprocess_cfg(network))
        # The same weights can come with other preprocessing, which the model's fingerprint does not cover.
        self.settings = repr(
            (settings.input_size, *settings.mean, *settings.std, settings.interpolation, settings.resize_mode)
        )
        self.size: tuple[int, int] = settings.input_size[1:]
        # All but its last two steps, which make floats and standardise them.
        self._resize = Compose(image_transform_v2(settings, is_train=False).transforms[:-2])
        self._mean = torch.tensor(settings.mean, device=network.logit_scale.device).reshape(-1, 1, 1)
        self._std = torch.tensor(settings.std, device=network.logit_scale.device).reshape(-1, 1, 1)
        self.crops_at_a_time = crops_at_a_time(network.visual, self.size, self.device)
        self._tower: Callable[[Tensor], Tensor] | None = None
        self._converting = threading.Lock()

    def crop(self, image: Image) -> Tensor:
        """The model's own view of an image: for CLIP, the centre square."""
        crop: Tensor = pil_to_tensor(self._resize(image))
        return crop

    def standardise(self, crops: Tensor) -> Tensor:
        return (crops.to(self._mean.device) / 255 - self._mean) / self._std

    @own_torch_modes()
    @torch.no_grad()
    def embed(self, crops: Tensor) -> Tensor:
        """A unit embedding for each crop, under any leading dimensions."""
        tower = self.ready()

        def encode(part: Tensor) -> Tensor:
            return normalize(tower(self.standardise(part)), dim=1)

        embeddings = run_encoder(encode, crops.flatten(0, -4), self.device, self.crops_at_a_time)
        return embeddings.reshape(*crops.shape[:-3], -1)

    @own_torch_modes()
    @torch.no_grad()
    def ready(self) -> Callable[[Tensor], Tensor]:
        """The tower is converted on first use, so that a run on stored embeddings does not wait for it."""
        with self._converting:
            self._tower = self._tower or image_tower(self._network, self._precision, self.device, self._store)
            return self._tower
