"""From a file's bytes, a PIL image or an array to an upright RGB image."""

import io
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageFile, TiffImagePlugin, UnidentifiedImageError

from sealegs.errors import SealegsError, brief
from sealegs.inputs.deep import DeepImage, check_unsigned, deep_jpeg_2000, deep_png, deep_pnm, deep_tiff
from sealegs.inputs.jpeg import CheckedJpeg
from sealegs.inputs.pillow_limits import MAX_PIXELS, own_pillow_limits
from sealegs.inputs.png import bare_png, declared_size

Loaded: TypeAlias = bytes | Image.Image | NDArray[np.uint8]

# Not every format that Pillow knows: some hand the file to another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")
# The short side is scaled up to the model's input, so a thin strip would grow to gigabytes.
MAX_ASPECT_RATIO = 200
# Or every core could hold a gigabyte at once.
_PIXELS_DECODED_ALONE = 50_000_000
_DECODING_ALONE = threading.Lock()

HEAD_BYTES = 32
_FIRST_BYTES = {
    ".jpg": rb"\xff\xd8\xff",
    ".png": rb"\x89PNG",
    ".webp": rb"RIFF....WEBP",
    ".tif": rb"II[*+]\0|MM\0[*+]",
    ".bmp": rb"BM....\0\0\0\0",
    ".gif": rb"GIF8[79]a",
    ".avif": rb"....ftyp(....)*avi[fs]",
    ".ppm": rb"P[1-6]\s+[#\d]",
    ".jp2": rb"\0\0\0\x0cjP  \r\n|\xff\x4f\xff\x51",
    ".heic": rb"....ftyp(hei[cmsx]|hev[cx]|m[is]f1)",
}
_SIGNATURES = {suffix: re.compile(pattern, re.S) for suffix, pattern in _FIRST_BYTES.items()}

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


class _Opened(NamedTuple):
    """A file whose header has been read, and whose pixels have not."""

    image: Image.Image | DeepImage
    orientation: int | None = None
    """A deep image needs it. One of Pillow's holds its own."""

    @property
    def pixels(self) -> int:
        return self.image.size[0] * self.image.size[1]


def decode(item: Loaded, least_side: int | None = None) -> Image.Image:
    """With `least_side`, a JPEG may come smaller, which is far quicker."""
    with own_pillow_limits():
        if isinstance(item, Image.Image):
            unread = _unread_file(item)
            return _upright_rgb(_open(unread) if unread else _Opened(item))
        if isinstance(item, np.ndarray):
            return _upright_rgb(_Opened(_from_array(item)))
        if not isinstance(item, bytes | bytearray | memoryview):
            raise SealegsError(f"not a path, bytes, a PIL image or a uint8 array, but {type(item).__name__}")
        return _upright_rgb(_open(bytes(item), least_side))


@contextmanager
def decoded(content: bytes, least_side: int | None) -> Iterator[Image.Image | str]:
    """`decode` for one of many threads. It gives the image, or the cause of a failure."""
    with ExitStack() as held:
        try:
            with own_pillow_limits():
                opened = _open(content, least_side)
                if opened.pixels > _PIXELS_DECODED_ALONE:
                    held.enter_context(_DECODING_ALONE)
                outcome: Image.Image | str = _upright_rgb(opened)
                del opened
        except Exception as error:  # Pillow's decoders raise many types for a damaged file
            outcome = brief(error)
        yield outcome


def is_whole_and_shallow(content: bytes) -> bool:
    """Whether Pillow alone gives the right picture of this file."""
    with suppress(Exception), own_pillow_limits():  # Pillow's decoders raise many types for a damaged file
        if isinstance(image := _open(content, least_side=1).image, Image.Image):
            image.load()
            return not image.mode.startswith("I")
    return False


def check_header(file: IO[bytes]) -> None:
    """Refuse what is no image, or has too many pixels, before all of it is read."""
    suffix = extension_for(head := file.read(HEAD_BYTES))
    with own_pillow_limits():
        if suffix == ".png":
            _check_pixels(declared_size(head))
        elif suffix is None:
            _open_with_pillow(file, suffix)
        else:
            # Our own readers take some files that Pillow does not.
            with suppress(SealegsError):
                _open_with_pillow(file, suffix)


def has_more_pixels(content: bytes, most: float) -> bool:
    """By its header alone. A file that is no image has none."""
    with own_pillow_limits():
        try:
            return _open(content).pixels > most
        except Exception as error:  # Pillow's decoders raise many types for a damaged file
            return isinstance(error, Image.DecompressionBombError)


def extension_for(head: bytes) -> str | None:
    """From a file's first bytes, if they are a photo's."""
    return next((suffix for suffix, pattern in _SIGNATURES.items() if pattern.match(head)), None)


def _unread_file(image: Image.Image) -> bytes | None:
    """The file behind an image that is fresh from `Image.open`, so that it is read as its path would be."""
    if not (isinstance(image, ImageFile.ImageFile) and image.tile and image.fp) or image.tell():
        return None
    image.fp.seek(0)
    content = image.fp.read()
    return (
        content if extension_for(content[:HEAD_BYTES]) in (".jpg", ".png", ".tif", ".jp2", ".ppm") else None
    )


