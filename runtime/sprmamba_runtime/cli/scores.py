"""The tables of `sprm-eval`."""

from typing import Any

from sprmamba_runtime._util.files import printable
from sprmamba_runtime._util.tables import table
from sprmamba_runtime.errors import listed
from sprmamba_runtime.scoring.metrics import RELAXED_S
from sprmamba_runtime.scoring.uncertainty import LEVEL

_FRAME_SCORES = ("accuracy", "precision", "recall", "jaccard")
_SCORES = (*_FRAME_SCORES, "edit", "f1@10", "f1@25", "f1@50")


def origins(record: dict[str, Any]) -> list[str]:
    """A line for each setup that made some of the results."""
    return [
        f"Results of {printable(listed(group['videos']))}: {group['text']}"
        for group in record["made_by"]
    ]


def _score_table(record: dict[str, Any]) -> str:
    rows: list[tuple[object, ...]] = [("%", "mean", "sd", "pooled", f"{LEVEL}% interval of mean")]
    for name in _SCORES:
        interval = record["intervals"][name]
        shown = interval and f"{interval[0]:.2f} to {interval[1]:.2f}"
        rows.append((name, *record[name].values(), record["pooled"].get(name, ""), shown))
    return table(rows)


def report(record: dict[str, Any]) -> str:
    unit = "rows" if record["seconds"] is None else "seconds"
    parts = ["\n".join(_notes(record, unit)), _score_table(record)]
    if calibration := record["calibration"]:
        parts.append(
            f"Calibration: the predictions claim {calibration['mean_confidence']:.1f}% on average "
            f"and are {calibration['accuracy']:.1f}% right; the expected calibration error is "
            f"{calibration['expected_error']:.1f}%."
        )
    if relaxed := record.get("relaxed"):
        rows = [(name, *relaxed[name].values()) for name in _FRAME_SCORES]
        parts.append(table([(f"relaxed by {RELAXED_S} s, %", "mean", "sd"), *rows]))
    parts.append(_changes(record["switches"], record["transitions"]))
    columns = (unit, *_FRAME_SCORES[1:])
    phases = [
        (f"{i:>2} {name}", *(row[column] for column in columns))
        for i, (name, row) in enumerate(record["phases"].items())
    ]
    parts.append(table([("pooled by phase", *columns), *phases]))
    counts = [(f"{i:>2}", *row) for i, row in enumerate(record["confusion"])]
    parts.append(table([("truth \\ predicted", *range(len(counts))), *counts]))
    return "\n\n".join(parts)


def _notes(record: dict[str, Any], unit: str) -> list[str]:
    videos = "1 video" if len(record["videos"]) == 1 else f"{len(record['videos'])} videos"
    notes = [
        f"{videos}, {record[unit]} {unit}. Protocol: {record['protocol']}.",
        *(f"{side.capitalize()}: {how}" for side, how in record["read_as"].items()),
        *origins(record),
    ]
    if unit == "rows":
        notes.append(
            "Neither side states a rate, so they are scored row by row, and what needs seconds is "
            "left out. For that, pass --label-fps (1 for a row a second) or --videos."
        )
    if record["background"]:
        notes.append(f"Edit and F1 leave out {record['background']}.")
    if count := record[f"{unit}_without_truth"]:
        notes.append(f"{count} more {unit} have no truth, and are not scored.")
    if count := record[f"{unit}_without_prediction"]:
        notes.append(f"{count} {unit} have no prediction, and count as wrong.")
    return notes


def _changes(switches: dict[str, Any], transitions: dict[str, Any]) -> str:
    per_hour = switches["false_per_hour"]
    false = (
        f"{switches['false']} false" if per_hour is None else f"{per_hour:.1f} false ones an hour"
    )
    text = (
        f"Switches: {switches['predicted']}, where the truth has {switches['true']}; {false}.\n"
        f"Transitions: {transitions['found']} found, {transitions['missed']} missed."
    )
    if transitions["median_delay_s"] is not None:
        text += (
            f" Median delay {transitions['median_delay_s']:+.1f} s, "
            f"mean distance {transitions['mean_distance_s']:.1f} s."
        )
    return text
