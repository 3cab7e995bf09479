"""How near each odd form of an image embeds to its clean twin.

python benchmarks/image_forms.py DATA
"""

import io
import sys
from pathlib import Path

import numpy as np
import pillow_heif
from labelled import embeddings_of, print_header, print_row
from PIL import ExifTags, Image, ImageDraw

from sealegs import load_model

PHOTOS = 8
_AVIF = {"quality": 100, "subsampling": "4:4:4"}
_LOSSLESS_HEIC = {"quality": -1, "chroma": 444, "matrix_coefficients": 0}


def saved(image: Image.Image, kind: str, **settings: object) -> bytes:
    image.save(file := io.BytesIO(), kind, **settings)
    return file.getvalue()


def forms(photo: Image.Image) -> dict[str, tuple[bytes, Image.Image]]:
    """Each form's file, and the RGB image that a viewer shows for it, before any lossy compression."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    on_its_side, grey, palette = photo.rotate(90, expand=True), photo.convert("L"), photo.quantize()
    ImageDraw.Draw(oval := Image.new("L", photo.size)).ellipse((0, 0, *photo.size), 255)
    cut_out, on_white = (
        Image.composite(photo.convert("RGBA"), Image.new("RGBA", photo.size, rest), oval)
        for rest in ((0, 0, 0, 0), "white")
    )
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    fine = {"quality": 100, "subsampling": 0}
    avif = saved(photo, "AVIF", **_AVIF)
    return {
        "JPEG": (saved(photo, "JPEG", **fine), photo),
        "JPEG, turned by EXIF": (saved(on_its_side, "JPEG", exif=exif, **fine), photo),
        "JPEG, CMYK": (saved(photo.convert("CMYK"), "JPEG", **fine), photo),
        "PNG, transparent": (saved(cut_out, "PNG"), on_white),
        "PNG, grey": (saved(grey, "PNG"), grey),
        "PNG, 16-bit": (saved(deep, "PNG"), grey),
        "PNG, palette": (saved(palette, "PNG"), palette),
        "GIF": (saved(palette, "GIF"), palette),
        "BMP": (saved(photo, "BMP"), photo),
        "TIFF, 16-bit": (saved(deep, "TIFF"), grey),
        "TIFF, CMYK": (saved(photo.convert("CMYK"), "TIFF"), photo),
        "WebP, transparent": (saved(cut_out, "WEBP", lossless=True), on_white),
        "AVIF": (avif, photo),
        "AVIF, turned, beside the upright AVIF": (
            saved(on_its_side, "AVIF", exif=exif.tobytes(), **_AVIF),
            Image.open(io.BytesIO(avif)),
        ),
        "HEIC": (saved(photo, "HEIF", quality=100, chroma=444), photo),
        "HEIC, lossless, turned": (saved(on_its_side, "HEIF", exif=exif.tobytes(), **_LOSSLESS_HEIC), photo),
    }


def main(data: Path) -> None:
    pillow_heif.register_heif_opener()
    model, files = (
        load_model("ViT-B/16", precision="fp32"),
        sorted((data / "images" / "caltech-101").rglob("*.jpg")),
    )
    photos = [forms(Image.open(file).convert("RGB")) for file in files[:: len(files) // PHOTOS][:PHOTOS]]
    print_header("Form", "Least cosine")
    for name in photos[0]:
        pairs = [image for photo in photos for image in (photo[name][0], photo[name][1].convert("RGB"))]
        found = embeddings_of(pairs, model)
        print_row(name, f"{(found[::2] * found[1::2]).sum(axis=1).min():.4f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
