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
    videos = "1 video" if len(record["videos"]) == 1 else f"{len(record['videos'])} videos"
    notes = [
        f"{videos}, {record['seconds']} seconds. Protocol: {record['protocol']}.",
        *origins(record),
    ]
    if record["background"]:
        notes.append(f"Edit and F1 leave out {record['background']}.")
    if count := record["seconds_without_truth"]:
        notes.append(f"{count} more seconds have no truth, and are not scored.")
    if count := record["seconds_without_prediction"]:
        notes.append(f"{count} seconds have no prediction, and count as wrong.")
    parts = ["\n".join(notes), _score_table(record)]
    if calibration := record["calibration"]:
        parts.append(
            f"Calibration: the predictions claim {calibration['mean_confidence']:.1f}% on average "
            f"and are {calibration['accuracy']:.1f}% right; the expected calibration error is "
            f"{calibration['expected_error']:.1f}%."
        )
    if relaxed := record.get("relaxed"):
        rows = [(name, *relaxed[name].values()) for name in _FRAME_SCORES]
        parts.append(table([(f"relaxed by {RELAXED_S} s, %", "mean", "sd"), *rows]))
    switches = record["switches"]
    transitions = record["transitions"]
    parts.append(
        f"Switches: {switches['predicted']}, where the truth has {switches['true']}; "
        f"{switches['false_per_hour']:.1f} false ones an hour.\n"
        f"Transitions: {transitions['found']} found, {transitions['missed']} missed."
    )
    if transitions["found"]:
        parts[-1] += (
            f" Median delay {transitions['median_delay_s']:+.1f} s, "
            f"mean distance {transitions['mean_distance_s']:.1f} s."
        )
    phases = [
        (f"{i:>2} {name}", *row.values()) for i, (name, row) in enumerate(record["phases"].items())
    ]
    parts.append(table([("pooled by phase", "seconds", *_FRAME_SCORES[1:]), *phases]))
    counts = [(f"{i:>2}", *row) for i, row in enumerate(record["confusion"])]
    parts.append(table([("truth \\ predicted", *range(len(counts))), *counts]))
    return "\n\n".join(parts)
