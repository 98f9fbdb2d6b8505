"""What an archive's folder holds: a record per case, with a fingerprint of each of its files.

A record is stored before its files are moved into place, so whenever a run is killed, a file is
either vouched for or absent.
"""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sprmamba_runtime._util.files import RECORDS, check_parent, check_writable, fingerprint, lock
from sprmamba_runtime._util.sealed import seal, unsealed
from sprmamba_runtime.batch.work import FEATURES
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.results.segments import Segment
from sprmamba_runtime.results.summary import Summary

FORMAT_VERSION = 1
FEATURES_FOLDER = "features"


@dataclass
class Record:
    key: str  # of the case; empty for the index
    name: str
    setup: dict[str, str]  # what all of an archive's results share
    sources: list[str] = field(default_factory=list)  # fingerprints
    input_fps: float | None = None
    summary: Summary | None = None
    files: dict[str, str] = field(default_factory=dict)  # fingerprints, by suffix
    report_inputs: str = ""  # a hash of what else the report shows


def stored_records(folder: Path) -> Iterator[Record]:
    for path in (folder / RECORDS / "cases").glob("*.json"):
        with unsealed(path.read_bytes(), FORMAT_VERSION, path) as fields:
            del fields["format_version"]
            yield Record(**{**fields, "summary": _summary(fields["summary"])})


def _summary(fields: dict[str, Any] | None) -> Summary | None:
    if fields is None:
        return None
    return Summary(**{**fields, "segments": [Segment(**one) for one in fields["segments"]]})


class Ledger:
    def __init__(self, folder: Path, overwrite: bool) -> None:
        self.folder, self.scratch, self.overwrite = folder, folder / RECORDS / "work", overwrite
        self.records = {record.key: record for record in stored_records(folder)}

    @classmethod
    @contextmanager
    def open(cls, folder: Path, overwrite: bool) -> Iterator["Ledger"]:
        """For one run at a time. What a killed run left half-made is removed."""
        check_parent(folder / RECORDS)
        (folder / RECORDS / "cases").mkdir(parents=True, exist_ok=True)
        with (folder / RECORDS / "lock").open("a") as file:
            lock(file, f"another run is writing to {folder}; wait for it to end")
            ledger = cls(folder, overwrite)
            shutil.rmtree(ledger.scratch, ignore_errors=True)
            ledger.scratch.mkdir(exist_ok=True)
            try:
                yield ledger
            finally:
                shutil.rmtree(ledger.scratch, ignore_errors=True)

    def path(self, name: str, suffix: str) -> Path:
        return (self.folder / FEATURES_FOLDER if suffix in FEATURES else self.folder) / (
            name + suffix
        )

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
            _sync(new)
        self._remove(record, written)
        record.files |= {suffix: fingerprint(new) for suffix, new in written.items()}
        draft = self.scratch / "record"
        draft.write_text(seal(asdict(record), FORMAT_VERSION), encoding="utf-8")
        _sync(draft)
        draft.replace(self._record_path(record))
        self.records[record.key] = record
        for suffix, new in written.items():
            path = self.path(record.name, suffix)
            path.parent.mkdir(parents=True, exist_ok=True)
            new.replace(path)

    def discard(self, record: Record, spare: Iterable[str] = ()) -> None:
        """Remove a record and its files, but for those with the suffixes in `spare`."""
        self._remove(record, set(record.files) - set(spare))
        self._record_path(record).unlink(missing_ok=True)
        self.records.pop(record.key, None)

    def _remove(self, record: Record, suffixes: Iterable[str]) -> None:
        for suffix in suffixes:
            with suppress(FileNotFoundError, NotADirectoryError):
                self.path(record.name, suffix).unlink()

    def _record_path(self, record: Record) -> Path:
        name = hashlib.sha256(os.fsencode(record.key)).hexdigest()[:32]
        return self.folder / RECORDS / "cases" / f"{name}.json"


def _sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _starts_with(whole: Path, start: Path) -> bool:
    with whole.open("rb") as long, start.open("rb") as short:
        while block := short.read(1 << 20):
            if long.read(len(block)) != block:
                return False
    return True
