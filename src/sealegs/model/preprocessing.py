"""From an RGB image to the pixels that a model reads."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np
import torch
from PIL.Image import Image, Resampling
from torch import Tensor

CENTRE_CROP, WHOLE_PICTURE = "the centre crop", "the whole picture"


@dataclass(frozen=True)
class Preprocessing:
    """The fields are open_clip's."""

    size: tuple[int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str = "bicubic"
    resize_mode: str = "shortest"
    fill_color: int = 0

    @property
    def view(self) -> str:
        return CENTRE_CROP if self.resize_mode == "shortest" else WHOLE_PICTURE

    @property
    def cache_key(self) -> str:
        """The same weights can come with other preprocessing, which their fingerprint does not cover."""
        return repr(((3, *self.size), *self.mean, *self.std, self.interpolation, self.resize_mode))

    def crop(self, image: Image) -> Tensor:
        """The two usual ways need only Pillow. Importing open_clip would double a short run's time."""
        height, width = self.size
        resampling = Resampling.BILINEAR if self.interpolation == "bilinear" else Resampling.BICUBIC
        if self.resize_mode == "squash":
            image = image.resize((width, height), resampling)
        elif self.resize_mode == "shortest" and height == width:
            across, down = (int(width * side / min(image.size)) for side in image.size)
            left, top = round((across - width) / 2), round((down - height) / 2)
            image = image.resize((across, down), resampling).crop((left, top, left + width, top + height))
        else:
            image = self._open_clips_own(image)
        return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)

    @cached_property
    def _open_clips_own(self) -> Callable[[Image], Image]:
        from open_clip.transform import PreprocessCfg, image_transform_v2
        from torchvision.transforms import Compose

        # The transform's last two steps make floats and standardise them, which the encoder does itself.
        steps = image_transform_v2(PreprocessCfg(**asdict(self)), is_train=False).transforms[:-2]
        resize: Callable[[Image], Image] = Compose(steps)
        return resize
