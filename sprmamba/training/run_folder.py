"""A run's folder: its curves and scores, and the state from which it resumes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from sprmamba.training.loop import Epoch, Trainer
from sprmamba_runtime._util.files import lock, new_file
from sprmamba_runtime._util.sealed import damaged, seal, unsealed
from sprmamba_runtime.errors import SprmError

FORMAT_VERSION = 1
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

    def begin(self, settings: dict[str, Any], overwrite: bool) -> None:
        """Keep the state of an unfinished run with these settings, and only of such a run."""
        settings, record = json.loads(json.dumps(settings, default=str)), self.path / _RECORD
        started = any((self.path / name).exists() for name in _STATES)
        if started and record.exists():
            with unsealed(record.read_bytes(), FORMAT_VERSION, record) as old:
                changed = [key for key in settings if old["settings"].get(key) != settings[key]]
            if not changed:
                return
            if not overwrite:
                raise SprmError(
                    f"{self.path} holds an unfinished run that differs in {', '.join(changed)}; "
                    "repeat its command to resume it, or pass --overwrite to start again"
                )
        elif not overwrite and (self.path / "scores.json").exists():
            raise SprmError(f"{self.path} holds a finished run; pass --overwrite, or another -o")
        elif not record.exists() and any(self.path.glob("[!.]*")):
            raise SprmError(f"{self.path} is not a run's folder; move it, or pass another -o")
        self._remove(*_STATES, BEST, *_RESULTS)
        self.write(_RECORD, seal({"settings": settings}, FORMAT_VERSION))

    def finish(self) -> None:
        self._remove(*_STATES, BEST)

    def _remove(self, *names: str) -> None:
        for name in names:
            (self.path / name).unlink(missing_ok=True)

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
