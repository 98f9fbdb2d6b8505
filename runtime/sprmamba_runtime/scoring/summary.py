"""The scores of a set of cases, as the record that `sprm-eval --json` writes."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sprmamba_runtime.labels.clock import UNLABELLED, Indices
from sprmamba_runtime.results.provenance import Note
from sprmamba_runtime.scoring import metrics
from sprmamba_runtime.scoring.uncertainty import confidence_interval, expected_calibration_error

FORMAT_VERSION = 1
PROTOCOL = (
    "strict, per video: precision, recall and Jaccard for each phase in a video's truth, "
    "averaged over those phases, then over videos"
)


class ScoredCase(NamedTuple):
    name: str
    truth: Indices
    predicted: Indices
    made_by: str | None = None  # if the predictions are results of ours
    note: Note | None = None
    confidence: NDArray[np.floating] | None = None  # the predicted phase's probability, or NaN
    is_timed: bool = True  # else its samples are rows, at no known rate

    def labelled(self) -> tuple[Indices, Indices]:
        """Both, without the seconds that have no truth."""
        kept = self.truth != UNLABELLED
        return self.truth[kept], self.predicted[kept]

    def accuracy(self, phases: int) -> float:
        return metrics.frame_scores(metrics.confusion(*self.labelled(), phases))["accuracy"]


def summarise(
    cases: Sequence[ScoredCase],
    names: Sequence[str],
    background: int | None = None,
    relax: bool = False,
) -> dict[str, Any]:
    """Scores are in percent, and None where they are undefined."""
    pooled = np.zeros((len(names), len(names) + 1), np.int64)
    videos, lenient, delays = {}, [], []
    switches = {"true": 0, "predicted": 0, "false": 0}
    for case in cases:
        truth, predicted = case.labelled()
        pooled += (counts := metrics.confusion(truth, predicted, len(names)))
        comparison = metrics.Comparison(truth, predicted)
        videos[case.name] = metrics.frame_scores(counts) | comparison.segment_scores(background)
        found, false = comparison.transitions()
        delays += found.tolist()
        switches["true"] += len(comparison.true.starts) - 1
        switches["predicted"] += len(comparison.said.starts) - 1
        switches["false"] += false
        if relax:
            forgiven = metrics.relaxed(truth, predicted)
            lenient.append(metrics.frame_scores(metrics.confusion(truth, forgiven, len(names))))
    seconds, by_phase = int(pooled.sum()), metrics.per_phase(pooled)
    record = {
        "format_version": FORMAT_VERSION,
        "protocol": PROTOCOL,
        "background": None if background is None else names[background],
        "seconds": seconds,
        "seconds_without_truth": sum(len(case.truth) for case in cases) - seconds,
        "seconds_without_prediction": int(pooled[:, -1].sum()),
        **_over_videos(list(videos.values())),
        "intervals": _intervals(list(videos.values())),
        "calibration": _calibration(cases),
        "pooled": metrics.frame_scores(pooled),
        "switches": {**switches, "false_per_hour": 3600 * switches["false"] / seconds},
        "transitions": {
            "found": len(delays),
            "missed": switches["true"] - len(delays),
            "median_delay_s": float(np.median(delays)) if delays else None,
            "mean_distance_s": float(np.abs(delays).mean()) if delays else None,
        },
        "phases": {
            name: {"seconds": int(pooled[i].sum()), **{k: float(v[i]) for k, v in by_phase.items()}}
            for i, name in enumerate(names)
        },
        "confusion": pooled[:, :-1].tolist(),
        "videos": videos,
        "made_by": _made_by(cases),
        **({"relaxed": _over_videos(lenient)} if relax else {}),
    }
    if not all(case.is_timed for case in cases):
        _count_in_rows(record)
    return _without_nan(record)


def _count_in_rows(record: dict[str, Any]) -> None:
    """What needs a rate becomes None."""
    for counts in (record, *record["phases"].values()):
        for key in [key for key in counts if key.startswith("seconds")]:
            counts[key.replace("seconds", "rows")] = counts[key]
            counts[key] = None
    record["switches"]["false_per_hour"] = None
    record["transitions"] |= {"median_delay_s": None, "mean_distance_s": None}


def _made_by(cases: Sequence[ScoredCase]) -> list[dict[str, Any]]:
    """Each setup that made some of the predictions, with its cases."""
    groups: dict[str, dict[str, Any]] = {}
    for case in cases:
        if case.made_by:
            note = (
                asdict(case.note.provenance) | {"cut_short": case.note.cut_short}
                if case.note
                else {}
            )
            group = groups.setdefault(case.made_by, {"text": case.made_by, **note, "videos": []})
            group["videos"].append(case.name)
    return list(groups.values())


def _calibration(cases: Sequence[ScoredCase]) -> dict[str, float] | None:
    """Over the seconds that have a truth and a probability. None unless every case has some."""
    claims = []
    outcomes = []
    for case in cases:
        if case.confidence is None:
            return None
        kept = (case.truth != UNLABELLED) & ~np.isnan(case.confidence)
        claims.append(case.confidence[kept])
        outcomes.append(case.truth[kept] == case.predicted[kept])
    confidence = np.concatenate(claims)
    right = np.concatenate(outcomes)
    if not len(right):
        return None
    return {
        "expected_error": expected_calibration_error(confidence, right),
        "mean_confidence": float(100 * confidence.mean()),
        "accuracy": float(100 * right.mean()),
    }


def _defined(videos: list[dict[str, float]], name: str) -> list[float]:
    return [video[name] for video in videos if not np.isnan(video[name])]


def _intervals(videos: list[dict[str, float]]) -> dict[str, tuple[float, float] | None]:
    return {name: confidence_interval(_defined(videos, name)) for name in videos[0]}


def _over_videos(videos: list[dict[str, float]]) -> dict[str, dict[str, float | None]]:
    summary = {}
    for name in videos[0]:
        values = _defined(videos, name)
        summary[name] = {
            "mean": float(np.mean(values)) if values else None,
            "sd": float(np.std(values, ddof=1)) if len(values) > 1 else None,
        }
    return summary


def _without_nan(record: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_nan(value) if isinstance(value, dict) else value if value == value else None
        for key, value in record.items()
    }
