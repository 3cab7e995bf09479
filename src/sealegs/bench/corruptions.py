"""ImageNet-C's corruptions (Hendrycks and Dietterich 2019), applied to any image."""

import zlib
from dataclasses import dataclass

import numpy as np
from PIL import Image

from sealegs.errors import SealegsError, quoted
from sealegs.extras import import_extra

# These are in the order of the continual benchmark of CoTTA (Wang et al. 2022).
COMMON = (
    *("gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur", "motion_blur"),
    *("zoom_blur", "snow", "frost", "fog", "brightness", "contrast", "elastic_transform", "pixelate"),
    "jpeg_compression",
)
NAMES = (*COMMON, "speckle_noise", "gaussian_blur", "spatter", "saturate")

# These two do not draw from NumPy's global generator.
_TAKE_A_SEED = ("impulse_noise", "glass_blur")
# The strengths are set for 224 pixels: on a large photo, scaling down would wash them out.
_SHORT_SIDES = (32, 224)


@dataclass(frozen=True)
class Corruption:
    name: str
    severity: int

    @staticmethod
    def parse(text: str) -> "Corruption":
        name, _, severity = (part.strip() for part in text.partition(":"))
        name = name.lower().replace("-", "_")
        if name not in NAMES or severity not in ("1", "2", "3", "4", "5"):
            raise SealegsError(
                f"a corruption is NAME:SEVERITY, not {quoted(text)}; the severity is 1 to 5, "
                f"and the names are {', '.join(NAMES)}"
            )
        return Corruption(name, int(severity))

    def __str__(self) -> str:
        return f"{self.name}:{self.severity}"

    def apply(self, image: Image.Image, seed: int) -> Image.Image:
        """The draw depends on the seed and the pixels alone, so every method sees the same image."""
        corrupt = import_extra("bench", "imagecorruptions", "--corrupt").corrupt
        scale = np.clip(min(image.size), *_SHORT_SIDES) / min(image.size)
        size = round(image.width * scale), round(image.height * scale)
        pixels = np.array(image.resize(size, Image.Resampling.BICUBIC))
        draw = zlib.crc32(b"%d" % seed + pixels.tobytes())
        before = np.random.get_state()  # noqa: NPY002
        np.random.seed(draw)  # noqa: NPY002
        try:
            seeding = {"seed": draw} if self.name in _TAKE_A_SEED else {}
            return Image.fromarray(corrupt(pixels, self.severity, self.name, **seeding))
        finally:
            np.random.set_state(before)  # noqa: NPY002


ALL_AT_FULL_STRENGTH = tuple(Corruption(name, 5) for name in COMMON)
