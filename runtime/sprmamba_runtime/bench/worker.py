"""A process for one measurement, so that start-up time and peak memory are that back end's own."""

import json
import logging
import sys
from functools import partial
from pathlib import Path

import numpy as np

from sprmamba_runtime import Recognizer, SprmError


def work(task: str, folder: str, backend: str, video: str, frames: str, late_s: str) -> object:
    recognizer_of = partial(Recognizer.open, folder, backend)
    if task == "measure":
        from sprmamba_runtime.bench.measure import measure

        return measure(recognizer_of, Path(video) if video else None, int(frames), int(late_s))
    recognizer = recognizer_of()
    if video:
        return next(recognizer.run(video, mode="live"))[0]
    size = recognizer.bundle.sizes.feature_size
    return recognizer.stream(1).push_features(np.zeros(size)).confidence


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    try:
        answer = {"result": work(*sys.argv[1:])}
    except SprmError as error:
        answer = {"error": str(error)}
    sys.stdout.write(json.dumps(answer) + "\n")
    sys.stdout.flush()
