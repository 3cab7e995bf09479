"""Decodes the frames that an index chose, in any order. It is quickest in their own."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from sealegs.errors import SealegsError
from sealegs.inputs.video.container import MAX_FRAME_PIXELS, digest_of, open_clip_file
from sealegs.inputs.video.index import Index
from sealegs.inputs.video.packets import LOST, Keyframe
from sealegs.model import workers

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream

DAMAGED = "the clip is damaged or cut short here"
_CHANGED = "the clip has changed since it was opened"
_CLIPS_KEPT_OPEN = 2
_PACKETS_QUICKER_THAN_A_SEEK = 300
_MOST_THREADS = 16
# A frame is shown at most this many packets before or after its own place in the file.
_MOST_REORDERING = 16
_MOST_STRETCH = 4.0
# The keys are the signs of the display matrix's a, b, c and d.
_TURNS = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
}


def read_frame(index: Index, row: int) -> Image.Image:
    if index.samples["packet"][row] == LOST:
        raise SealegsError(DAMAGED)
    return _reader_of(index).picture(row)


class _Reader:
    """Each packet gets its number as its timestamp, so a frame is known whatever the file's clock did."""

    def __init__(self, index: Index) -> None:
        self._index, self._lock = index, threading.Lock()
        numbers, keyframes = index.samples["packet"].tolist(), index.samples["keyframe"]["packet"].tolist()
        self._digests = dict(zip(numbers, index.samples["own_digest"].tolist(), strict=True))
        # The second field of an interlaced frame gives no picture of its own, so its neighbours are kept too.
        self._wanted = {number + step for number in numbers for step in (-1, 0, 1)}
        self._last_after = {key: number + 1 for key, number in sorted(zip(keyframes, numbers, strict=True))}
        self._next = 0
        """This is the number of the next packet."""
        self._keyframe: int | None = None
        """The decoder is among the frames that follow this one."""
        self._is_second_try = self._is_damaged = False
        self._in_decoder: set[int] = set()
        self._ready: dict[int, VideoFrame | None] = {}
        self._open()

    def picture(self, row: int) -> Image.Image:
        sample = self._index.samples[row]
        number, keyframe = int(sample["packet"]), Keyframe(*sample["keyframe"].item())
        with self._lock:
            try:
                is_on_its_way = self._keyframe == keyframe.packet and (
                    number >= self._next or number in self._in_decoder
                )
                if number not in self._ready and not is_on_its_way:
                    self._start(keyframe, keyframe)
                if not (frame := self._decode(number)) and not self._is_second_try:
                    # In an open group of pictures, some frames also draw on the group before.
                    self._start(Keyframe(*sample["earlier_keyframe"].item()), keyframe, is_second_try=True)
                    frame = self._decode(number)
            except BaseException:
                self._keyframe, self._next = None, np.iinfo(np.int64).max
                raise
            if frame is None:
                raise SealegsError(DAMAGED)
            return self._upright(frame)

    def _open(self) -> None:
        self._container, self._stream = open_clip_file(self._index.file)
        self._close = weakref.finalize(self, self._container.close)
        self._packets, self._next = self._demuxed(), 0
        self._codec = codec = self._stream.codec_context
        codec.thread_type, codec.thread_count = "AUTO", min(workers.cores(), _MOST_THREADS)
        # The H.264 decoder marks the frames that it patched up, and would fail on cameras' odd metadata.
        strictness = {} if codec.name == "h264" else {"err_detect": "explode"}
        codec.options = {"max_pixels": str(MAX_FRAME_PIXELS), **strictness}

    def _demuxed(self) -> Iterator["Packet[VideoStream]"]:
        return _whole_packets(self._container.demux(self._stream))

    def _start(self, first: Keyframe, keyframe: Keyframe, *, is_second_try: bool = False) -> None:
        if not 0 <= first.packet - self._next <= _PACKETS_QUICKER_THAN_A_SEEK:
            self._seek(first)
        while self._next < first.packet:
            next(self._packets, None)
            self._next += 1
        self._codec.flush_buffers()
        self._keyframe, self._is_second_try, self._is_damaged = keyframe.packet, is_second_try, False
        self._in_decoder, self._ready = set(), {}

    def _seek(self, keyframe: Keyframe) -> None:
        """Where a seek does not lead to the keyframe, the packets are counted from the file's start."""
        import av

        with suppress(av.FFmpegError):
            self._container.seek(keyframe.timestamp, stream=self._stream)
            for packet in (packets := self._demuxed()):
                if packet.pos == keyframe.position and digest_of(packet) == keyframe.digest:
                    self._packets, self._next = chain([packet], packets), keyframe.packet
                    return
                if (packet.pos or 0) > keyframe.position:
                    break
        self._close()
        self._open()

    def _decode(self, number: int) -> "VideoFrame | None":
        oldest = number - _MOST_REORDERING
        self._ready = {other: frame for other, frame in self._ready.items() if other >= oldest}
        while number not in self._ready and self._keyframe is not None:
            if self._next > number + 2 * _MOST_REORDERING + _MOST_THREADS:
                break
            packet = next(self._packets, None) if self._next <= self._last_after[self._keyframe] else None
            if packet is None:
                self._keyframe = None
            else:
                self._number(packet, is_wanted=self._next >= oldest and self._next in self._wanted)
            self._receive(packet)
        if number in self._ready or self._is_damaged or not self._is_second_try:
            return self._ready.get(number)
        return self._ready.get(number - 1) or self._ready.get(number + 1)

    def _number(self, packet: "Packet[VideoStream]", *, is_wanted: bool) -> None:
        packet.pts = packet.dts = self._next
        if self._next in self._digests and digest_of(packet) != self._digests[self._next]:
            raise SealegsError(_CHANGED)
        if is_wanted:
            self._in_decoder.add(self._next)
        # In H.264, a frame that is marked so is certain to serve no other. That is often half of them.
        self._codec.skip_frame = "NONREF" if self._codec.name == "h264" and not is_wanted else "DEFAULT"
        self._next += 1

    def _receive(self, packet: "Packet[VideoStream] | None") -> None:
        """None asks for all that the decoder still holds. Damage lasts until the next whole keyframe."""
        import av

        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError:
            frames, self._is_damaged = [], True
        for frame in frames:
            self._is_damaged = frame.is_corrupt or (self._is_damaged and not frame.key_frame)
            if frame.pts is not None and frame.pts in self._in_decoder:
                self._in_decoder.remove(frame.pts)
                self._ready[frame.pts] = None if self._is_damaged else frame

    def _upright(self, frame: "VideoFrame") -> Image.Image:
        stretch = min(max(float(self._stream.sample_aspect_ratio or 1), 1 / _MOST_STRETCH), _MOST_STRETCH)
        pixels = frame.to_ndarray(width=round(frame.width * stretch), format="rgb24", threads=1)
        image = Image.fromarray(pixels)
        matrix: Any = self._codec.coded_side_data.get("display_matrix", bytes(36))
        signs = np.rint(np.frombuffer(matrix, np.int32)[[0, 1, 3, 4]] / 2**16).clip(-1, 1).astype(int)
        turn = _TURNS.get(tuple(signs.tolist()))
        return image if turn is None else image.transpose(turn)


def _whole_packets(packets: Iterator["Packet[VideoStream]"]) -> Iterator["Packet[VideoStream]"]:
    import av

    # The index has already given the place at which the file breaks off a row of its own.
    with suppress(av.FFmpegError):
        yield from (packet for packet in packets if packet.size)


_reader_of = lru_cache(_CLIPS_KEPT_OPEN)(_Reader)
