"""A folder of results. An archive's has a record per case, with a fingerprint of each of its files.

A record is stored before its files are moved into place, so whenever a run is killed, a file is
either vouched for or absent.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

from sprmamba_runtime._util.files import (
    RECORDS,
    check_parent,
    check_writable,
    fingerprint,
    give_permissions,
    lock,
    scratch_folder,
    status,
)
from sprmamba_runtime._util.sealed import seal, unsealed
from sprmamba_runtime.batch.settings import FEATURES
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.results.output import SUFFIXES
from sprmamba_runtime.results.provenance import note_path
from sprmamba_runtime.results.segments import Segment, Summary

# 2 added blank, unfamiliar and lost stretches, the video stream, and each file's inputs.
FORMAT_VERSION = 2


@dataclass
class Record:
    key: str  # of the case; empty for the index
    name: str
    setup: dict[str, str]  # what all of an archive's results share
    sources: list[str] = field(default_factory=list)  # fingerprints
    input_fps: float | None = None
    summary: Summary | None = None
    files: dict[str, str] = field(default_factory=dict)  # fingerprints, by suffix
    inputs: dict[str, dict[str, str]] = field(default_factory=dict)  # by suffix; see views.py
    agreement: float | None = None  # with the report's truth, in percent

    def change(self, new: "Record", video_stream: int | None) -> str | None:
        """What these results were made from, if the new record's would not be."""
        if self.sources != new.sources:
            return "another file of that name, or an earlier state of it"
        if self.summary and self.summary.lacks_timestamps and self.input_fps != new.input_fps:
            return "another --input-fps"
        chosen = self.summary.video_stream if self.summary else None
        if None not in (chosen, video_stream) and chosen != video_stream:
            return "another --video-stream"
        return None


def stored_records(folder: Path) -> Iterator[Record]:
    for path in (folder / RECORDS / "cases").glob("*.json"):
        with unsealed(path.read_bytes(), FORMAT_VERSION, path) as fields:
            del fields["format_version"]
            fields.pop("report_inputs", None)  # of version 1
            if summary := fields["summary"]:
                summary["segments"] = [Segment(**one) for one in summary["segments"]]
                fields["summary"] = Summary(**summary)
            yield Record(**fields)


class Ledger:
    """Outside an archive it has no records. Without a folder, nothing is written."""

    def __init__(self, folder: Path | None, is_archive: bool, overwrite: bool) -> None:
        self.folder = folder or Path()
        self.is_archive = is_archive
        self.overwrite = overwrite
        self.records: dict[str, Record] = {}
        self._writes = folder is not None
        self._stack = ExitStack()
        self._removed: dict[Path, os.stat_result | None] = {}

    def open_records(self) -> None:
        """For one run at a time."""
        check_parent(self.folder / RECORDS)
        (self.folder / RECORDS / "cases").mkdir(parents=True, exist_ok=True)
        file = self._stack.enter_context((self.folder / RECORDS / "lock").open("a"))
        lock(file, f"another run is writing to {self.folder}; wait for it to end")
        # With it goes what a killed run left half-made.
        self._stack.callback(shutil.rmtree, self.folder / RECORDS / "work", ignore_errors=True)
        self.records = {record.key: record for record in stored_records(self.folder)}

    def close(self) -> None:
        self._stack.close()

    @cached_property
    def scratch(self) -> Path:
        """A new folder in which files are made."""
        if not self._writes:
            return self.folder
        parent = self.folder / RECORDS / "work" if self.is_archive else self.folder
        return self._stack.enter_context(scratch_folder(parent))

    def path(self, name: str, suffix: str) -> Path:
        apart = self.is_archive and suffix in FEATURES
        return (self.folder / "features" if apart else self.folder) / (name + suffix)

    def is_whole(self, record: Record, suffix: str) -> bool:
        path = self.path(record.name, suffix)
        return (
            suffix in record.files and path.is_file() and fingerprint(path) == record.files[suffix]
        )

    def check_replaceable(self, record: Record, suffix: str, new: Path | None = None) -> None:
        """Without --overwrite, a file gives way only if it is as we wrote it, or starts `new`.

        Until `new` exists, any file of ours that has become shorter may be that.
        """
        path = self.path(record.name, suffix)
        if self.overwrite or suffix not in record.files or not path.is_file():
            check_writable(path, self.overwrite)
        elif not self.is_whole(record, suffix):
            shorter = path.stat().st_size < int(record.files[suffix].partition(":")[0])
            if not (shorter and (new is None or _starts_with(new, path))):
                raise SprmError(f"{path} was edited; move it away, or pass --overwrite")

    def commit(self, record: Record, written: dict[str, Path]) -> None:
        """Add files to a record, and move them into place."""
        for suffix, new in written.items():
            self.check_replaceable(record, suffix, new)
        record.files |= {suffix: fingerprint(new) for suffix, new in written.items()}
        if self.is_archive:
            draft = self.scratch / "record"
            draft.write_text(seal(asdict(record), FORMAT_VERSION), encoding="utf-8")
            for path in (*written.values(), draft):
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            self._remove(record, written)
            draft.replace(self._record_path(record))
            self.records[record.key] = record
        for suffix, new in written.items():
            path = self.path(record.name, suffix)
            give_permissions(new, self.earlier_status(path))
            target = path.resolve()
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(new, target)

    def earlier_status(self, path: Path) -> os.stat_result | None:
        """Of the file that is there, or that this run removed."""
        return status(path) or self._removed.get(path)

    def take_out(self, record: Record) -> dict[str, Path]:
        """Remove a record, and move its files to the scratch folder."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        files = {suffix: folder / f"case{suffix}" for suffix in record.files}
        for suffix, path in files.items():
            shutil.move(self.path(record.name, suffix), path)
        self.discard(record)
        return files

    def discard(self, record: Record, spare: Iterable[str] = ()) -> None:
        """Remove a record and its files, but for those with the suffixes in `spare`."""
        self._remove(record, set(record.files) - set(spare))
        self._record_path(record).unlink(missing_ok=True)
        self.records.pop(record.key, None)

    def _remove(self, record: Record, suffixes: Iterable[str]) -> None:
        paths = [self.path(record.name, suffix) for suffix in suffixes]
        notes = [note_path(path) for path in paths if record.key and path.suffix in SUFFIXES]
        for path in paths + notes:
            self._removed[path] = self.earlier_status(path)
            with suppress(FileNotFoundError, NotADirectoryError):
                path.unlink()

    def _record_path(self, record: Record) -> Path:
        name = hashlib.sha256(os.fsencode(record.key)).hexdigest()[:32]
        return self.folder / RECORDS / "cases" / f"{name}.json"


def _starts_with(whole: Path, start: Path) -> bool:
    with whole.open("rb") as long, start.open("rb") as short:
        while block := short.read(1 << 20):
            if long.read(len(block)) != block:
                return False
    return True
