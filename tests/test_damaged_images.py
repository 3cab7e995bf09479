"""A file gives its whole picture or an error, and its metadata never decides which."""

import io
import struct
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import pytest
from helpers import noise_image, saved
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageFile, ImageOps, PngImagePlugin

from sealegs import SealegsError
from sealegs.inputs.decoding import decode, has_more_pixels

END = b"\xff\xd9"
JPEG_FORMS = {
    "plain": {},
    "fine": {"quality": 98, "subsampling": 0},
    "optimised": {"optimize": True},
    "progressive": {"progressive": True},
    "restarts": {"restart_marker_rows": 1},
}
jpeg_forms = pytest.mark.parametrize("form", JPEG_FORMS.values(), ids=JPEG_FORMS)


def photo(seed=0, size=(160, 120)):
    grain = np.random.default_rng(seed).normal(0, 12, (size[1], size[0], 3))
    return Image.fromarray((np.asarray(noise_image(seed, size)) + grain).clip(0, 255).astype(np.uint8))


def assert_same(content, clean):
    np.testing.assert_array_equal(
        decode(content), ImageOps.exif_transpose(Image.open(io.BytesIO(clean))).convert("RGB")
    )


def with_samsungs_scan_header(content):
    end = content.index(b"\xff\xda") + 14
    return content[: end - 3] + bytes(3) + content[end:]


@jpeg_forms
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize(
    "ending",
    [
        END,
        b"",
        b"\xff",
        b"junk" * 9 + END,
        bytes(5000) + END,
        END + b"junk" + END,
        END + bytes(5000),
        bytes(5000),
    ],
    ids=range(8),
)
def test_a_whole_jpeg_is_read_however_it_ends(form, mode, ending):
    clean = saved(photo().convert(mode), "JPEG", **form)
    assert_same(clean[:-2] + ending, clean)


@jpeg_forms
@given(st.floats(0.15, 0.25), st.sampled_from(["nothing", "end", "zeros", "zeros and end", "ones", "hole"]))
def test_a_jpeg_that_has_lost_most_of_its_picture_is_an_error(form, share, rest):
    clean = saved(photo(), "JPEG", **form)
    kept = clean[: int(share * len(clean))]
    damaged = {
        "nothing": kept,
        "end": kept + END,
        "zeros": kept.ljust(len(clean), b"\0"),
        "zeros and end": kept.ljust(len(clean) - 2, b"\0") + END,
        "ones": kept.ljust(len(clean), b"\xff"),
        "hole": kept.ljust(len(clean) - 300, b"\0") + clean[-300:],
    }[rest]
    for least_side in (None, 16):
        with pytest.raises((SealegsError, OSError)):
            decode(damaged, least_side)


def test_a_large_jpeg_is_checked_all_through():
    clean = saved(photo(size=(1600, 1200)), "JPEG", quality=95, restart_marker_rows=1)
    assert len(clean) > 2**19
    assert_same(clean[:-2], clean)
    for cut in (2**18, 2**18 + 700, 2**19):
        with pytest.raises(SealegsError, match="part of its picture is lost"):
            decode(clean[:cut] + END + clean)


