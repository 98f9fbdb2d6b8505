"""An archive of short recordings at 1080p50, against the same footage in one file.

Usage: python -m benchmarks.archive FOOTAGE BUNDLE. It needs the ffmpeg command.
"""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks.footage import ENCODINGS, PART_S, make_part, repeated
from benchmarks.harness import run_command, save

FILES, ROUNDS = 12, 2


def main(footage, bundle, folder):
    part = make_part(footage, folder / "part.mp4", ENCODINGS["h264_keyframe_30"])
    inputs = {"one_file": repeated(part, FILES * PART_S), "archive": folder / "archive"}
    inputs["archive"].mkdir()
    for number in range(FILES):
        os.link(part, inputs["archive"] / f"{number}.mp4")
    runs = {name: [] for name in inputs}
    for number in range(ROUNDS):  # in turn, so that both meet the same machine
        for name, path in inputs.items():
            output = f"{folder}/{name}_{number}/"
            runs[name].append(run_command("sprm-run", path, "-m", bundle, "-o", output))
    best = {name: min(found, key=lambda run: run["seconds"]) for name, found in runs.items()}
    for run in best.values():
        run["video_seconds_per_second"] = FILES * PART_S / run["seconds"]
    ratio = best["one_file"]["seconds"] / best["archive"]["seconds"]
    save("archive_cpu", {"files": FILES, "file_s": PART_S, **best, "archive_to_one_file": ratio})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(scratch))
