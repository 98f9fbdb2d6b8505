"""Choosing a container's video stream, and reading its packets."""

from collections.abc import Iterator

import av
from av.container import Container, InputContainer
from av.stream import Discard, Disposition
from av.video.stream import VideoStream

from sprmamba_runtime.errors import SprmError, listed
from sprmamba_runtime.video.decoding import Packet

PLAYLISTS = ("hls", "dash")
SEARCH_BYTES = 1 << 16  # after so many without a packet, FFmpeg gives up
_TEXT_CODECS = ("ansi", "bintext", "idf", "xbin")  # FFmpeg would draw a text file as a video
_PICTURES = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image


class StreamChoiceError(SprmError):
    """Only the user can say which stream is the endoscope's."""


def video_streams(container: InputContainer) -> list[VideoStream]:
    """Without cover art, thumbnails, and a playlist's other qualities of the same video."""
    videos = [s for s in container.streams.video if not s.disposition & _PICTURES]
    videos = [s for s in videos if not (s.codec_context and s.codec_context.name in _TEXT_CODECS)]
    if container.format.name in PLAYLISTS:
        best = container.streams.best("video")
        return [stream for stream in videos if stream is best] or videos[:1]
    videos = [stream for stream in videos if stream.frames != 1] or videos
    if container.format.name == "mpegts":  # it may announce a stream that it does not carry
        return [s for s in videos if s.codec_context and s.codec_context.width] or videos
    return videos


def choose_stream(name: object, videos: list[VideoStream], number: int | None) -> VideoStream:
    """`number` counts the video streams from 0. It is needed if there are several."""
    if number is None and len(videos) == 1:
        return videos[0]
    if number is not None and 0 <= number < len(videos):
        return videos[number]
    choices = listed([f"{i} ({_described(stream)})" for i, stream in enumerate(videos)])
    if number is None:
        raise StreamChoiceError(
            f"{name} has {len(videos)} video streams: {choices}; choose one with --video-stream"
        )
    raise StreamChoiceError(f"{name} has no video stream {number}, only {choices}")


def discard_others(stream: VideoStream) -> None:
    """So that FFmpeg neither reads nor fetches them."""
    for other in stream.container.streams:
        if other.index != stream.index:
            other.discard = Discard.all


def demux(container: Container, stream: VideoStream | None, size: int = 0) -> Iterator[Packet]:
    """Of one stream or all. After an error, FFmpeg searches on through a file of this `size`."""
    assert isinstance(container, InputContainer)
    last = None
    for _ in range(8 + size // SEARCH_BYTES):
        try:
            for packet in container.demux(stream) if stream else container.demux():
                if packet.size:
                    if last is not None:
                        yield last
                    last = packet
        except av.FFmpegError:
            if last is not None:
                last.is_corrupt = True
            continue
        except IndexError:  # how PyAV 17 ends a file in which a stream turned up late
            pass
        break
    if last is not None:
        yield last


def _described(stream: VideoStream) -> str:
    """Its title is left out, since that may name the patient."""
    decoder = stream.codec_context
    if not decoder:
        return "an unknown codec"
    rate = f", {float(stream.average_rate):.4g} fps" if stream.average_rate else ""
    return f"{decoder.codec.canonical_name}, {decoder.width}x{decoder.height}{rate}"
