"""Small pictures of a user's images. Each is encoded anew, so it holds nothing of the file but its pixels."""

import io

from sealegs.inputs.decoding import Content, decoded


def thumbnail(content: Content, side: int, kind: str, **settings: int) -> bytes:
    with decoded(content, side) as image:
        image = image.copy() if image is content else image
        image.thumbnail((side, side))
    image.info.clear()  # A photo's metadata can say where it was taken.
    image.save(file := io.BytesIO(), kind, **settings)
    return file.getvalue()
