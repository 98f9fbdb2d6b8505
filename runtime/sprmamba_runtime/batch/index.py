"""An archive's index: a table with a row per segment, and a page with a row per case."""

import csv
from collections.abc import Sequence
from pathlib import Path

from sprmamba_runtime.batch.ledger import Ledger, Record
from sprmamba_runtime.batch.names import INDEX
from sprmamba_runtime.batch.settings import REPORT, Settings
from sprmamba_runtime.results.provenance import Provenance
from sprmamba_runtime.results.rows import text_cell
from sprmamba_runtime.results.segments import Entry, phase_durations

_TABLE = ".csv"
_COLUMNS = (
    "case,status,start_s,end_s,duration_s,phase,confidence,phase_total_s,case_total_s,results,notes"
)


def index_suffixes(ledger: Ledger, settings: Settings) -> list[str]:
    """A page that is there is kept up to date."""
    record = ledger.records.get("")
    has_page = record and REPORT in record.files and ledger.path(INDEX, REPORT).exists()
    return [_TABLE, REPORT] if has_page or REPORT in settings.files.extras() else [_TABLE]


def write_index(
    ledger: Ledger,
    record: Record,
    entries: Sequence[Entry],
    provenance: Provenance,
    settings: Settings,
    lead: int,
) -> list[Path]:
    drafts = {
        suffix: ledger.scratch / (INDEX + suffix) for suffix in index_suffixes(ledger, settings)
    }
    with drafts[_TABLE].open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, _COLUMNS.split(","), lineterminator="\n")
        writer.writeheader()
        for entry in entries:
            writer.writerows(_rows(entry, provenance))
    if REPORT in drafts:
        from sprmamba_runtime.report.pages import index_page

        drafts[REPORT].write_text(index_page(entries, provenance, lead), encoding="utf-8")
    ledger.commit(record, drafts)
    return [ledger.path(INDEX, suffix) for suffix in drafts]


def _rows(entry: Entry, provenance: Provenance) -> list[dict[str, str]]:
    summary = entry.summary
    shared = {
        "case": text_cell(entry.case),
        "status": entry.status,
        "results": text_cell(entry.results or ""),
        "notes": text_cell(" ".join([*(provenance.notices if summary else ()), *entry.remarks])),
    }
    if summary is None:
        return [shared]
    totals = phase_durations(summary.spans, provenance.labels)
    return [
        {
            **shared,
            "start_s": f"{segment.start_s:.3f}",
            "end_s": f"{segment.end_s:.3f}",
            "duration_s": f"{segment.duration_s:.3f}",
            "phase": text_cell(segment.phase),
            "confidence": f"{segment.confidence:.3f}",
            "phase_total_s": f"{totals[segment.phase]:.3f}",
            "case_total_s": f"{summary.duration_s:.3f}",
        }
        for segment in summary.segments
    ]
