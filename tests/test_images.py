import io
import os
import struct
import sys
import tracemalloc
import zlib

import numpy as np
import pytest
from helpers import CLASSES, noise_image, saved
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from sealegs import Classifier
from sealegs.inputs.decoding import decode


@pytest.fixture(scope="module")
def classifier(model):
    return Classifier(CLASSES, "zero-shot", model)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied(kind, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    content = saved(noise_image(0), kind, exif=exif)
    upright = decode(content)
    assert upright.size == ((32, 40) if orientation > 4 else (40, 32))
    np.testing.assert_array_equal(upright, ImageOps.exif_transpose(Image.open(io.BytesIO(content))))


def test_a_mistyped_exif_tag_does_not_cost_the_photo():
    rotated = struct.pack("<HHII", ExifTags.Base.Orientation, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", ExifTags.Base.XResolution, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + rotated + resolution_as_text + bytes(4)
    assert decode(saved(noise_image(0), "JPEG", exif=exif)).size == (32, 40)
    assert decode(saved(noise_image(0), "PNG", exif=b"not exif at all")).size == (40, 32)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bit_grey_keeps_its_tones(kind):
    grey = noise_image(0).convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    np.testing.assert_array_equal(decode(saved(deep, kind)), grey.convert("RGB"))


@pytest.mark.parametrize(("mode", "settings"), [("RGBA", {}), ("LA", {}), ("P", {"transparency": 0})])
def test_transparency_shows_white(mode, settings):
    assert decode(saved(Image.new(mode, (4, 4)), **settings)).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (b"", "the file is empty"),
        (b"<html>", "not an image in a known format"),
        (saved(noise_image(0, (400, 300)), "JPEG")[:2000], "truncated"),
        (saved(noise_image(0), "EPS"), "not an image in a known format"),
        (saved(Image.new("L", (1, 5000))), "thinner than 200 to 1"),
        (Image.new("F", (4, 4)), "no fixed range"),
        (Image.new("I", (4, 4)), "no fixed range"),
        (np.zeros((4, 4, 3)), "must be uint8"),
        (np.zeros((3, 8, 8), np.uint8), "H x W x 3"),
        ("missing.png", "No such file"),
        (7, "not a path"),
    ],
    ids=range(11),
)
def test_an_unreadable_image_has_its_cause_in_its_row(classifier, item, cause):
    failed, read = classifier.predict([item, noise_image(0)]).errors
    assert cause in failed
    assert read is None


@given(st.sampled_from(["PNG", "JPEG", "GIF", "WEBP", "TIFF"]), st.integers(0, 300), st.integers(0, 255))
def test_a_damaged_file_gives_a_label_or_an_error(classifier, kind, place, value):
    content = bytearray(saved(noise_image(0), kind))
    content[place % len(content)] = value
    result = classifier.predict([bytes(content)])
    assert (result.labels[0] is None) != (result.errors[0] is None)


def test_sixteen_bit_transparency_shows_white():
    assert decode(saved(Image.new("I;16", (4, 4)), transparency=0)).getpixel((0, 0)) == (255, 255, 255)


def test_cmyk_with_a_damaged_profile_is_still_read():
    content = saved(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "TIFF", icc_profile=b"not a profile")
    assert decode(content).getpixel((0, 0)) == (255, 0, 0)


def test_heic_is_read_upright_or_its_row_says_how(classifier, monkeypatch):
    pytest.importorskip("pillow_heif").register_heif_opener()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    content = saved(noise_image(0, (80, 64)), "HEIF", exif=exif.tobytes(), quality=95)
    upright = np.asarray(noise_image(0, (80, 64)).rotate(-90, expand=True), int)
    assert abs(np.asarray(decode(content)) - upright).mean() < 5
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert "pip install pillow-heif" in classifier.predict([content]).errors[0]


def png_header(width, height):
    """With too few pixels behind it, so that any attempt to decode it fails in another way."""
    content = bytearray(saved(Image.new("1", (8, 8))))
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


def test_the_pixel_limit_is_ours_and_pillows_is_put_back(classifier):
    before = Image.MAX_IMAGE_PIXELS
    over, phone = classifier.predict([png_header(25_001, 10_000), png_header(16_320, 12_240)]).errors
    assert "over the limit of 250 million pixels" in over
    assert "truncated" in phone
    assert before == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize(
    ("name", "start", "size", "cause"),
    [
        ("x.png", b"", 2**30 + 1, "over the limit of 1 GiB"),
        ("x.png", png_header(50_000, 50_000), 2**30, "250 million pixels"),
        ("x.png", b"junk", 2**30, "not an image"),
        ("x.NEF", saved(noise_image(0), "TIFF"), 9999, ".nef files are not read"),
    ],
    ids=range(4),
)
def test_a_file_is_refused_without_being_read_whole(classifier, tmp_path, name, start, size, cause):
    (path := tmp_path / name).write_bytes(start)
    os.truncate(path, size)
    tracemalloc.start()
    [error] = classifier.predict([path]).errors
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert cause in error
    assert peak < 10**7
