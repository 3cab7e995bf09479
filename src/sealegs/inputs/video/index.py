"""Chooses a clip's frames from its packets alone. Nothing is decoded, so frames in the cache cost little.

At each tick, 1 / fps seconds apart, the frame that is on the screen is taken, unless the tick before took it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sealegs.errors import SealegsError
from sealegs.inputs.source import digest
from sealegs.inputs.video.container import MAX_FRAME_PIXELS, digest_of, open_clip_file

if TYPE_CHECKING:
    from av import VideoStream
    from av.container import InputContainer

# Matroska rounds times to milliseconds, which must not move a frame past its tick.
_ROUNDING_SECONDS = 0.001
_SECONDS_THAT_MAY_LACK = 0.5
_BYTES_BETWEEN_BLOCKS, _FRAMES_IN_A_HOLE = 256, 2.5
_USUAL_RATE = 25
LOST = -1


class Keyframe(NamedTuple):
    """A packet from which decoding can start. Packets are numbered in the order of the file."""

    packet: int
    timestamp: int
    position: int
    digest: bytes


_KEYFRAME = np.dtype([("packet", "i8"), ("timestamp", "i8"), ("position", "i8"), ("digest", "V16")])
_SAMPLE = np.dtype(
    [
        ("time", "f8"),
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
    end: float


class _Packet(NamedTuple):
    time: float
    end: float
    keyframe: Keyframe | None = None
    number: int = LOST
    digest: bytes = b""
    is_shown: bool = True


def index_of(file: Path, fps: float) -> Index:
    container, stream = open_clip_file(file)
    with container:
        codec = stream.codec_context
        if codec.width * codec.height > MAX_FRAME_PIXELS:
            raise SealegsError(f"its frames are over the limit of {MAX_FRAME_PIXELS // 10**6} million pixels")
        settings = (codec.name, codec.extradata, codec.coded_side_data, str(stream.sample_aspect_ratio))
        by_tick, end = _latest_by_tick(_packets(container, stream), fps, digest(ascii(settings).encode()))
    ticks = sorted(by_tick)
    if not any(sample[1] != LOST for sample in by_tick.values()):
        raise SealegsError("the clip is damaged, or has no frames")
    # The last frames belong to a tick that comes after the clip's end.
    if ticks[1:] and by_tick[ticks[-1]][1] != LOST and ticks[-1] / fps > end - _ROUNDING_SECONDS:
        ticks.pop()
    samples = [(round(tick / fps, 3), *by_tick[tick][1:]) for tick in ticks]
    return Index(file, np.array(samples, _SAMPLE), round(end, 3))


def _latest_by_tick(
    packets: Iterator[_Packet], fps: float, so_far: bytes
) -> tuple[dict[int, tuple[Any, ...]], float]:
    by_tick: dict[int, tuple[Any, ...]] = {}
    keyframe = earlier = _NO_KEYFRAME
    end, is_lost = 0.0, False
    for packet in packets:
        so_far, is_lost = digest(so_far + packet.digest), is_lost or packet.number == LOST
        if packet.keyframe:
            earlier = packet.keyframe if is_lost or keyframe is _NO_KEYFRAME else keyframe
            keyframe, is_lost = packet.keyframe, False
        if packet.is_shown and (is_lost or keyframe is not _NO_KEYFRAME) and packet.time > -_ROUNDING_SECONDS:
            tick, end = max(math.ceil((packet.time - _ROUNDING_SECONDS) * fps), 0), max(end, packet.end)
            if tick not in by_tick or packet.time >= by_tick[tick][0]:
                number = LOST if is_lost else packet.number
                by_tick[tick] = (packet.time, number, packet.digest, so_far, keyframe, earlier)
    return by_tick, end


def _packets(container: "InputContainer", stream: "VideoStream") -> Iterator[_Packet]:
    """Yield the video's packets with their times from its start, and a lost one wherever some are missing."""
    import av

    unit, usual = float(stream.time_base), 1 / float(stream.guessed_rate or _USUAL_RATE)
    origin, number, end = (stream.start_time or 0) * unit, 0, 0.0
    last_of_any, last_byte, skipped_bytes = 0.0, math.inf, False
    drops_damage = "matroska" in container.format.name
    try:
        for packet in container.demux():
            if not packet.size:
                continue
            timestamp = packet.dts if packet.pts is None else packet.pts
            skipped_bytes |= drops_damage and (packet.pos or 0) > last_byte + _BYTES_BETWEEN_BLOCKS
            last_byte = (packet.pos or 0) + packet.size
            if packet.stream_index != stream.index:
                ending = ((timestamp or 0) + (packet.duration or 0)) * float(packet.time_base)
                last_of_any = max(last_of_any, ending)
                continue
            if not number and timestamp is not None and packet.is_keyframe and not packet.is_discard:
                origin = timestamp * unit
            time = end if timestamp is None else timestamp * unit - origin
            if packet.is_keyframe and time < end - max(1, _FRAMES_IN_A_HOLE * usual):
                # Recordings that were put end to end start their clocks again.
                origin, time = origin + time - end, end
            if skipped_bytes and time > end + _FRAMES_IN_A_HOLE * usual:
                yield _Packet(end, end)
            own, ending = digest_of(packet), time + ((packet.duration or 0) * unit or usual)
            start = Keyframe(number, packet.dts or timestamp or 0, packet.pos or 0, own)
            if packet.is_corrupt:
                yield _Packet(min(time, end), end)
            else:
                keyframe = start if packet.is_keyframe else None
                yield _Packet(time, ending, keyframe, number, own, not packet.is_discard)
                end = max(end, ending)
            number, skipped_bytes = number + 1, False
    except av.FFmpegError:
        yield _Packet(end, end)
        return
    if _declared_end(container, stream) > max(end + origin, last_of_any) + max(_SECONDS_THAT_MAY_LACK, usual):
        yield _Packet(end, end)


def _declared_end(container: "InputContainer", stream: "VideoStream") -> float:
    if container.format.name == "avi":
        # FFmpeg shortens the duration of an AVI to suit what is left of it.
        return stream.frames * float(stream.time_base)
    return (container.duration or 0) / 1e6 if container.duration_estimation_method == "stream" else 0
