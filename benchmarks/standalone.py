"""The standalone graph at 1080p, and the recipe's graph against the recipe on real frames.

python -m benchmarks.standalone BUNDLE [FOLDER_OF_VIDEOS_AND_PICTURES]
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness import median_ms, run_command, save
from sprmamba_export.recipe_graph import recipe_graph
from sprmamba_runtime import SprmError, sample_frames
from sprmamba_runtime._util.cores import usable_cores
from sprmamba_runtime._util.files import has_video_suffix
from sprmamba_runtime.backends.cpu.session import open_session
from sprmamba_runtime.video.borders import find_picture
from sprmamba_runtime.video.recipe import Recipe

SIZES = {"own_size": None, "1080p": (1920, 1080), "4k": (3840, 2160)}


def speed(bundle, folder):
    command = run_command(
        "sprm-export", "standalone", bundle, "-o", folder, "--frame-size", "1920x1080"
    )
    session = open_session(folder / "model.onnx", usable_cores())
    frames = np.fromfile(folder / "test/frames.bin", np.uint8).reshape(-1, 1, 1080, 1920, 3)
    state = np.zeros(session.get_inputs()[1].shape, np.float32)

    def step(frame):
        nonlocal state
        _, state = session.run(None, {"frame": frame, "state": state})

    frame_ms = median_ms(step, list(frames) * 10)
    return {"command": command, "frame_ms": frame_ms, "state_mb": state.nbytes / 1e6}


def real_frames(folder):
    for path in sorted(folder.rglob("*")):
        if path.suffix in (".jpg", ".png"):
            yield cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)
        elif has_video_suffix(path):
            with suppress(SprmError):  # a file with no picture, or one that is cut short
                yield from (frame.rgb for frame in sample_frames(path))


def agreement(folder, size):
    recipe = Recipe()
    session = open_session(recipe_graph(recipe, "rgb").SerializeToString(), usable_cores())
    same_box, largest, shares = [], [], []
    for original in real_frames(folder):
        rgb = cv2.resize(original, size) if size else original
        picture, box = session.run(None, {"frame": rgb[None]})
        differences = cv2.absdiff(picture[0], recipe.apply(rgb))
        same_box.append(tuple(box) == find_picture(rgb))
        largest.append(int(differences.max()))
        shares.append(float((differences > 0).mean()))
    return {
        "frames": len(same_box),
        "same_box": sum(same_box),
        "largest_difference": max(largest),
        "largest_share_of_a_frame_that_differs": max(shares),
    }


def main(bundle, data=None):
    with tempfile.TemporaryDirectory() as scratch:
        save("standalone_cpu", speed(bundle, Path(scratch, "model")))
    if data:
        save("recipe_graph", {name: agreement(data, size) for name, size in SIZES.items()})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
