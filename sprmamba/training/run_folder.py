"""A run's folder: its curves and scores, and the state from which it resumes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from sprmamba.training.loop import Epoch, Trainer
from sprmamba.training.plan import VERSION_1
from sprmamba_runtime._util.files import lock, new_file
from sprmamba_runtime._util.sealed import damaged, seal, unsealed
from sprmamba_runtime.errors import SprmError

FORMAT_VERSION = 2  # 2 has more settings, other defaults for them, and the means of the weights
_RECORD, _STATES, BEST = "run.json", ("backbone.state", "temporal.state"), "best.safetensors"
_RESULTS = ("backbone.csv", "temporal.csv", "scores.json", "train.csv", "val.csv", "test.csv")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / ".lock").open("a") as file:
            lock(file, f"another sprm-train is using {self.path}")
            yield

    def fold(self, number: int) -> "RunFolder":
        (self.path / f"fold{number}").mkdir(exist_ok=True)
        return RunFolder(self.path / f"fold{number}")

    def holds_unfinished(self, settings: dict[str, Any], version: int) -> bool:
        """Whether it holds a run of these settings, in that version of the format."""
        record = self._unfinished()
        return bool(
            record and record["format_version"] == version and not _changed(record, settings)
        )

    def begin(self, settings: dict[str, Any], overwrite: bool) -> None:
        """Keep the state of an unfinished run with these settings, and only of such a run."""
        if record := self._unfinished():
            changed = _changed(record, settings)
            if not changed:
                return
            if not overwrite:
                raise SprmError(
                    f"{self.path} holds an unfinished run that differs in {', '.join(changed)}; "
                    "repeat its command to resume it, or pass --overwrite to start again"
                )
        elif not overwrite and (self.path / "scores.json").exists():
            raise SprmError(f"{self.path} holds a finished run; pass --overwrite, or another -o")
        elif not (self.path / _RECORD).exists() and any(self.path.glob("[!.]*")):
            raise SprmError(f"{self.path} is not a run's folder; move it, or pass another -o")
        self._remove(*_STATES, BEST, *_RESULTS)
        self.write(_RECORD, seal({"settings": _as_stored(settings)}, FORMAT_VERSION))

    def finish(self) -> None:
        self._remove(*_STATES, BEST)

    def _with_folds(self) -> list[Path]:
        return [self.path, *self.path.glob("fold[0-9]*/")]

    def _unfinished(self) -> dict[str, Any] | None:
        path = self.path / _RECORD
        states = [folder / name for folder in self._with_folds() for name in _STATES]
        if not (path.exists() and any(state.exists() for state in states)):
            return None
        with unsealed(path.read_bytes(), FORMAT_VERSION, path) as record:
            if record["format_version"] == 1:
                record["settings"] = asdict(VERSION_1) | record["settings"]
                record["settings"]["backbone_weight_decay"] = record["settings"]["weight_decay"]
            return record

    def _remove(self, *names: str) -> None:
        for folder in self._with_folds():
            for name in names:
                (folder / name).unlink(missing_ok=True)

    def write(self, name: str, content: str | bytes) -> None:
        with new_file(self.path / name, overwrite=True) as scratch:
            scratch.write_bytes(content.encode() if isinstance(content, str) else content)

    def save(self, stage: str, trainer: Trainer) -> None:
        rows = [Epoch._fields, *((e.number, *(f"{v:.6g}" for v in e[1:])) for e in trainer.history)]
        self.write(f"{stage}.csv", "".join(",".join(map(str, row)) + "\n" for row in rows))
        tensors = {name: tensor.cpu().contiguous() for name, tensor in trainer.tensors().items()}
        record = seal({"history": trainer.history}, FORMAT_VERSION)
        self.write(f"{stage}.state", save(tensors, {"sprmamba": record}))

    def resume(self, stage: str, trainer: Trainer) -> None:
        if not (path := self.path / f"{stage}.state").exists():
            return
        try:
            with (
                safe_open(path, "pt") as file,
                unsealed(file.metadata()["sprmamba"], FORMAT_VERSION, path) as record,
            ):
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                trainer.resume(tensors, [Epoch(*row) for row in record["history"]])
        except SafetensorError as error:
            raise damaged(path, error) from error


def _as_stored(settings: dict[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps(settings, default=str)))


def _changed(record: dict[str, Any], settings: dict[str, Any]) -> list[str]:
    stored = record["settings"]
    return [name for name, value in _as_stored(settings).items() if stored.get(name) != value]