def _open(content: bytes, least_side: int | None = None) -> _Opened:
    if not content:
        raise SealegsError("the file is empty")
    suffix = extension_for(content[:HEAD_BYTES])
    opened = _open_as(suffix, content)
    _check_pixels(opened.image.size)
    if least_side and suffix == ".jpg" and isinstance(opened.image, Image.Image):
        opened.image.draft(None, (least_side, least_side))
    return opened


def _open_as(suffix: str | None, content: bytes) -> _Opened:
    if suffix == ".jpg":
        return _Opened(CheckedJpeg(content))
    if suffix == ".tif":
        return _open_tiff(content)
    if suffix == ".png":
        png = bare_png(content)
        image = _open_with_pillow(io.BytesIO(png.content), suffix)
        deep = deep_png(png.content, image.size, png.significant_bits) if png.is_deep else None
    else:
        image = _open_with_pillow(io.BytesIO(content), suffix)
        if suffix in (".webp", ".avif", ".heic") and _ends_in_a_hole(content, image):
            raise SealegsError("the file is damaged: much of its picture is zeros")
        open_deep = {".jp2": deep_jpeg_2000, ".ppm": deep_pnm}.get(suffix or "")
        deep = open_deep(content, image.size) if open_deep else None
    return _Opened(deep, _orientation(image)) if deep else _Opened(image)


def _ends_in_a_hole(content: bytes, image: Image.Image) -> bool:
    """A broken download leaves zeros, from which the decoders of video frames make up a picture."""
    if image.format == "WEBP":
        coded = content[: 8 + int.from_bytes(content[4:8], "little")]
    else:
        start = content.find(b"mdat") - 4
        length = int.from_bytes(content[start : start + 4]) if start > 0 else 0
        coded = content[start : start + length] if length > 8 else content
    zeros = len(coded) - len(coded.rstrip(b"\0"))
    # Lossless WebP may spend a zero bit or two on each pixel of a flat area.
    return zeros > max(len(coded) // 3, 64) and (
        b"VP8L" not in coded or zeros > image.width * image.height / 4
    )


def _open_tiff(content: bytes) -> _Opened:
    try:
        image = _open_with_pillow(io.BytesIO(content), ".tif")
    except SealegsError:
        return _Opened(*deep_tiff(content))
    assert isinstance(image, TiffImagePlugin.TiffImageFile)
    tag, tags = ExifTags.Base, image.tag_v2
    is_preview = tags.get(tag.NewSubfileType, 0) & 1 and tag.SubIFDs in tags
    if is_preview or tag.DNGVersion in tags or content[8:11] == b"CR\2":
        raise SealegsError("camera RAW files are not read; export the photo as JPEG or TIFF")
    hides_bands = image.mode == "L" and tags.get(tag.SamplesPerPixel, 1) > 2
    if hides_bands or max(tags.get(tag.BitsPerSample, (1,))) > 8:
        return _Opened(*deep_tiff(content))
    return _Opened(image)


def _open_with_pillow(file: IO[bytes], suffix: str | None) -> Image.Image:
    try:
        return Image.open(file, formats=(*_FORMATS, _heif_format()) if suffix == ".heic" else _FORMATS)
    except UnidentifiedImageError:
        if suffix:
            raise SealegsError(f"a {suffix} file that is damaged, or of a kind that is not read") from None
        raise SealegsError(f"not an image in a known format ({', '.join(_FORMATS)}, HEIC)") from None


def _check_pixels(size: tuple[int, int]) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise Image.DecompressionBombError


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
    if isinstance(image, CheckedJpeg) and not image.info:
        return 1
    try:
        # A PNG's own getexif would decode its pixels.
        return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    except Exception:  # damaged metadata must not cost a good picture
        return 1


def _upright_rgb(opened: _Opened) -> Image.Image:
    width, height = size = opened.image.size
    if not 0 < max(size) <= MAX_ASPECT_RATIO * min(size):
        raise SealegsError(f"{width} x {height} pixels is thinner than {MAX_ASPECT_RATIO} to 1")
    if isinstance(image := opened.image, DeepImage):
        image = image.load()
    # Pillow opens a 16-bit PGM in the 32-bit mode.
    if image.mode in ("F", "I") and (image.mode, image.format) != ("I", "PPM"):
        check_unsigned(np.dtype(np.float32 if image.mode == "F" else np.int32))
    image.load()  # A truncated file fails here.
    if (turn := _TURN_FOR_ORIENTATION.get(opened.orientation or _orientation(image))) is not None:
        image = image.transpose(turn)
    if image.mode.startswith("I"):
        samples = np.asarray(image).astype(np.uint16)
        samples[samples == image.info.get("transparency", -1)] = 2**16 - 1
        image = DeepImage(image.size, lambda: samples).load()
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