def test_samsungs_scan_header_hides_no_loss():
    odd = with_samsungs_scan_header(clean := saved(photo(), "JPEG"))
    assert_same(odd, clean)
    with pytest.raises(SealegsError, match="part of its picture is lost"):
        decode(odd[: len(odd) // 3] + END)


@pytest.mark.parametrize("form", [{"optimize": True}, {"progressive": True}])
@pytest.mark.parametrize("height", range(400, 480, 16))
def test_zeros_that_code_a_flat_area_are_no_hole(form, height):
    page = Image.new("RGB", (640, height), "white")
    page.paste(photo(size=(64, 48)))
    clean = saved(page, "JPEG", **form)
    assert bytes(100) in clean
    for content in (clean, clean[:-2]):
        assert_same(content, clean)


@pytest.mark.parametrize("ending", [b"", END])
def test_zeros_are_a_loss_also_where_a_flat_area_could_have_as_many(ending):
    page = Image.new("RGB", (2000, 2000), "white")
    page.paste(photo(size=(256, 256)), (900, 900))
    clean = saved(page, "JPEG", optimize=True)
    with pytest.raises(SealegsError, match="part of its picture is lost"):
        decode(clean[: len(clean) // 5].ljust(len(clean), b"\0") + ending)


def test_a_lossless_jpeg_may_have_a_flat_area():
    page = Image.new("L", (320, 240), "white")
    page.paste(photo())
    np.testing.assert_array_equal(
        decode(imagecodecs.jpeg8_encode(np.asarray(page), lossless=True)), page.convert("RGB")
    )


def test_a_progressive_jpeg_may_leave_out_the_scans_that_only_refine_it():
    content = saved(photo(), "JPEG", progressive=True)
    coarser = content[: content.rindex(b"\xff\xc4")] + END
    assert_same(coarser, coarser)


def test_a_programs_own_leniency_and_its_unread_images_hide_no_loss(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    for cut in (saved(photo())[:9000], saved(photo(), "JPEG")[:2000] + END):
        for image in (cut, Image.open(io.BytesIO(cut))):
            with pytest.raises((SealegsError, OSError), match="truncated"):
                decode(image)
    assert ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.parametrize(
    ("kind", "settings"), [("PNG", {}), ("WEBP", {}), ("WEBP", {"lossless": True}), ("AVIF", {"speed": 10})]
)
def test_other_compressed_files_that_end_in_zeros_are_errors(kind, settings):
    clean = saved(photo(), kind, **settings)
    assert_same(clean, clean)
    with pytest.raises(SealegsError, match="damaged"):
        decode(clean[: len(clean) // 3].ljust(len(clean), b"\0"))


def test_a_flat_lossless_webp_may_end_in_zeros():
    page = Image.new("RGB", (200, 200), "white")
    page.paste(photo(size=(100, 20)))
    content = saved(page, "WEBP", lossless=True, method=0, quality=0)
    assert_same(content, content)


def png_chunk(kind, data, damage=0):
    return struct.pack(">I4s", len(data), kind) + data + struct.pack(">I", zlib.crc32(kind + data) ^ damage)


BOMB = zlib.compress(bytes(2**26))


@pytest.mark.parametrize("place", [33, -12], ids=["before", "after"])
@pytest.mark.parametrize(
    "chunk",
    [
        png_chunk(b"iCCP", b"big\0\0" + BOMB),
        png_chunk(b"iCCP", b"odd\0\7" + zlib.compress(b"x")),
        png_chunk(b"iCCP", b"own\0\0" + zlib.compress(b"x"), damage=1),
        png_chunk(b"zTXt", b"workflow\0\0" + BOMB) * 5,
        png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + BOMB),
        png_chunk(b"eXIf", b"II*\0junk", damage=1),
        png_chunk(b"pHYs", b"short"),
        png_chunk(b"ab_1", b"a private chunk"),
    ],
    ids=range(8),
)
def test_a_pngs_metadata_costs_neither_its_picture_nor_memory(place, chunk):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    clean = saved(photo(), exif=None if b"eXIf" in chunk else exif)
    content = clean[:place] + chunk + clean[place:]
    tracemalloc.start()
    assert_same(content, clean)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23
    assert has_more_pixels(content, 100)


def test_a_mistyped_resolution_costs_a_jpeg_neither_its_picture_nor_its_rotation():
    tags = [(274, 3, 6), (282, 1, 72), (296, 3, 2)]
    exif = (
        b"Exif\0\0II*\0\x08\0\0\0\3\0"
        + b"".join(struct.pack("<HHII", tag, kind, 1, value) for tag, kind, value in tags)
        + bytes(4)
    )
    content = saved(photo(), "JPEG")
    assert decode(content[:2] + b"\xff\xe1" + (len(exif) + 2).to_bytes(2) + exif + content[20:]).size == (
        120,
        160,
    )


def test_a_pngs_xmp_still_turns_it():
    (texts := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", '<x tiff:Orientation="6"/>', zip=True)
    assert decode(saved(photo(), pnginfo=texts)).size == (120, 160)


@pytest.mark.parametrize(
    "segment", [b"\xff\xe2\x00\x0eICC_PROFILE\0", b"\xff\xe0\x00\x07JFIF\0", b"\xff\xee\x00\x07Adobe"]
)
def test_a_jpegs_metadata_does_not_cost_its_picture(segment):
    clean = saved(photo(), "JPEG")
    assert_same(clean[:2] + segment + clean[2:], clean)
