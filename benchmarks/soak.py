"""Memory and latency over a long case, from a real RTSP server and a camera that runs fast.

python -m benchmarks.soak BUNDLE [HOURS [SPEED]]

It needs mediamtx on PATH. SPEED, in seconds of video a second, must leave the model time to spare.
"""

import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.harness import save
from sprmamba_runtime.bundle import Bundle
from tests.live.rig import RtspServer, soak


def main(model, hours=12, speed=20):
    model, hours, speed = Path(model).resolve(), int(hours), float(speed)
    with tempfile.TemporaryDirectory() as folder, closing(RtspServer(Path(folder))) as server:
        readings, rows = soak(server, Path(folder), model, hours, speed)
    by_hour = [readings[readings[:, 0] // 3600 == hour] for hour in range(hours)]
    latency_s = np.array([np.median(hour[:, 2]) for hour in by_hour])
    results = {
        "feature_size": Bundle.open(model).sizes.feature_size,
        "speed": speed,
        "rows": len(rows),
        "rows_missing": int(float(rows[-1][0])) + 1 - len(rows),
        "peak_resident_mb_by_hour": [hour[:, 1].max() for hour in by_hour],
        "median_latency_ms_by_hour": (1e3 * latency_s).tolist(),
    }
    save("soak", results)


if __name__ == "__main__":
    main(*sys.argv[1:])
