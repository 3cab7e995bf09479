"""From a file's bytes, a PIL image or an array to an upright RGB image."""

import io
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import PurePosixPath
from typing import IO, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageFile, TiffImagePlugin, UnidentifiedImageError

from sealegs.errors import SealegsError, UnreadableImageError, brief
from sealegs.inputs.decoding.deep import (
    RAW_IS_NOT_READ,
    DeepImage,
    check_unsigned,
    deep_jpeg_2000,
    deep_png,
    deep_pnm,
    deep_tiff,
)
from sealegs.inputs.decoding.jpeg import CheckedJpeg
from sealegs.inputs.decoding.png import bare_png, declared_size
from sealegs.inputs.decoding.zero_tail import ends_in_a_hole
from sealegs.rows import VIDEO_EXTENSIONS

Content: TypeAlias = bytes | Image.Image | NDArray[np.uint8]

# Pillow knows more formats, but some of those hand the file to another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")
MAX_PIXELS = 250_000_000
MAX_FILE_BYTES = 2**30
_WORTH_A_LOOK_FIRST = 32 * 2**20
# The short side is scaled up to the model's input, so a thin strip would grow to gigabytes.
MAX_ASPECT_RATIO = 200
# Larger images take turns, or every core could hold a gigabyte at once.
_PIXELS_DECODED_ALONE = 50_000_000
_DECODING_ALONE = threading.Lock()

# These are photos all the same, so each gets a row with an error and not silence.
UNREADABLE_EXTENSIONS = {
    *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2", ".srw"),
    *(".jxl", ".psd"),
}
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

# ImageOps.exif_transpose would write the EXIF block back, and fail on a mistyped tag of any kind.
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


# Pillow warns of odd metadata and of large photos that it reads well.
_QUIET = ("ignore", None, Warning, re.compile(r"PIL\."), 0)


class _PillowSettings:
    """Pillow's settings hold for the whole process. The first thread in changes them, and the last one out
    puts them back."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                # Pillow refuses twice its setting. By default, that is less than a phone's 200 million.
                self._their_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2
                # Many programs turn this on, and a cut file would then pass as a picture.
                self._their_leniency, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, False
                self._filters = cast("list[object]", warnings.filters)
                self._filters.insert(0, _QUIET)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                Image.MAX_IMAGE_PIXELS = self._their_limit
                ImageFile.LOAD_TRUNCATED_IMAGES = self._their_leniency
                with suppress(ValueError):
                    self._filters.remove(_QUIET)


_PILLOW_SETTINGS = _PillowSettings()


@contextmanager
def _reading() -> Iterator[None]:
    try:
        with _PILLOW_SETTINGS:
            yield
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(
            f"the image is over the limit of {MAX_PIXELS // 10**6} million pixels"
        ) from error
    except Exception as error:  # Pillow's decoders raise many types for a damaged file.
        raise UnreadableImageError(brief(error)) from error


def read_image_file(name: str, size: int, open_file: Callable[[], IO[bytes]]) -> bytes:
    """Read a file's bytes. One that is too large, or plainly no image that we read, is refused unread."""
    if size > MAX_FILE_BYTES:
        raise SealegsError(f"the file is over the limit of {MAX_FILE_BYTES // 2**30} GiB")
    with open_file() as file:
        head, named = file.read(HEAD_BYTES), PurePosixPath(name).suffix.lower()
        # Many RAW files are TIFFs, of which Pillow would read a tiny preview.
        if named in UNREADABLE_EXTENSIONS and extension_for(head) in (None, ".tif"):
            raise SealegsError(f"{named} files are not read; export the photo as JPEG or TIFF")
        if named in VIDEO_EXTENSIONS and extension_for(head) is None:
            raise SealegsError("a video clip, not an image; the command and open_source read its frames")
        if size > _WORTH_A_LOOK_FIRST:
            _check_header(file, head)
        file.seek(0)
        return file.read(size)


def decode(content: Content, least_side: int | None = None) -> Image.Image:
    """With `least_side`, a JPEG may come smaller, which is far quicker."""
    with decoded(content, least_side) as image:
        return image


@contextmanager
def decoded(content: Content, least_side: int | None) -> Iterator[Image.Image]:
    """This is `decode` for one of many threads. While the block holds a huge image, no other is decoded."""
    with ExitStack() as held:
        with _reading():
            opened = _open_any(content, least_side)
            if opened.pixels > _PIXELS_DECODED_ALONE:
                held.enter_context(_DECODING_ALONE)
            image = _upright_rgb(opened)
            del opened
        yield image


def is_whole_and_shallow(content: bytes) -> bool:
    """Whether Pillow alone gives the right picture of this file."""
    with suppress(UnreadableImageError), _reading():
        if isinstance(image := _open(content, least_side=1).image, Image.Image):
            image.load()
            return not image.mode.startswith("I")
    return False


def _check_header(file: IO[bytes], head: bytes) -> None:
    suffix = extension_for(head)
    with _reading():
        if suffix == ".png":
            _check_pixels(declared_size(head))
        elif suffix is None:
            _open_with_pillow(file, suffix)
        else:
            # Our own readers take some files that Pillow does not.
            with suppress(SealegsError):
                _open_with_pillow(file, suffix)


def has_more_pixels(content: bytes, most: float) -> bool:
    """This reads only the header. A file that is no image has none."""
    try:
        with _reading():
            return _open(content).pixels > most
    except UnreadableImageError as error:
        return isinstance(error.__cause__, Image.DecompressionBombError)


def extension_for(head: bytes) -> str | None:
    """Tell a photo's format from the first bytes of its file."""
    return next((suffix for suffix, pattern in _SIGNATURES.items() if pattern.match(head)), None)


def _open_any(content: Content, least_side: int | None) -> _Opened:
    if isinstance(content, Image.Image):
        unread = _unread_file(content)
        return _open(unread) if unread else _Opened(content)
    if isinstance(content, np.ndarray):
        return _Opened(_from_array(content))
    if not isinstance(content, bytes | bytearray | memoryview):
        raise SealegsError(f"not a path, bytes, a PIL image or a uint8 array, but {type(content).__name__}")
    return _open(bytes(content), least_side)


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
        if suffix in (".webp", ".avif", ".heic") and ends_in_a_hole(content, image):
            raise SealegsError("the file is damaged: much of its picture is zeros")
        open_deep = {".jp2": deep_jpeg_2000, ".ppm": deep_pnm}.get(suffix or "")
        deep = open_deep(content, image.size) if open_deep else None
    return _Opened(deep, _orientation(image)) if deep else _Opened(image)


def _open_tiff(content: bytes) -> _Opened:
    try:
        image = _open_with_pillow(io.BytesIO(content), ".tif")
    except SealegsError:
        return _Opened(*deep_tiff(content))
    assert isinstance(image, TiffImagePlugin.TiffImageFile)
    tag, tags = ExifTags.Base, image.tag_v2
    is_preview = tags.get(tag.NewSubfileType, 0) & 1 and (tag.SubIFDs in tags or tag.DNGVersion in tags)
    if is_preview or content[8:11] == b"CR\2":
        raise SealegsError(RAW_IS_NOT_READ)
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
    except Exception:  # Damaged metadata must not cost a good picture.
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
