"""From a path, bytes, a PIL image or an array to an upright RGB image."""

import io
import os
import warnings
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from sealegs.errors import SealegsError

ImageLike: TypeAlias = str | os.PathLike[str] | bytes | Image.Image | NDArray[np.uint8]

# Not every format that Pillow knows: some hand the file to another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")
# The short side is scaled up to the model's input, so a thin strip would grow to gigabytes.
MAX_ASPECT_RATIO = 200


def decode(item: ImageLike) -> Image.Image:
    with warnings.catch_warnings():
        # Pillow warns of odd metadata and of large photos that it reads well. Past its pixel limit it raises.
        warnings.filterwarnings("ignore", module="PIL")
        if isinstance(item, Image.Image):
            return _upright_rgb(item)
        if isinstance(item, np.ndarray):
            return _upright_rgb(_from_array(item))
        if isinstance(item, bytes | bytearray | memoryview):
            return _read(io.BytesIO(item))
        if not isinstance(item, str | os.PathLike):
            raise SealegsError(f"not a path, bytes, a PIL image or a uint8 array, but {type(item).__name__}")
        # Opening a named pipe would wait for ever.
        if Path(item).is_fifo():
            raise SealegsError("a pipe, not a file")
        with Path(item).open("rb") as file:
            return _read(file)


def _read(file: IO[bytes]) -> Image.Image:
    if not file.read(1):
        raise SealegsError("the file is empty")
    try:
        return _upright_rgb(Image.open(file, formats=_FORMATS))
    except UnidentifiedImageError:
        raise SealegsError(f"not an image in a known format ({', '.join(_FORMATS)})") from None


def _from_array(array: NDArray[np.uint8]) -> Image.Image:
    pixels = array[:, :, 0] if array.shape[2:] == (1,) else array
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
        raise SealegsError(
            "an array must be uint8 and H x W, H x W x 3 or H x W x 4, "
            f"not {array.dtype} of shape {array.shape}"
        )
    return Image.fromarray(pixels)


def _upright_rgb(image: Image.Image) -> Image.Image:
    if not 0 < max(image.size) <= MAX_ASPECT_RATIO * min(image.size):
        raise SealegsError(f"{image.width} x {image.height} pixels is thinner than {MAX_ASPECT_RATIO} to 1")
    if image.mode == "F":
        raise SealegsError("floating-point pixels have no fixed range; convert the image to 8 or 16 bits")
    # This also loads the pixels, which is where a truncated file fails.
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        # convert() would clip 16-bit grey to white.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        # convert() would show whatever lies under the transparency, which is usually black.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
