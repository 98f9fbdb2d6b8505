"""An archive's one table: a row per segment, and one for each case that has none."""

import csv
from collections.abc import Iterable
from pathlib import Path

from sprmamba_runtime.report.index_page import Entry
from sprmamba_runtime.results.rows import text_cell
from sprmamba_runtime.results.segments import phase_durations
from sprmamba_runtime.results.summary import Model

_COLUMNS = (
    "case,status,start_s,end_s,duration_s,phase,confidence,phase_total_s,case_total_s,results,notes"
)


def write_table(path: Path, entries: Iterable[Entry], model: Model) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, _COLUMNS.split(","), lineterminator="\n")
        writer.writeheader()
        for entry in entries:
            summary = entry.summary
            shared = {
                "case": text_cell(entry.case),
                "status": entry.status,
                "results": text_cell(entry.results or ""),
                "notes": text_cell(" ".join([*(model.notices if summary else ()), *entry.remarks])),
            }
            if summary is None:
                writer.writerow(shared)
                continue
            totals = phase_durations(summary.segments, model.labels)
            for segment in summary.segments:
                times_s = {
                    "start_s": segment.start_s,
                    "end_s": segment.end_s,
                    "duration_s": segment.duration_s,
                    "phase_total_s": totals[segment.phase],
                    "case_total_s": summary.duration_s,
                }
                row = {name: f"{time_s:.3f}" for name, time_s in times_s.items()}
                row |= {
                    "phase": text_cell(segment.phase),
                    "confidence": f"{segment.confidence:.3f}",
                }
                writer.writerow(shared | row)
