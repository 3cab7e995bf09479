"""Chooses a clip's frames from its packets alone. They are not decoded, so cached frames cost little.

At each tick, 1 / fps seconds apart, the frame that is on the screen is taken, unless the tick before took it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sealegs.errors import SealegsError
from sealegs.inputs.source import digest
from sealegs.inputs.video.container import MAX_FRAME_PIXELS, open_clip_file
from sealegs.inputs.video.packets import LOST, Keyframe, TimedPacket, timed_packets

# Matroska rounds times to milliseconds, which must not move a frame past its tick.
_ROUNDING_SECONDS = 0.001
_KEYFRAME = np.dtype([("packet", "i8"), ("timestamp", "i8"), ("position", "i8"), ("digest", "V16")])
_SAMPLE = np.dtype(
    [
        ("time", "f8"),
        ("end", "f8"),
        ("packet", "i8"),
        ("own_digest", "V16"),
        ("digest", "V16"),
        ("keyframe", _KEYFRAME),
        ("earlier_keyframe", _KEYFRAME),
    ]
)
_NO_KEYFRAME = Keyframe(LOST, 0, 0, b"")


@dataclass(frozen=True, eq=False)
class Index:
    file: Path
    samples: NDArray[Any]
    """A sample's `digest` covers every packet up to its own, and so settles its picture."""


class _Candidate(NamedTuple):
    """The latest frame so far that belongs to a tick."""

    time: float
    lost_since: float | None
    place: tuple[int, bytes, bytes, Keyframe, Keyframe]


def index_of(file: Path, fps: float) -> Index:
    container, stream = open_clip_file(file)
    with container:
        codec = stream.codec_context
        if codec.width * codec.height > MAX_FRAME_PIXELS:
            raise SealegsError(f"its frames are over the limit of {MAX_FRAME_PIXELS // 10**6} million pixels")
        settings = (codec.name, codec.extradata, codec.coded_side_data, str(stream.sample_aspect_ratio))
        by_tick, end = _latest_by_tick(
            timed_packets(container, stream), fps, digest(ascii(settings).encode())
        )
    if all(frame.lost_since is not None for frame in by_tick.values()):
        raise SealegsError("the clip is damaged, or has no frames")
    ticks = sorted(by_tick)
    # The last frames belong to a tick that comes after the clip's end.
    if ticks[1:] and by_tick[ticks[-1]].lost_since is None and ticks[-1] / fps > end - _ROUNDING_SECONDS:
        ticks.pop()
    ends = [tick / fps if (lost := by_tick[tick].lost_since) is None else lost for tick in ticks[1:]]
    samples = [
        (round(tick / fps, 3), round(max(until, tick / fps), 3), *by_tick[tick].place)
        for tick, until in zip(ticks, [*ends, end], strict=True)
    ]
    return Index(file, np.array(samples, _SAMPLE))


def _latest_by_tick(
    packets: Iterator[TimedPacket], fps: float, so_far: bytes
) -> tuple[dict[int, _Candidate], float]:
    by_tick: dict[int, _Candidate] = {}
    keyframe = earlier = _NO_KEYFRAME
    end, lost_since = 0.0, None
    for packet in packets:
        so_far = digest(so_far + packet.digest)
        if packet.number == LOST and lost_since is None:
            lost_since = packet.time
        is_needed = lost_since is not None or keyframe is _NO_KEYFRAME
        if packet.keyframe and (is_needed or packet.starts_afresh):
            earlier, keyframe, lost_since = packet.keyframe if is_needed else keyframe, packet.keyframe, None
        has_row = packet.is_shown and (lost_since is not None or keyframe is not _NO_KEYFRAME)
        if has_row and packet.time > -_ROUNDING_SECONDS:
            tick, end = max(math.ceil((packet.time - _ROUNDING_SECONDS) * fps), 0), max(end, packet.end)
            if tick not in by_tick or packet.time >= by_tick[tick].time:
                place = (
                    packet.number if lost_since is None else LOST,
                    packet.digest,
                    so_far,
                    keyframe,
                    earlier,
                )
                by_tick[tick] = _Candidate(packet.time, lost_since, place)
    return by_tick, end
