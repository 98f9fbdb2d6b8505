"""No run leaks, loses or replaces what it should not."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sprmamba_export.destination import new_folder
from sprmamba_runtime._util.files import new_file, scratch_folder
from tests.batch.recordings import clip
from tests.clips import steady, write_clip
from tests.live.rig import SPRM_RUN, wait_for


@pytest.mark.parametrize("ending", [signal.SIGHUP, signal.SIGKILL])
def test_a_killed_overlay_is_private_and_removed_by_the_next_run(run, bundle, tmp_path, ending):
    write_clip(tmp_path / "long.mp4", steady(25, 40), options={"preset": "ultrafast"})
    with subprocess.Popen([SPRM_RUN, "long.mp4", "-o", "out/", "--overlay"]) as process:
        wait_for(lambda: list(tmp_path.glob("out/.*/*/*.mp4")))
        (scratch,) = tmp_path.glob("out/.*")
        assert scratch.stat().st_mode & 0o077 == 0
        process.send_signal(ending)
    assert scratch.exists() == (ending == signal.SIGKILL)
    assert run(clip(tmp_path / "b.mp4"), "-o", "out/").ok
    assert sorted(os.listdir("out")) == ["b.csv", "b.csv.json"]  # noqa: PTH208


def test_a_scratch_folder_that_is_in_use_is_left_alone(tmp_path):
    program = (
        "import sys, pathlib; from sprmamba_runtime._util.files import new_file\n"
        "with new_file(pathlib.Path(sys.argv[1]), False) as new: new.touch()"
    )
    with scratch_folder(tmp_path) as folder:
        subprocess.run([sys.executable, "-c", program, tmp_path / "a"], check=True)
        assert folder.exists()


@pytest.mark.parametrize("source", ["in", "in/a.mp4"])
def test_a_private_file_stays_private_when_it_is_replaced(run, tmp_path, source):
    clip(tmp_path / "in/a.mp4", 2)
    assert run(source, "-o", "out", "--thumbnails").ok
    paths = [Path("out/a.csv"), Path("out/a.html"), Path("out/a.csv.json")]
    for path in paths:
        path.chmod(0o600)
    clip(tmp_path / "in/a.mp4", 3)
    assert run(source, "-o", "out", "--thumbnails", "--overwrite").ok
    with new_file(paths[0], overwrite=True) as scratch:
        scratch.touch()
    assert [path.stat().st_mode & 0o777 for path in paths] == [0o600] * 3


@pytest.mark.parametrize(
    "arguments",
    [
        "v.mp4 --realtime --events v.mp4",
        "v.mp4 --realtime --events link.csv",
        "v.mp4 --realtime -o hard.csv",
        "v.mp4 -o link.csv",
        "v.mp4 -o hard.csv",
        "v.mp4 --preview link.png",
        "v.mp4 -o truth/v.csv --truth truth",
        "v.mp4 -o truth/v.csv --truth truth/v.csv",
    ],
)
def test_an_output_is_never_an_input(run, tmp_path, monkeypatch, arguments):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    video = clip(tmp_path / "v.mp4").read_bytes()
    for name in ("link.csv", "link.png"):
        Path(name).symlink_to("v.mp4")
    Path("hard.csv").hardlink_to("v.mp4")
    Path("truth").mkdir()
    Path("truth/v.csv").write_text("start\n" * 3)
    assert "is an input" in run(*arguments.split(), "--overwrite").text
    assert Path("v.mp4").read_bytes() == video
    assert Path("truth/v.csv").read_text() == "start\n" * 3


@pytest.mark.parametrize(
    "arguments",
    [
        "sprm-eval said truth --json truth/v.txt",
        "sprm-eval said truth --json said/v.txt",
        "sprm-eval said truth --json truth/mapping.txt",
        "sprm-eval said/v.txt truth/v.txt --ribbons link.svg",
        "sprm-eval said truth --split list.txt --json list.txt",
        "sprm-bench -m model --video list.txt --json list.txt",
        "sprm-bench -m model --json model/manifest.json",
        "sprm-run - -m model --events model/manifest.json",
        "sprm-export init -o w.safetensors --backbone w.safetensors",
        "sprm-train truth -o w.safetensors --backbone w.safetensors",
        "sprm-train truth -o w.safetensors --splits w.run",
    ],
)
def test_no_other_command_replaces_its_input(command, bundle, tmp_path, arguments):
    names = "said/v.txt truth/v.txt truth/mapping.txt list.txt w.safetensors w.run/train.csv"
    for name in names.split():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("v\n")
    (tmp_path / "link.svg").symlink_to("truth/v.txt")
    shutil.copytree(bundle, tmp_path / "model")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*") if path.is_file()}
    done = command(*arguments.split(), "--overwrite")
    assert done.returncode == 1 and "is an input" in done.stderr
    assert before == {path: path.read_bytes() for path in before}


def test_a_replaced_bundle_is_as_private_as_the_old_one(bundle, tmp_path):
    folder = tmp_path / "model"
    shutil.copytree(bundle, folder)
    folder.chmod(0o700)
    (folder / "manifest.json").chmod(0o600)
    with new_folder(folder, overwrite=True) as new:
        (new / "manifest.json").write_text("new")
    assert folder.stat().st_mode & 0o777 == 0o700
    assert (folder / "manifest.json").stat().st_mode & 0o777 == 0o600
    assert list(tmp_path.iterdir()) == [folder]


def test_a_files_name_sends_no_escape_code_to_the_terminal(command, bundle, tmp_path):
    name = "\x1b]0;title\x07\x1b[2J.mp4"
    clip(tmp_path / name)
    done = command("sprm-run", name, f"missing{name}", "-m", bundle, "--input-fps", 5)
    assert "it has timestamps" in done.stderr and "No such file" in done.stderr
    assert not {"\x1b", "\x07"} & set(done.stdout + done.stderr)
