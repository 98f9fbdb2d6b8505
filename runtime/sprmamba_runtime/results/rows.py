"""Result files, a row per sample as CSV or JSON Lines: the one writer and the one reader."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from sprmamba_runtime._util.files import printable
from sprmamba_runtime._util.text import read_lines
from sprmamba_runtime.errors import SprmError, fault

if TYPE_CHECKING:  # scoring reads these files, and loads no model
    from sprmamba_runtime.bundle.card import ModelCard
    from sprmamba_runtime.recognizer import Prediction

FORMAT_VERSION = 1  # of a JSON line; a CSV file is known by its header

RowWriter = Callable[[float, "Prediction"], object]


def text_cell(value: str) -> str:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe leads."""
    like_a_formula = value.lstrip().startswith(tuple("=+-@'"))
    return printable(f"'{value}" if like_a_formula else value)


def row_writer(file: TextIO, suffix: str, card: "ModelCard", looks_ahead: bool) -> RowWriter:
    """The header, if the format has one, is written at once."""
    writer = csv.writer(file, lineterminator="\n")
    cells = {label: text_cell(label) for label in card.labels}

    def write_csv(time_s: float, prediction: "Prediction") -> None:
        numbers = [prediction.confidence, *prediction.probabilities.tolist()]
        writer.writerow([f"{time_s:.3f}", cells[prediction.phase], *(f"{p:.7f}" for p in numbers)])

    def write_json(time_s: float, prediction: "Prediction") -> None:
        probabilities = (round(p, 7) for p in prediction.probabilities.tolist())
        familiar = {} if prediction.familiar is None else {"familiar": prediction.familiar}
        row = {
            "time_s": time_s,
            "phase": prediction.phase,
            "confidence": round(prediction.confidence, 7),
            "probabilities": dict(zip(card.labels, probabilities, strict=True)),
            **familiar,
            "training": card.training,
            "uses_later_frames": looks_ahead,
            "format_version": FORMAT_VERSION,
        }
        file.write(json.dumps(row) + "\n")

    if suffix.lower() == ".jsonl":
        return write_json
    writer.writerow(["time_s", "phase", "confidence", *(f"p_{label}" for label in card.labels)])
    return write_csv


@dataclass
class Samples:
    """The rows of a result file, by column."""

    times_s: list[float] = field(default_factory=list)
    phases: list[str] = field(default_factory=list)
    confidences: list[float] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    labels: tuple[str, ...] = ()  # all the model's


class NotResultsError(SprmError):
    """The file lacks our header."""


def read_results(path: Path) -> Samples:
    """As we wrote them, or as a spreadsheet has saved them since."""
    numbers, lines = read_lines(path)
    rows = map(json.loads, lines) if path.suffix.lower() == ".jsonl" else _csv_rows(path, lines)
    samples = Samples()
    for number in numbers:
        try:
            row = next(rows)
            if row is None:
                continue
            if row.get("format_version", 1) > FORMAT_VERSION:
                raise fault(path, number, "a later release wrote this; upgrade the package")
            samples.times_s.append(float(row["time_s"]))
            samples.phases.append(row["phase"].strip())
            samples.confidences.append(float(row.get("confidence") or "nan"))
            samples.lines.append(number)
            samples.labels = samples.labels or tuple(row.get("probabilities", ()))
            if not (0 <= samples.times_s[-1] < 1e12 and samples.phases[-1]):
                raise ValueError
        except (
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            RecursionError,
            csv.Error,
        ) as error:
            raise fault(path, number, "expected a row with time_s and phase") from error
    if not samples.lines:
        raise SprmError(f"{path} has a header and no rows")
    return samples


def _csv_rows(path: Path, lines: list[str]) -> Iterator[dict[str, Any] | None]:
    """For each line, what JSON Lines would hold; None for the header and any title above it."""
    ours = re.compile(r"(?i)(?=.*\btime_s\b)(?=.*\bphase\b)(?=.*\bp_).*?([,;|\t])")
    found = next(filter(None, map(ours.match, lines[:10])), None)
    if found is None:
        raise NotResultsError(f"{path} is not a result file of sprm-run")
    first = lines.index(found.string)
    yield from [None] * (first + 1)

    def cells(line: str) -> list[str]:
        return [
            cell.strip()
            for cell in next(
                csv.reader([line], delimiter=found[1], skipinitialspace=found[1] != "\t")
            )
        ]

    header = cells(found.string)
    names = [name.casefold() for name in header]
    labels = [name[2:] for name in header if name.casefold().startswith("p_")]
    for line in lines[first + 1 :]:
        row = dict(zip(names, cells(line), strict=False))
        yield {
            "time_s": row["time_s"].replace(",", "."),
            "phase": row["phase"].removeprefix("'"),
            "confidence": row.get("confidence", "").replace(",", "."),
            "probabilities": labels,
        }
