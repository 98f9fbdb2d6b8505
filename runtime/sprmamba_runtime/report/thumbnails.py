"""A small picture from the middle of each segment."""

import io
from collections.abc import Callable
from contextlib import closing, suppress

from PIL import Image

from sprmamba_runtime.errors import TruncatedVideoError
from sprmamba_runtime.report.rereading import Thumbnails
from sprmamba_runtime.report.review import is_familiar, sample_numbers
from sprmamba_runtime.results.rows import Samples
from sprmamba_runtime.results.segments import Summary
from sprmamba_runtime.video.reader import Video

_LARGEST = (192, 128)


def thumbnails(
    video: Video, summary: Summary, samples: Samples, tick: Callable[[], object]
) -> Thumbnails:
    """Of samples that the model saw, one for each raw segment.

    An unfamiliar picture is never taken, since it may show the room or a face.
    """
    wanted = {}  # by the sample's time, as it is stored
    for segment in summary.segments:
        times_s = [samples.times_s[number] for number in sample_numbers(segment, samples)]
        times_s = [time_s for time_s in times_s if is_familiar(summary, time_s)]
        if times_s:
            wanted[round(times_s[len(times_s) // 2], 3)] = segment
    pictures: Thumbnails = {}
    with closing(video.frames()) as frames, suppress(TruncatedVideoError):
        for frame in frames:
            tick()
            if segment_shown := wanted.pop(round(frame.time_s, 3), None):
                picture = Image.fromarray(frame.rgb)
                jpeg = io.BytesIO()
                picture.thumbnail(_LARGEST)
                picture.save(jpeg, "JPEG", quality=80)
                pictures[segment_shown.start_s, segment_shown.end_s] = jpeg.getvalue()
            if not wanted:
                break
    return pictures
