"""Images with over 8 bits a sample, and TIFFs whose bands Pillow does not know.

Pillow keeps only the top 8 of 16 bits. Cameras, microscopes and satellites put 10 to 14 bits at the
bottom of those 16, so their pictures would be nearly black.
"""

import io
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sealegs.errors import SealegsError, brief

RAW_IS_NOT_READ = "camera RAW files are not read; export the photo as JPEG or TIFF"

_WHITE = 2**16 - 1
_SHARE_OF_OUTLIERS = 0.001
_BITS_LOST_TO_OUTLIERS = 4
_HOT_OVER_ITS_NEIGHBOURS = 1.5
_LEVELS_THAT_SHOW_A_SPACING = 16
_SAMPLES_AT_A_TIME = 2**20
_PNM_HEADER = re.compile(rb"P[2356](?:(?:\s|#[^\r\n]*+)++(\d++)){3}\s")
_JPEG_2000_START = b"\xff\x4f\xff\x51"
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _INKS = 0, 1, 2, 5
_SENSOR_DATA = (32803, 34892)
_PREMULTIPLIED, _STRAIGHT_ALPHA = 1, 2


@dataclass(frozen=True)
class DeepImage:
    """A file whose header has been read. `samples` decodes it to height x width x bands."""

    size: tuple[int, int]
    samples: Callable[[], NDArray[Any]]
    declared_bits: int | None = None
    mode: str | None = None
    """This is Pillow's name for the bands, where their number does not tell it."""
    white_is_zero: bool = False
    icc_profile: bytes | None = None

    def load(self) -> Image.Image:
        samples = np.atleast_3d(self.samples())
        check_unsigned(samples.dtype)
        mode = self.mode or ("L", "LA", "RGB", "RGBA")[samples.shape[2] - 1]
        colours = len(mode.rstrip("Aa"))
        tones = _top_bits(samples[:, :, :colours], bits_in_use(samples[:, :, :colours], self.declared_bits))
        if self.white_is_zero:
            tones = 255 - tones
        if len(mode) > colours:
            alpha = samples[:, :, colours : colours + 1]
            tones = np.dstack([tones, _top_bits(alpha, _bits_for(int(alpha.max())))])
        image = Image.frombytes(mode, (tones.shape[1], tones.shape[0]), tones.tobytes())
        image.info["icc_profile"] = self.icc_profile
        return image.convert(mode.upper()) if mode.endswith("a") else image


def check_unsigned(dtype: np.dtype[Any]) -> None:
    if dtype.kind != "u" or dtype.itemsize > 2:
        kind = {"f": "floats", "i": "signed integers", "u": "integers"}.get(dtype.kind, "numbers")
        raise SealegsError(
            f"its pixels are {8 * dtype.itemsize}-bit {kind}, which have no fixed range; "
            "convert the image to 8 or 16 unsigned bits"
        )


def bits_in_use(samples: NDArray[Any], declared: int | None = None) -> int:
    """The depth that the file declares, if its samples fit that. Otherwise, the least that they fit."""
    if samples.dtype.itemsize == 1:
        return 8
    pieces = np.array_split(samples, math.ceil(samples.size / _SAMPLES_AT_A_TIME))
    # Pure white tells nothing: it also marks missing data and stuck pixels among shallower samples.
    counts = np.sum([np.bincount(piece.ravel(), minlength=_WHITE + 1) for piece in pieces], axis=0)[:_WHITE]
    levels = np.flatnonzero(counts)
    # One level far above all the others, such as 32767 or 9999, marks missing data too.
    if len(levels) > _LEVELS_THAT_SHOW_A_SPACING and levels[-1] > 2 * levels[-2]:
        counts[levels[-1]], levels = 0, levels[:-1]
    bits = _bits_for(int(levels.max(initial=0)))
    if declared and bits <= declared + declared % 2 and declared < 16:
        return max(declared, 8)
    most = _bits_for(int(np.searchsorted(counts.cumsum(), (1 - _SHARE_OF_OUTLIERS) * counts.sum())))
    if most <= bits - _BITS_LOST_TO_OUTLIERS or (
        most < bits and _are_hot_pixels(samples, 2**most, levels[-1])
    ):
        bits = most
    if len(levels) > _LEVELS_THAT_SHOW_A_SPACING:
        # Evenly spaced levels were scaled up from 8 bits, which tells a dark picture from a shallow one.
        bits = max(bits, min(7 + int(np.diff(levels).min()).bit_length(), 16))
    return bits


