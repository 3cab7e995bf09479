"""From a path, bytes, a PIL image or an array to an upright RGB image."""

import io
import os
import warnings
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from sealegs.errors import SealegsError

ImageLike: TypeAlias = str | os.PathLike[str] | bytes | Image.Image | NDArray[np.uint8]

# Not every format that Pillow knows: some hand the file to another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")
# The short side is scaled up to the model's input, so a thin strip would grow to gigabytes.
MAX_ASPECT_RATIO = 200

# Not ImageOps.exif_transpose: it writes the EXIF block back, and fails on a mistyped tag of any kind.
_TURN_FOR_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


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


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # damaged metadata must not cost a good picture
        return 1


def _upright_rgb(image: Image.Image) -> Image.Image:
    if not 0 < max(image.size) <= MAX_ASPECT_RATIO * min(image.size):
        raise SealegsError(f"{image.width} x {image.height} pixels is thinner than {MAX_ASPECT_RATIO} to 1")
    # Pillow opens a 16-bit PGM in the 32-bit mode.
    if image.mode in ("F", "I") and (image.mode, image.format) != ("I", "PPM"):
        raise SealegsError("32-bit or signed pixels have no fixed range; convert the image to 8 or 16 bits")
    image.load()  # where a truncated file fails
    if (turn := _TURN_FOR_ORIENTATION.get(_orientation(image))) is not None:
        image = image.transpose(turn)
    if image.mode.startswith("I"):
        # convert() would clip 16-bit grey to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        # convert() would show whatever lies under the transparency, which is usually black.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
