"""From a file's bytes, a PIL image or an array to an upright RGB image."""

import io
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from sealegs.errors import SealegsError, brief
from sealegs.inputs.pillow_limits import own_pillow_limits

Loaded: TypeAlias = bytes | Image.Image | NDArray[np.uint8]

# Not every format that Pillow knows: some hand the file to another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")
# The short side is scaled up to the model's input, so a thin strip would grow to gigabytes.
MAX_ASPECT_RATIO = 200
# Or every core could hold a gigabyte at once.
_PIXELS_DECODED_ALONE = 50_000_000
_DECODING_ALONE = threading.Lock()

HEAD_BYTES = 32
_SIGNATURES = {
    ".jpg": rb"\xff\xd8\xff",
    ".png": rb"\x89PNG",
    ".webp": rb"RIFF....WEBP",
    ".tif": rb"II\*\0|MM\0\*",
    ".bmp": rb"BM....\0\0\0\0",
    ".gif": rb"GIF8[79]a",
    ".avif": rb"....ftyp(....)*avi[fs]",
    ".ppm": rb"P[1-6]\s+[#\d]",
    ".jp2": rb"\0\0\0\x0cjP  \r\n",
    ".heic": rb"....ftyp(hei[cmsx]|hev[cx]|m[is]f1)",
}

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


def decode(item: Loaded, least_side: int | None = None) -> Image.Image:
    """With `least_side`, a JPEG may come smaller, which is far quicker."""
    with own_pillow_limits():
        if isinstance(item, Image.Image):
            return _upright_rgb(item)
        if isinstance(item, np.ndarray):
            return _upright_rgb(_from_array(item))
        if not isinstance(item, bytes | bytearray | memoryview):
            raise SealegsError(f"not a path, bytes, a PIL image or a uint8 array, but {type(item).__name__}")
        return _upright_rgb(_open(io.BytesIO(item), least_side))


@contextmanager
def decoded(content: bytes, least_side: int | None) -> Iterator[Image.Image | str]:
    """`decode` for one of many threads. It gives the image, or the cause of a failure."""
    with ExitStack() as held:
        try:
            with own_pillow_limits():
                opened = _open(io.BytesIO(content), least_side)
                if opened.width * opened.height > _PIXELS_DECODED_ALONE:
                    held.enter_context(_DECODING_ALONE)
                outcome: Image.Image | str = _upright_rgb(opened)
                del opened
        except Exception as error:  # Pillow's decoders raise many types for a damaged file
            outcome = brief(error)
        yield outcome


def check_header(file: IO[bytes]) -> None:
    """Refuse what is no image, or has too many pixels, before all of it is read."""
    with own_pillow_limits():
        _open(file)


def has_more_pixels(content: bytes, most: float) -> bool:
    """By its header alone. A file that is no image has none."""
    with own_pillow_limits():
        try:
            image = _open(io.BytesIO(content))
        except Exception as error:  # Pillow's decoders raise many types for a damaged file
            return isinstance(error, Image.DecompressionBombError)
    return image.width * image.height > most


def extension_for(head: bytes) -> str | None:
    """From a file's first bytes, if they are a photo's."""
    return next((suffix for suffix, pattern in _SIGNATURES.items() if re.match(pattern, head, re.S)), None)


def _open(file: IO[bytes], least_side: int | None = None) -> Image.Image:
    if not (head := file.read(HEAD_BYTES)):
        raise SealegsError("the file is empty")
    suffix = extension_for(head)
    try:
        image = Image.open(file, formats=(*_FORMATS, _heif_format()) if suffix == ".heic" else _FORMATS)
    except UnidentifiedImageError:
        if suffix:
            raise SealegsError(f"a {suffix} file that is damaged, or of a kind that is not read") from None
        raise SealegsError(f"not an image in a known format ({', '.join(_FORMATS)}, HEIC)") from None
    if least_side and image.format in ("JPEG", "MPO"):
        image.draft(None, (least_side, least_side))
    return image


def _heif_format() -> str:
    try:
        import pillow_heif
    except ImportError:
        raise SealegsError("HEIC needs the heic extra: pip install pillow-heif") from None
    pillow_heif.register_heif_opener()
    return "HEIF"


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
        deep = np.asarray(image)
        tones = (deep >> 8).astype(np.uint8)
        tones[deep == image.info.get("transparency", -1)] = 255
        image = Image.fromarray(tones)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        # Inks have no colours without their profile. A damaged one leaves convert()'s rough rule.
        with suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    if image.has_transparency_data:
        # convert() would show whatever lies under the transparency, which is usually black.
        layer, image = (
            image if image.mode == "RGBA" else image.convert("RGBA"),
            Image.new("RGB", image.size, "white"),
        )
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")
