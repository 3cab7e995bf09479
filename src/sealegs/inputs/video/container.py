"""Opens a video file with PyAV, so that nothing but that file is read."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from sealegs.errors import SealegsError, brief
from sealegs.extras import require_extra
from sealegs.inputs.source import digest, regular_size

if TYPE_CHECKING:
    from av import Packet, VideoStream
    from av.container import InputContainer

# FFmpeg goes by a file's first bytes, and would also follow a playlist to other files and to the network.
_FORMATS = "mov,matroska,avi,mpegts,mpeg,mpegvideo,asf,flv,ogg,mxf,h264,hevc"
# An 8K frame has 33 million. The decoder holds some twenty frames at once.
MAX_FRAME_PIXELS = 70_000_000


def require_pyav() -> None:
    require_extra("video", "reading video")


def open_clip_file(file: Path) -> "tuple[InputContainer, VideoStream]":
    require_pyav()
    import av

    if not regular_size(file):
        raise SealegsError("the file is empty")
    options = {"format_whitelist": _FORMATS, "protocol_whitelist": "file", "max_pixels": MAX_FRAME_PIXELS}
    try:
        container = av.open(file, options={name: str(value) for name, value in options.items()})
    except av.FFmpegError as error:
        if isinstance(error, OSError):
            raise SealegsError(brief(error)) from error
        raise SealegsError(
            "the clip is damaged, was never finished, or is no video file; a playlist is not followed"
        ) from error
    # The picture on an album's cover is a video stream too.
    moving = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
    if moving := [stream for stream in moving if stream.codec_context]:
        return container, max(moving, key=lambda each: each.codec_context.width * each.codec_context.height)
    container.close()
    raise SealegsError("the file holds no video of a kind that is read")


def digest_of(packet: "Packet[Any]") -> bytes:
    return digest(memoryview(packet))
