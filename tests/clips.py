"""Small clips in which each frame shows its own number."""

from fractions import Fraction

import av
import numpy as np

WIDTH, HEIGHT, BITS = 96, 64, 12


def picture(number):
    """Its top has a bar for each bit. The noise below gives its packets some size."""
    pixels = np.random.default_rng(number).integers(90, 160, (HEIGHT, WIDTH, 3), np.uint8)
    pixels[:32] = np.repeat([255 * (number >> bit & 1) for bit in range(BITS)], WIDTH // BITS)[:, None]
    return pixels


def number_in(image):
    bars = np.asarray(image.convert("L"))[8:24].reshape(16, BITS, -1).mean(axis=(0, 2))
    return sum(1 << bit for bit in np.flatnonzero(bars > 128).tolist())


def write_clip(
    path, frames=100, *, codec="libx264", rate=25, times=None, prepare=None, muxing=None, **options
):
    """`times` are in milliseconds."""
    unit = Fraction(1, 1000) if times else 1 / Fraction(rate)
    with av.open(path, "w", options=muxing) as container:
        stream = container.add_stream(codec, rate, {"g": "30", **options}, width=WIDTH, height=HEIGHT)
        stream.codec_context.time_base = unit
        if prepare:
            prepare(stream)
        for number, time in enumerate(times or range(frames)):
            frame = av.VideoFrame.from_ndarray(picture(number), "rgb24")
            frame.pts, frame.time_base = time, unit
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
