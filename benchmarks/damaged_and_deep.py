"""What becomes of deep and damaged copies of real photos, and what the checks for damage cost.

python benchmarks/damaged_and_deep.py DATA [deep] [damaged] [whole] [speed]
"""

import io
import sys
import time
from collections.abc import Callable
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from labelled import print_header, print_row
from PIL import ExifTags, Image

from sealegs import Classifier, Folder, read_classes
from sealegs.inputs.decoding import decode

PHOTOS = 100
SETS = {"eurosat": "eurosat", "caltech101": "caltech-101"}


def photo_files(folder: Path, count: int | None = PHOTOS) -> list[Path]:
    files = [folder / name for name in Folder(folder).files]
    return [files[place] for place in np.random.default_rng(0).permutation(len(files))[:count]]


def saved(image: Image.Image, **settings: object) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", **settings)
    return file.getvalue()


def is_read(content: bytes) -> bool:
    try:
        decode(content)
    except Exception:
        return False
    return True


def deep(data: Path) -> None:
    def as_tiff(samples: np.ndarray) -> bytes:
        tifffile.imwrite(file := io.BytesIO(), samples, photometric="rgb")
        return file.getvalue()

    random = np.random.default_rng(0)
    print_header("Set", "Bits", "Shifted, TIFF", "Scaled, PNG", "With noise in the low bits, TIFF")
    for name, folder in SETS.items():
        classifier = Classifier(
            read_classes(data / "embeddings" / f"{name}.classes.txt"), "zero-shot", "ViT-B/16"
        )
        photos = [
            np.asarray(Image.open(file).convert("RGB")) for file in photo_files(data / "images" / folder)
        ]
        twins = classifier.predict(photos).indices
        for bits in (10, 12, 14):
            shifted = [photo.astype(np.uint16) << (bits - 8) for photo in photos]
            scaled = [(photo * ((2**bits - 1) / 255)).round().astype(np.uint16) for photo in photos]
            noisy = [each + random.integers(0, 2 ** (bits - 8), each.shape, np.uint16) for each in shifted]
            forms = (map(as_tiff, shifted), map(imagecodecs.png_encode, scaled), map(as_tiff, noisy))
            print_row(name, bits, *((classifier.predict([*form]).indices == twins).sum() for form in forms))


def damaged(data: Path) -> None:
    changes: dict[str, Callable[[bytes], bytes]] = {
        "No end marker": lambda content: content[: content.rindex(b"\xff\xd9")],
        "Junk before the end marker": lambda content: content[:-2] + b"junk" * 99 + content[-2:],
        "Zeros after it": lambda content: content + bytes(4096),
        "A fifth, then zeros": lambda content: content[: len(content) // 5].ljust(len(content), b"\0"),
        "A fifth, then the end marker": lambda content: content[: len(content) // 5] + b"\xff\xd9",
    }
    print_header("Photos that are read", *changes)
    for name, folder in SETS.items():
        originals = [file.read_bytes() for file in photo_files(data / "images" / folder)]
        forms = {"as published": originals}
        for form in ({"optimize": True}, {"progressive": True}, {"restart_marker_rows": 1}):
            forms[next(iter(form))] = [saved(decode(content), quality=90, **form) for content in originals]
        for form, files in forms.items():
            print_row(
                f"{name}, {form}", *(sum(is_read(change(f)) for f in files) for change in changes.values())
            )


def pillow_alone(content: bytes, least_side: int | None = None) -> Image.Image:
    image = Image.open(io.BytesIO(content))
    image.draft(None, least_side and (least_side, least_side))
    image.load()
    image.getexif().get(ExifTags.Base.Orientation)
    return image if image.mode == "RGB" else image.convert("RGB")


def whole(data: Path) -> None:
    files = [file.read_bytes() for file in photo_files(data / "images", None)]
    same = sum(
        is_read(content) and decode(content).tobytes() == pillow_alone(content).tobytes() for content in files
    )
    print(f"Of {len(files):,} whole images, {same:,} are read, with Pillow's own pixels.")


def speed(data: Path, contenders: tuple[Callable[..., object], ...] = (pillow_alone, decode)) -> None:
    kinds = {
        name: [f.read_bytes() for f in photo_files(data / "images" / folder)] for name, folder in SETS.items()
    }
    tiles = [decode(content).resize((400, 300)) for content in kinds["caltech101"]]
    mosaic = Image.new("RGB", (4000, 3000))
    for place, tile in enumerate(tiles):
        mosaic.paste(tile, (place % 10 * 400, place // 10 * 300))
    kinds["12 megapixels"] = [saved(mosaic, quality=90)]
    kinds["12 megapixels, progressive"] = [saved(mosaic, quality=90, progressive=True)]
    print_header("Files", "Pillow alone, ms", "sealegs, ms", "Ratio")
    for name, files in kinds.items():
        times = np.empty((41, len(contenders)))
        for turn, place in np.ndindex(times.shape):
            start = time.perf_counter()
            for content in files:
                contenders[place](content, 336)
            times[turn, place] = 1000 * (time.perf_counter() - start) / len(files)
        ratio = np.median(times[:, 1] / times[:, 0])
        print_row(name, *(f"{median:.3f}" for median in np.median(times, axis=0)), f"{ratio:.2f}")


if __name__ == "__main__":
    for part in (deep, damaged, whole, speed):
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            part(Path(sys.argv[1]))
