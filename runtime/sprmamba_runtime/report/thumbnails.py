"""A small picture from the middle of each segment."""

import io
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

from PIL import Image

from sprmamba_runtime.errors import TruncatedVideoError
from sprmamba_runtime.results.segments import Segment
from sprmamba_runtime.video.reader import Video

_LARGEST = (192, 128)


def thumbnails(
    video: Video, segments: Sequence[Segment], times_s: list[float], tick: Callable[[], object]
) -> list[bytes]:
    """JPEG files of samples that the model saw. `times_s` are those of all its samples."""
    middles = ((segment.start_s + segment.end_s) / 2 for segment in segments)
    # Stored times are rounded to the millisecond.
    wanted = {times_s[bisect_right(times_s, middle_s + 1e-3) - 1] for middle_s in middles}
    pictures = []
    with closing(video.frames()) as frames, suppress(TruncatedVideoError):
        for frame in frames:
            tick()
            if round(frame.time_s, 3) in wanted:
                picture = Image.fromarray(frame.rgb)
                jpeg = io.BytesIO()
                picture.thumbnail(_LARGEST)
                picture.save(jpeg, "JPEG", quality=80)
                pictures.append(jpeg.getvalue())
            if len(pictures) == len(wanted):
                break
    return pictures
