"""Putting a folder of ours in place without destroying anything."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from sprmamba_runtime._util.files import check_parent, give_permissions, scratch_folder, status
from sprmamba_runtime.bundle import FILES, MANIFEST, WEIGHTS
from sprmamba_runtime.errors import SprmError


class FolderKind(NamedTuple):
    noun: str
    record: str  # the file that describes it
    mark: str  # a text in that file, which another program's file of the same name lacks
    other_files: tuple[str, ...]


BUNDLE = FolderKind("bundle", MANIFEST, WEIGHTS, FILES)
STANDALONE = FolderKind(
    "standalone model",
    "model.json",
    '"sprmamba"',
    (
        "labels.txt",
        "model.onnx",
        "model_fused.onnx",
        "parts/encoder.onnx",
        "parts/temporal.onnx",
        "parts/temporal_fused.onnx",
        "test/frames.bin",
        "test/features.bin",
        "test/probabilities.bin",
        "test/temporal_features.bin",
        "test/temporal_probabilities.bin",
        "triton/sprmamba/config.pbtxt",
        "triton/sprmamba/1/model.onnx",
    ),
)


def check_destination(folder: Path, overwrite: bool, kind: FolderKind = BUNDLE) -> None:
    """It goes where there is nothing, an empty folder or, with `overwrite`, only its own kind."""
    check_parent(folder)
    if not folder.exists():
        return
    if not folder.is_dir():
        raise SprmError(f"{folder} is a file; choose another folder for the {kind.noun}")
    if Path.cwd().is_relative_to(folder.resolve()):
        raise SprmError(f"a {kind.noun} needs a folder of its own, not the current one")
    if not any(folder.iterdir()):
        return
    if foreign := _first_foreign(folder, kind):
        raise SprmError(
            f"{folder} holds {foreign}, so it is not just a {kind.noun} and is never replaced; "
            "choose another folder"
        )
    if not overwrite:
        raise SprmError(f"{folder} holds a {kind.noun}; choose another folder or pass --overwrite")


def _first_foreign(folder: Path, kind: FolderKind) -> Path | None:
    files = {Path(name) for name in (kind.record, *kind.other_files)}
    folders = {parent for file in files for parent in file.parents}
    for entry in folder.rglob("*"):
        name = entry.relative_to(folder)
        if name not in (files if entry.is_file() else folders):
            return name
    record = folder / kind.record
    if record.exists() and kind.mark.encode() in record.read_bytes():
        return None
    return min(folder.iterdir()).relative_to(folder)


@contextmanager
def new_folder(folder: Path, overwrite: bool, kind: FolderKind = BUNDLE) -> Iterator[Path]:
    """Yields an empty scratch folder, which becomes `folder` only if the block succeeds."""
    check_destination(folder, overwrite, kind)
    target = folder.resolve()
    with scratch_folder(target.parent) as scratch:
        new = scratch / "new"
        previous = scratch / "previous"
        new.mkdir()
        yield new
        check_destination(folder, overwrite, kind)
        for path in (*new.rglob("*"), new):
            give_permissions(path, status(target / path.relative_to(new)))
        try:
            if target.exists():
                target.rename(previous)
            new.rename(target)
        finally:
            if previous.exists() and not target.exists():
                previous.rename(target)
