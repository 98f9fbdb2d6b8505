"""A feed's files: the rows of each case, and the journal of the current one."""

import hashlib
import io
import json
import logging
import os
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from sprmamba_runtime._util.files import check_parent, check_writable
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.live.clock import boot_id
from sprmamba_runtime.live.settings import LiveSettings
from sprmamba_runtime.live.store.append_file import AppendFile
from sprmamba_runtime.live.store.journal import Entry, Heading, Journal
from sprmamba_runtime.recognizer import Prediction
from sprmamba_runtime.results.output import Output
from sprmamba_runtime.results.provenance import Note, Provenance, replaceable_note
from sprmamba_runtime.results.rows import row_writer

_log = logging.getLogger(__name__)


class CaseFiles:
    """An entry goes to the journal before its row is written, so no row is ever without one."""

    def __init__(self, bundle: Bundle, settings: LiveSettings, name: str, source: str) -> None:
        assert settings.output is not None
        self._bundle = bundle
        self._settings = settings
        self._source = source
        output = Output.parse(settings.output, settings.file_format)
        self._named = output.file
        self._folder = output.folder
        self._suffix = output.suffix
        check_parent(output.folder / name)
        path = self._folder / f".{self._named.name if self._named else name}.journal"
        self._journal = Journal(path, bundle.sizes)
        self._rows: AppendFile | None = None
        self._text = io.StringIO()
        self._write = row_writer(self._text, self._suffix, bundle.card, False)
        self._header = self._take_text()
        # The files of an unfinished run are this run's own: it adds to them, and replaces none.
        self._is_first = bool(self._named) and not self._journal.was_left
        if self._named and self._is_first:
            try:
                check_writable(self._named, settings.overwrite)
                replaceable_note(self._named, settings.overwrite)
            except SprmError:
                self.close(keep_journal=False)
                raise

    @property
    def path(self) -> Path | None:
        return self._rows.path if self._rows else None

    def recover(self) -> tuple[str, int, Entry] | None:
        """The unfinished case, its number of entries and the last of them, if it can carry on.

        Its rows are made whole.
        """
        heading = self._journal.heading()
        mended = None
        if heading and heading.fingerprint == self._fingerprint(heading.case):
            self._rows = AppendFile(self._folder / heading.rows)
            mended = self._mend(self._rows)
            why = f"{self._rows.path} does not match its journal"
        else:
            why = "the machine has restarted, or the input, model or format has changed"
        if heading and mended:
            return heading.case, *mended
        if heading:
            _log.warning("The unfinished case %s is not carried on: %s.", heading.case, why)
        self.end()
        return None

    def _mend(self, rows: AppendFile) -> tuple[int, Entry] | None:
        size = rows.size
        offset = 0
        entries = 0
        last = None
        for last in self._journal.entries():
            text = self._row(last) if entries else self._header + self._row(last)
            found = rows.read(offset, len(text))
            if not text.startswith(found):
                return None
            rows.append(text[len(found) :])
            offset += len(text)
            entries += 1
        if size > offset:
            return None
        self._journal.keep(entries)
        return (entries, last) if last else None

    def entries(self) -> Iterator[Entry]:
        return self._journal.entries()

    def begin(self, case: str) -> None:
        if self._named and self._is_first and self._settings.overwrite:
            self._rows = AppendFile(self._named)
            self._rows.truncate(0)
        else:
            first = self._named or self._folder / f"{case}{self._suffix}"
            paths = (first.with_stem(f"{first.stem}-{n}") if n > 1 else first for n in count(1))
            unused = next(path for path in paths if not os.path.lexists(path))
            self._rows = AppendFile(unused, must_be_new=True)
        self._is_first = False
        self._write_note(self._rows.path, cut_short=False)
        self._rows.append(self._header)
        self._journal.begin(Heading(case, self._rows.path.name, self._fingerprint(case)))

    def add(self, entry: Entry) -> None:
        assert self._rows is not None
        self._journal.add(entry)
        self._rows.append(self._row(entry))

    def _write_note(self, rows: Path, cut_short: bool) -> None:
        settings = self._settings
        made = Provenance.of(self._bundle, "live", settings.context, None, settings.keep_blank)
        Note(made, "live feed", cut_short=cut_short).write(rows)

    def end(self, cut_short: bool = False) -> None:
        if self._rows:
            if cut_short:
                self._write_note(self._rows.path, cut_short)
            self._rows.sync()
            self._rows.close()
            self._rows = None
        self._journal.clear()

    def close(self, keep_journal: bool) -> None:
        if self._rows:
            self._rows.close()
        self._journal.close(keep_journal and not self._is_first)

    def prediction(self, entry: Entry) -> Prediction:
        return Prediction.of(self._bundle, entry.features, entry.probabilities)

    def _row(self, entry: Entry) -> bytes:
        self._write(entry.time_s, self.prediction(entry))
        return self._take_text()

    def _take_text(self) -> bytes:
        text = self._text.getvalue()
        self._text.seek(0)
        self._text.truncate()
        return text.encode()

    def _fingerprint(self, case: str) -> str:
        """Salted and slow to work out, since the source may hold a password.

        After a restart of the machine its clock cannot be trusted to tell how long it was off.
        """
        bundle = self._bundle
        boot = boot_id() or os.urandom(8).hex()
        context = None if bundle.causal else self._settings.context
        facts = [boot, self._source, bundle.hashes, bundle.card.to_json(), context, self._suffix]
        text = json.dumps(facts, sort_keys=True).encode()
        return hashlib.pbkdf2_hmac("sha256", text, case.encode(), 50_000).hex()
