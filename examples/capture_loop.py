"""Phases from your own capture loop: python capture_loop.py MODEL CAMERA RESULTS_FOLDER

CAMERA is anything live that OpenCV opens, such as /dev/video0. Ctrl-C ends the case.
"""

import sys
import time
from contextlib import suppress

import cv2

from sprmamba_runtime import Event, LiveSettings, Recognizer, Tracker

model, camera, results = sys.argv[1:]
recognizer = Recognizer.open(model)
capture = cv2.VideoCapture(camera)

settings = LiveSettings(output=results)
with suppress(KeyboardInterrupt), Tracker(recognizer, settings, source=camera) as tracker:
    while True:
        ok, bgr = capture.read()
        if ok:
            updates = tracker.push(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))
        else:
            updates = tracker.idle("the camera gives no picture")
            time.sleep(1)
            capture.open(camera)
        for update in updates:
            if isinstance(update, Event):
                print(update.to_json(), flush=True)  # noqa: T201
