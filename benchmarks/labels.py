"""Reading a million rows of labels, as a multiple of the time that `csv.reader` takes for them.

python -m benchmarks.labels
"""

import csv
import tempfile
from pathlib import Path

from benchmarks.harness import save, seconds
from sprmamba_runtime._util.times import timestamp
from sprmamba_runtime.labels.cases import read_cases

ROWS = 1_000_000
FPS = 25
TABLES = {
    "frames": ("Frame,Phase", str),
    "timestamps": ("Time,Phase", lambda frame: timestamp(frame / FPS)),
    "spans": ("start (s),end (s),phase", lambda frame: f"{frame / FPS},{(frame + 1) / FPS}"),
}


def measure(path, header, times):
    rows = [f"{times(frame)},phase {7 * frame // ROWS}" for frame in range(ROWS)]
    path.write_text("\n".join([header, *rows]))
    plain_s, _ = seconds(lambda: list(csv.reader(path.read_text().splitlines())))
    ours_s, _ = seconds(lambda: read_cases(path))
    return {"seconds": ours_s, "times_csv_reader": ours_s / plain_s}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "case.csv")
        save("labels_cpu", {name: measure(path, *table) for name, table in TABLES.items()})
