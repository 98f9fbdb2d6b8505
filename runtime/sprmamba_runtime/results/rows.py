"""Result files: a row per sample, as CSV or JSON Lines."""

import csv
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, TextIO

from sprmamba_runtime._util.files import printable
from sprmamba_runtime.bundle.card import ModelCard

if TYPE_CHECKING:  # scoring reads these files, and loads no back end
    from sprmamba_runtime.recognizer import Prediction

FORMAT_VERSION = 1  # of a JSON line; a CSV file is known by its header

RowWriter = Callable[[float, "Prediction"], object]


def text_cell(value: str) -> str:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe leads."""
    return "'" * value.lstrip().startswith(tuple("=+-@'")) + printable(value)


def csv_writer(file: TextIO, card: ModelCard, looks_ahead: bool) -> RowWriter:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["time_s", "phase", "confidence", *(f"p_{label}" for label in card.labels)])
    cells = {label: text_cell(label) for label in card.labels}

    def write(time_s: float, prediction: "Prediction") -> None:
        numbers = [prediction.confidence, *prediction.probabilities.tolist()]
        writer.writerow([f"{time_s:.3f}", cells[prediction.phase], *(f"{p:.7f}" for p in numbers)])

    return write


def jsonl_writer(file: TextIO, card: ModelCard, looks_ahead: bool) -> RowWriter:
    def write(time_s: float, prediction: "Prediction") -> None:
        probabilities = (round(p, 7) for p in prediction.probabilities.tolist())
        row = {
            "time_s": time_s,
            "phase": prediction.phase,
            "confidence": round(prediction.confidence, 7),
            "probabilities": dict(zip(card.labels, probabilities, strict=True)),
            "training": card.training,
            "uses_later_frames": looks_ahead,
            "format_version": FORMAT_VERSION,
        }
        file.write(json.dumps(row) + "\n")

    return write


WRITERS = {".csv": csv_writer, ".jsonl": jsonl_writer}
