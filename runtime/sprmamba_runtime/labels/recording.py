"""What is known of a case, apart from its labels."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sprmamba_runtime.labels.track import Numbers


@dataclass
class Recording:
    """Its videos are opened only if the labels number frames."""

    name: str  # for messages
    seconds: int
    videos: tuple[Path, ...] = ()  # its parts
    input_fps: float | None = None  # of pictures, or of a video without timestamps
    is_assumed: bool = False  # its length rests on a usual rate
    video_stream: int | None = None  # which of several

    @cached_property
    def fps(self) -> float | None:
        if not self.videos:
            return self.input_fps
        from sprmamba_runtime.video.frame_times import frame_rate

        return frame_rate(self.videos[0], self.input_fps, self.video_stream)

    @cached_property
    def frame_times(self) -> Numbers | None:
        if not self.videos:
            return None
        from sprmamba_runtime.video.frame_times import frame_times

        return frame_times(self.videos, self.input_fps, self.video_stream)
