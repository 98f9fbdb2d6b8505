"""`sprm-run --preview`: a picture of what the model sees."""

from contextlib import closing
from itertools import islice
from pathlib import Path

from PIL import Image

from sprmamba_runtime._util.files import new_file
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.video.reader import Video
from sprmamba_runtime.video.recipe import Recipe

SAMPLES = 12
_COLUMNS = 4


def write_preview(
    source: Path,
    recipe: Recipe,
    path: Path,
    overwrite: bool,
    input_fps: float | None,
    keep_blank: bool,
    video_stream: int | None,
) -> None:
    """The first samples, exactly as the backbone gets them, in rows."""
    if path.suffix.lower() != ".png":
        raise SprmError(f"--preview {path} must end in .png")
    with new_file(path, overwrite) as scratch:
        video = Video(source, input_fps, recipe, video_stream=video_stream, keep_blank=keep_blank)
        with closing(video.batches(SAMPLES)) as batches:
            ((_, frames),) = islice(batches, 1)
        rows = -(-len(frames) // _COLUMNS)
        sheet = Image.new("RGB", (min(len(frames), _COLUMNS) * recipe.size, rows * recipe.size))
        for i, frame in enumerate(frames):
            row, column = divmod(i, _COLUMNS)
            sheet.paste(Image.fromarray(frame), (column * recipe.size, row * recipe.size))
        sheet.save(scratch, "PNG")
