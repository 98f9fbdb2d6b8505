"""Archives as hospitals have them, and `sprm-run` in this process."""

import csv
import os
import wave
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from sprmamba_runtime import SprmError
from sprmamba_runtime.cli.run import app
from tests.clips import steady, write_clip

ODD_NAMES = [
    "=SUM(A1).mp4",
    "-o.mp4",
    "<img src=x onerror=alert(1)>.mp4",
    'a, "b"; c.MP4',
    "two\nlines.mp4",
    "100%d #1?.mp4",
    "Präparation 手术.mp4",
    os.fsdecode(b"latin\xe4.mp4"),
    "n" * 251 + ".mp4",
    "index.mp4",
    "no suffix",
    "same.mp4",
    "same.mkv",
    "SAME.MP4",
    "same.chapters.mp4",
]
FAILED = {"empty.mp4", "audio.avi", "text.mov", "no index.mp4", "broken link.mp4"}
CUT_SHORT = {"cut.mkv"}


def clip(path, seconds=3):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_clip(path, steady(5, seconds), rate=5)


def mixed_archive(folder, count):
    """Returns the length in seconds of each whole video, by its path from `folder`."""
    data = {s: clip(folder / "clip.mp4", s).read_bytes() for s in range(2, 9)}
    (folder / "clip.mp4").unlink()
    plain = range(count - len(ODD_NAMES) - len(FAILED) - len(CUT_SHORT))
    names = [*ODD_NAMES, *(f"room {i % 3}/day {i // 30}/case {i // 3 % 10}.mp4" for i in plain)]
    seconds = {name: 2 + i % 7 for i, name in enumerate(names)}
    for name, length in seconds.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data[length])
    (folder / "empty.mp4").touch()
    (folder / "text.mov").write_text("not a video")
    (folder / "no index.mp4").write_bytes(data[8][: len(data[8]) // 2])
    (folder / "broken link.mp4").symlink_to("nowhere")
    whole = clip(folder / "cut.mkv", 12).read_bytes()
    (folder / "cut.mkv").write_bytes(whole[: len(whole) // 2])
    with wave.open(str(folder / "audio.avi"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16000))
    (folder / "notes.txt").write_text("not an input")
    (folder / "._same.mp4").write_text("macOS metadata")
    return seconds


def contents(folder):
    """Every file but the archive's own records."""
    files = (path for path in folder.rglob("*") if path.is_file())
    names = {path.relative_to(folder): path for path in files}
    return {
        str(name): path.read_bytes() for name, path in names.items() if name.parts[0] != ".sprm"
    }


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def run(bundle, tmp_path, monkeypatch):
    """Returns `.ok`, and `.text` with all that was printed and the message of a refusal."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPRM_MODEL", str(bundle))

    def call(*arguments):
        done = CliRunner().invoke(app, list(map(str, arguments)))
        if not isinstance(done.exception, SprmError | SystemExit | None):
            raise done.exception
        return SimpleNamespace(ok=done.exit_code == 0, text=f"{done.output}{done.exception}")

    return call
