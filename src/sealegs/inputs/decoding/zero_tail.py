"""Finds a WebP, AVIF or HEIC file whose picture was cut short and filled up with zeros."""

from PIL import Image


def ends_in_a_hole(content: bytes, image: Image.Image) -> bool:
    """A broken download leaves zeros, from which these decoders make up a picture."""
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
