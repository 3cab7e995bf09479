import io
import os
import struct

import numpy as np
import pytest
from helpers import CLASSES, noise_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from sealegs import Classifier, Folder, SealegsError
from sealegs.inputs.decode import decode


@pytest.fixture(scope="module")
def classifier(model):
    return Classifier(CLASSES, "zero-shot", model)


def saved(image, kind="PNG", **settings):
    file = io.BytesIO()
    image.save(file, kind, **settings)
    return file.getvalue()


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


def test_a_folder_lists_images_in_order_and_counts_the_rest(classifier, tmp_path):
    for name in [
        "b.PNG",
        "a/z.png",
        "a b/é.png",
        "._b.png",
        ".cache/x.png",
        "notes.txt",
        os.fsdecode(b"\xff.png"),
    ]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(saved(noise_image(0)))
    folder = Folder(tmp_path)
    result = classifier.predict(folder)
    assert result.paths == ["a b/é.png", "a/z.png", "b.PNG", "\\xff.png"]
    assert not any(result.errors)
    assert folder.skipped == 3


def test_links_are_followed_and_odd_entries_cost_a_row(classifier, tmp_path, photos):
    folder = tmp_path / "links"
    folder.mkdir()
    (folder / "linked").symlink_to(photos / "b")
    (folder / "loop").symlink_to(folder)
    (folder / "dangling.jpg").symlink_to("nowhere")
    os.mkfifo(folder / "pipe.jpg")
    result = classifier.predict(Folder(folder))
    assert result.paths == ["dangling.jpg", *(f"linked/c/{n:02}.png" for n in (2, 5, 8, 11)), "pipe.jpg"]
    assert [bool(error) for error in result.errors] == [True, False, False, False, False, True]


def test_a_folder_with_no_images_is_refused(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(SealegsError, match=r"no images in the folder .*\(1 hidden or other"):
        Folder(tmp_path)