def _are_hot_pixels(samples: NDArray[Any], lowest: int, highest: int) -> bool:
    """A highlight fades into the pixels beside it, and a hot pixel does not."""
    rows, columns, bands = np.nonzero((samples >= lowest) & (samples <= highest))
    left, right = (samples[rows, (columns + step) % samples.shape[1], bands] for step in (-1, 1))
    return bool(
        (samples[rows, columns, bands] > _HOT_OVER_ITS_NEIGHBOURS * np.maximum(left, right)).mean() > 0.5
    )


def _bits_for(highest: int) -> int:
    return max(8, 2 * math.ceil(highest.bit_length() / 2))


def _top_bits(samples: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    shifted = samples >> (bits - 8)
    tones: NDArray[np.uint8] = np.minimum(shifted, 255, out=shifted).astype(np.uint8)
    return tones


def deep_png(content: bytes, size: tuple[int, int], significant_bits: int | None) -> DeepImage:
    import imagecodecs

    return DeepImage(size, lambda: imagecodecs.png_decode(content), significant_bits)


def deep_jpeg_2000(content: bytes, size: tuple[int, int]) -> DeepImage | None:
    start = content.find(_JPEG_2000_START)
    # The top bit marks signed samples, which Pillow shifts into their range.
    if start < 0 or not 8 < (bits := content[start + 42] + 1) <= 128:
        return None
    import imagecodecs

    return DeepImage(size, lambda: imagecodecs.jpeg2k_decode(content), bits)


def deep_pnm(content: bytes, size: tuple[int, int]) -> DeepImage | None:
    if not (header := _PNM_HEADER.match(content)) or (highest := int(header[1])) < 256:
        return None
    shape = (size[1], size[0], 3 if content[1] in b"36" else 1)
    count = math.prod(shape)

    def samples() -> NDArray[Any]:
        found: NDArray[Any]
        if content[1] in b"23":
            found = np.fromstring(content[header.end() :], np.uint16, sep=" ")
        else:
            found = np.frombuffer(content, ">u2", (len(content) - header.end()) // 2, header.end())
        if len(found) < count:
            raise SealegsError("the file is truncated")
        found = found[:count].reshape(shape)
        if not highest & (highest + 1):
            return found
        # A highest value such as 1000 or 4096 is no depth in bits.
        tone_of = np.interp(np.arange(_WHITE + 1), (0, highest), (0.5, 255)).astype(np.uint8)
        tones: NDArray[Any] = tone_of[found]
        return tones

    return DeepImage(size, samples, highest.bit_length())


def deep_tiff(content: bytes) -> tuple[DeepImage, int]:
    """The first page, and its EXIF orientation."""
    import tifffile

    try:
        page = tifffile.TiffFile(io.BytesIO(content)).pages.first
    except Exception as error:  # tifffile raises many types for a damaged file.
        raise SealegsError(f"a .tif file that is damaged: {brief(error)}") from error
    check_unsigned(np.dtype(page.dtype))
    bands, photometric = page.samplesperpixel, page.photometric
    alpha = {_PREMULTIPLIED: "a", _STRAIGHT_ALPHA: "A"}.get(next(reversed(page.extrasamples), 0), "")
    colours = bands - len(alpha)
    if photometric == _INKS and bands == 4:
        mode = "CMYK"
    elif photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO) and colours in (1, 3):
        # GDAL calls three bands grey unless it is told otherwise.
        mode = ("L" if colours == 1 else "RGB") + alpha
    elif photometric == _RGB and bands in (3, 4):
        mode = "RGB" + alpha
    elif photometric in _SENSOR_DATA:
        raise SealegsError(RAW_IS_NOT_READ)
    elif photometric > _RGB:
        raise SealegsError("its colours are not stored as grey, RGB or CMYK; export it as RGB")
    else:
        raise SealegsError(f"its {bands} bands are not grey, RGB or CMYK; export the ones to look at as RGB")

    def samples() -> NDArray[Any]:
        planes: NDArray[Any] = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        return planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, 2)

    highest = int(np.max(page.tags.valueof("MaxSampleValue", _WHITE)))
    declared = min(int(page.bitspersample), _bits_for(highest))
    size = page.imagewidth, page.imagelength
    image = DeepImage(size, samples, declared, mode, photometric == _WHITE_IS_ZERO, page.iccprofile)
    return image, int(page.tags.valueof("Orientation", 1))
