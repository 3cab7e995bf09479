"""Files with over 8 bits a sample give the picture of their 8-bit twins."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import noise_image, saved
from PIL import Image

from sealegs import SealegsError
from sealegs.inputs.decoding import decode

COLOUR = np.asarray(noise_image(0, (80, 64)))
GREY = COLOUR[:, :, 1]


def tiff(samples, **settings):
    settings.setdefault("photometric", "rgb" if samples.ndim == 3 else "minisblack")
    tifffile.imwrite(file := io.BytesIO(), samples, **settings)
    return file.getvalue()


def pnm(samples, highest=65535):
    header = f"P{samples.ndim + 3}\n# a comment\n{samples.shape[1]} {samples.shape[0]}\n{highest}\n"
    return header.encode() + samples.astype(">u2").tobytes()


def deepened(picture, bits):
    """The low bits hold noise, as a sensor's do."""
    return picture.astype(np.uint16) << (bits - 8) | np.random.default_rng(0).integers(
        0, 2 ** (bits - 8), picture.shape, np.uint16
    )


def assert_shows(content, picture):
    np.testing.assert_array_equal(decode(content), Image.fromarray(picture).convert("RGB"))


WRITERS = {
    "png": imagecodecs.png_encode,
    "tiff": tiff,
    "big-endian tiff in tiles": lambda samples: tiff(
        samples, byteorder=">", tile=(16, 16), compression="lzw"
    ),
    "bigtiff": lambda samples: tiff(samples, bigtiff=True),
    "gdal's grey bands": lambda samples: tiff(samples, photometric="minisblack", planarconfig="contig"),
    "pnm": pnm,
    "jpeg 2000": lambda samples: imagecodecs.jpeg2k_encode(samples, reversible=True),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("picture", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_an_undeclared_depth_is_found(write, picture, bits):
    assert_shows(write(deepened(picture, bits)), picture)


@pytest.mark.parametrize(
    "write",
    [
        lambda samples: tiff(samples, extratags=[(281, "H", 1, 4095)]),
        lambda samples: pnm(samples, 4095),
        lambda samples: imagecodecs.jpeg2k_encode(samples, reversible=True, bitspersample=12),
    ],
)
def test_a_dark_picture_stays_dark_if_its_depth_is_declared(write):
    assert_shows(write(deepened(COLOUR // 5, 12)), COLOUR // 5)


@pytest.mark.parametrize("scale", [16, 4095 / 255, 256, 257])
def test_a_dark_picture_stays_dark_if_it_was_scaled_up_from_8_bits(scale):
    assert_shows(tiff((COLOUR // 5 * float(scale)).round().astype(np.uint16)), COLOUR // 5)


def test_missing_data_and_hot_pixels_do_not_darken_the_rest():
    samples, picture = deepened(GREY, 12), GREY.copy()
    samples[:20], samples[30, 30] = 65535, 50_000
    picture[:20] = picture[30, 30] = 255
    assert_shows(tiff(samples), picture)


@pytest.mark.parametrize("marks", [(0, 5000), (0, 16383), (9, 32767), (9, 65534), (9, 9999)])
def test_any_mark_for_missing_data_and_any_hot_pixel_is_left_out(marks):
    samples, picture = deepened(GREY, 12), GREY.copy()
    rows, value = marks
    samples[:rows], samples[30, 30] = value, value
    picture[:rows] = picture[30, 30] = 255
    assert_shows(tiff(samples), picture)


def test_a_small_highlight_is_no_hot_pixel():
    picture = GREY // 5
    picture[30, 29:32] = 60, 80, 60
    assert_shows(tiff(deepened(picture, 14)), picture)


@pytest.mark.parametrize("highest", [256, 300, 1000, 4096, 10_000])
def test_a_pnm_may_declare_any_highest_value(highest):
    shown = np.asarray(decode(pnm((COLOUR / 255 * highest).round(), highest)))
    np.testing.assert_allclose(shown.astype(int), COLOUR, atol=1)


def test_a_pnm_in_plain_text():
    assert_shows(b"P3 80 64 65535\n" + " ".join(map(str, deepened(COLOUR, 12).ravel())).encode(), COLOUR)


def test_a_signed_jpeg_2000_and_a_tiff_with_a_raw_files_tags_are_read():
    signed = (deepened(GREY, 16).astype(int) - 2**15).astype(np.int16)
    assert_shows(imagecodecs.jpeg2k_encode(signed, reversible=True), GREY)
    assert_shows(tiff(COLOUR, extratags=[(50706, "B", 4, (1, 4, 0, 0))]), COLOUR)


@pytest.mark.parametrize("bits", [12, 16])
def test_white_is_zero(bits):
    assert_shows(tiff(deepened(255 - GREY, bits), photometric="miniswhite"), GREY)


@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
@pytest.mark.parametrize("bits", [8, 12])
def test_bands_in_separate_planes(photometric, bits):
    samples = COLOUR if bits == 8 else deepened(COLOUR, bits)
    assert_shows(tiff(samples.transpose(2, 0, 1), photometric=photometric, planarconfig="separate"), COLOUR)


@pytest.mark.parametrize(
    "write", [imagecodecs.png_encode, lambda samples: tiff(samples, extrasamples=["unassalpha"])]
)
def test_an_opaque_alpha_band_says_nothing_of_the_depth(write):
    alpha, picture = np.full(GREY.shape, 65535, np.uint16), COLOUR.copy()
    alpha[:9], picture[:9] = 0, 255
    assert_shows(write(np.dstack([deepened(COLOUR, 12), alpha])), picture)


def test_a_deep_file_is_turned_upright():
    assert_shows(tiff(deepened(np.rot90(COLOUR), 12), extratags=[(274, "H", 1, 6)]), COLOUR)


def test_images_from_pillow_are_read_as_their_files_are():
    assert_shows(Image.fromarray(deepened(GREY, 12)), GREY)
    assert_shows(Image.open(io.BytesIO(tiff(deepened(COLOUR, 12)))), COLOUR)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (tiff(np.zeros((8, 8, 13), np.uint16), photometric="minisblack", planarconfig="contig"), "13 bands"),
        (tiff(np.zeros((5, 8, 8), np.uint8), photometric="minisblack", planarconfig="separate"), "5 bands"),
        (tiff(np.zeros((8, 8, 3), np.float32)), "32-bit floats"),
        (tiff(np.zeros((8, 8), np.int16)), "16-bit signed integers"),
        (pnm(deepened(GREY, 12))[:-9], "truncated"),
        (saved(noise_image(0), "TIFF", tiffinfo={50706: b"\1\4\0\0", 254: 1}), "camera RAW"),
        (tiff(deepened(GREY, 12), photometric="cfa"), "camera RAW"),
    ],
    ids=range(7),
)
def test_what_has_no_one_picture_is_named(content, cause):
    with pytest.raises(SealegsError, match=cause):
        decode(content)
