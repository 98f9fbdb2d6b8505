"""What made a result file, and the note beside it that says so."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from sprmamba_runtime._util.files import check_writable, new_file
from sprmamba_runtime._util.sealed import seal, unsealed
from sprmamba_runtime._util.times import Loss, is_damage, lost_times
from sprmamba_runtime.errors import SprmError

if TYPE_CHECKING:  # scoring reads the notes, and loads no model
    from sprmamba_runtime.bundle import Bundle

FORMAT_VERSION = 1
_LOOKS_AHEAD = "Offline mode: each phase uses later frames too. --mode live uses none."


@dataclass(frozen=True)
class Provenance:
    """What all the cases of a run share."""

    model: str  # a hash of the bundle
    labels: tuple[str, ...]
    caveat: str | None = None
    precision: str = "fp32"
    mode: Literal["causal", "live", "offline"] = "causal"
    context: int | None = None  # of the live mode
    pick: str = "on-screen"
    keyframes_s: float | None = None
    keep_blank: bool = False

    @classmethod
    def of(
        cls,
        bundle: "Bundle",
        mode: Literal["live", "offline"],
        context: int,
        keyframes_s: float | None = None,
        keep_blank: bool = False,
    ) -> "Provenance":
        described = [bundle.hashes, bundle.card.to_json(), bundle.settings]
        return cls(
            hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest(),
            bundle.card.labels,
            bundle.card.caveat,
            bundle.precision,
            "causal" if bundle.causal else mode,
            context if mode == "live" and not bundle.causal else None,
            bundle.card.recipe.pick,
            keyframes_s,
            keep_blank,
        )

    @property
    def notices(self) -> list[str]:
        """What must be said wherever the phases are shown."""
        caveats = [self.caveat] if self.caveat else []
        return [*caveats, _LOOKS_AHEAD] if self.mode == "offline" else caveats

    @property
    def setup(self) -> dict[str, str]:
        """What must be the same for results to share a folder, by its name in a message."""
        return {
            "another model": self.model,
            "another --mode or --context": f"live {self.context}" if self.context else self.mode,
            "another --keyframes": str(self.keyframes_s or ""),
            "another --keep-blank": "keep" if self.keep_blank else "",
        }


@dataclass(frozen=True)
class Note:
    provenance: Provenance
    input: Literal["video", "features", "live feed"]
    input_fps: float | None = None  # if the times rest on it
    cut_short: bool = False  # or damaged
    files: dict[str, str] = field(default_factory=dict)  # the case's fingerprints, by suffix
    duration_s: float | None = None  # of the input, whose last seconds may have no rows
    lost_s: list[Loss] = field(default_factory=list)  # to a cut or to damage
    video_stream: int | None = None  # the one that was read, if there are several

    def __str__(self) -> str:
        made = self.provenance
        mode = (
            f"live mode with a context of {made.context}" if made.context else f"{made.mode} mode"
        )
        sampling = "ready features"
        if self.input != "features":
            sampling = f"the {made.pick} frame of each second of a {self.input}"
            if made.keyframes_s:
                sampling = f"the keyframes within {made.keyframes_s:g} s of each second"
        sentences = [f"Model {made.model[:12]} at {made.precision}, in {mode}, on {sampling}."]
        if made.keep_blank and self.input != "features":
            sentences.append("Blank pictures were given phases too.")
        if self.video_stream is not None:
            sentences.append(f"It is of video stream {self.video_stream}.")
        if is_damage(self.lost_s):
            sentences.append(f"The input was damaged {lost_times(self.lost_s)}.")
        elif self.cut_short:
            sentences.append("The input was cut short.")
        return " ".join(sentences + made.notices)

    def write(self, results: Path) -> None:
        with new_file(note_path(results), overwrite=True) as scratch:
            scratch.write_text(seal(asdict(self), FORMAT_VERSION), encoding="utf-8")


def note_path(results: Path) -> Path:
    return results.with_name(f"{results.name}.json")


def read_note(results: Path) -> Note | None:
    """None if the file has none."""
    path = note_path(results)
    if not path.is_file():
        return None
    with unsealed(path.read_bytes(), FORMAT_VERSION, path) as record:
        del record["format_version"]
        made = record.pop("provenance")
        return Note(Provenance(**made | {"labels": tuple(made["labels"])}), **record)


def replaceable_note(results: Path, overwrite: bool) -> Note | None:
    """The note that new results would replace. Any other file of its name needs `overwrite`."""
    try:
        note = read_note(results)
    except SprmError:
        note = None
    check_writable(note_path(results), overwrite or note is not None)
    return note
