"""A clip's packets with their times, and the places at which some are lost."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from sealegs.inputs.video.container import digest_of

if TYPE_CHECKING:
    from av import Packet, VideoStream
    from av.container import InputContainer

_SECONDS_THAT_MAY_LACK = 0.5
_BYTES_BETWEEN_BLOCKS, _FRAMES_IN_A_HOLE = 256, 2.5
_USUAL_RATE = 25
# These are the end of a unit's start code or length, its type, and the type of its first message.
_RECOVERY_POINT, _BYTES_OF_HEADERS = re.compile(rb"\0\0.\x06\x06", re.S), 2048
LOST = -1


class Keyframe(NamedTuple):
    """A packet from which decoding can start. Packets are numbered in the order of the file."""

    packet: int
    timestamp: int
    position: int
    digest: bytes


class TimedPacket(NamedTuple):
    time: float
    end: float
    number: int = LOST
    digest: bytes = b""
    keyframe: Keyframe | None = None
    starts_afresh: bool = False
    """Whether decoding from this keyframe gives the very pictures that decoding from the start does."""
    is_shown: bool = True


def timed_packets(container: "InputContainer", stream: "VideoStream") -> Iterator[TimedPacket]:
    """Times count from the video's start. A lost packet stands wherever some are missing or damaged."""
    import av

    unit, usual = float(stream.time_base), 1 / float(stream.guessed_rate or _USUAL_RATE)
    origin, number, end = (stream.start_time or 0) * unit, 0, 0.0
    watch, keyframes, follows_damage = _Watch(container), _Keyframes(stream), False
    try:
        for packet in container.demux():
            if not packet.size:
                continue
            watch.see(packet)
            if packet.stream_index != stream.index:
                continue
            timestamp = packet.dts if packet.pts is None else packet.pts
            if not number and timestamp is not None and packet.is_keyframe and not packet.is_discard:
                origin = timestamp * unit
            time = end if timestamp is None else timestamp * unit - origin
            if packet.is_keyframe and time < end - max(1, _FRAMES_IN_A_HOLE * usual):
                # Recordings that were put end to end start their clocks again.
                origin, time, follows_damage = origin + time - end, end, False
            if watch.passed_over_bytes() and time > end + _FRAMES_IN_A_HOLE * usual:
                yield TimedPacket(end, end)
            own, ending = digest_of(packet), time + ((packet.duration or 0) * unit or usual)
            # In a transport stream, FFmpeg marks the packet before the damaged one.
            if packet.is_corrupt or follows_damage:
                yield TimedPacket(min(time, end), end)
            else:
                start = Keyframe(number, packet.dts or timestamp or 0, packet.pos or 0, own)
                keyframe = start if packet.is_keyframe else None
                afresh = bool(keyframe) and keyframes.start_afresh(packet)
                yield TimedPacket(time, ending, number, own, keyframe, afresh, not packet.is_discard)
            end = max(end, ending) if not packet.is_corrupt or time < end + 1 else end
            number, follows_damage = number + 1, packet.is_corrupt
    except av.FFmpegError:
        yield TimedPacket(end, end)
        return
    if _declared_end(container, stream) > max(end + origin, watch.end) + max(_SECONDS_THAT_MAY_LACK, usual):
        yield TimedPacket(end, end)


class _Watch:
    """Follows the packets of all streams. FFmpeg passes over a damaged part of a Matroska file in silence."""

    def __init__(self, container: "InputContainer") -> None:
        self._is_matroska = "matroska" in container.format.name
        self._last_byte, self._has_passed_over = math.inf, False
        self.end = 0.0

    def see(self, packet: "Packet[Any]") -> None:
        self._has_passed_over |= (packet.pos or 0) > self._last_byte + _BYTES_BETWEEN_BLOCKS
        self._last_byte = (packet.pos or 0) + packet.size
        self.end = max(self.end, ((packet.pts or 0) + (packet.duration or 0)) * float(packet.time_base))

    def passed_over_bytes(self) -> bool:
        """This speaks of the packets since it was last asked."""
        found, self._has_passed_over = self._has_passed_over, False
        return found and self._is_matroska


class _Keyframes:
    """H.264 may renew its picture in strips. With B-frames, a decoder that starts there stays off."""

    def __init__(self, stream: "VideoStream") -> None:
        self._codec = codec = stream.codec_context
        self._all_are_whole = None if codec.name == "h264" and codec.has_b_frames else True

    def start_afresh(self, packet: "Packet[Any]") -> bool:
        """The first keyframe that is only a recovery point is decoded, and speaks for the others."""
        import av

        if self._all_are_whole or not _RECOVERY_POINT.search(memoryview(packet)[:_BYTES_OF_HEADERS]):
            return True
        if self._all_are_whole is None:
            with suppress(av.FFmpegError):
                frames = [*self._codec.decode(packet), *self._codec.decode(None)]
                self._all_are_whole = any(frame.pict_type == av.video.frame.PictureType.I for frame in frames)
        return bool(self._all_are_whole)


def _declared_end(container: "InputContainer", stream: "VideoStream") -> float:
    if container.format.name == "avi":
        # FFmpeg shortens the duration of an AVI to suit what is left of it.
        return stream.frames * float(stream.time_base)
    return (container.duration or 0) / 1e6 if container.duration_estimation_method == "stream" else 0
