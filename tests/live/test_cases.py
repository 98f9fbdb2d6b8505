"""Cases and the journal, on a simulated clock."""

import json
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import pytest

from sprmamba_runtime import Event, LiveSettings, Recognizer, Row, SprmError, Tracker
from sprmamba_runtime.live.store import case_files
from sprmamba_runtime.live.store.append_file import AppendFile
from sprmamba_runtime.live.store.event_file import EventFile
from sprmamba_runtime.live.updates import Moment
from tests.clips import draw
from tests.live.rig import read_rows


class Room:
    def __init__(self, recognizer, folder):
        self.recognizer, self.result, self.at = recognizer, folder / "out.csv", 1000.0
        self.journal = folder / ".out.csv.journal"
        size = recognizer.bundle.sizes.feature_size
        self.features = np.random.default_rng(0).normal(0, 3, (40, size)).astype(np.float32)

    def tracker(self, source="camera", **changes):
        settings = replace(LiveSettings(self.result, debounce=2), **changes)
        return Tracker(self.recognizer, settings, source=source, clock=lambda: self.at)

    def feed(self, tracker, start, stop, stretch=1):
        updates = []
        for second, vector in enumerate(self.features[start:stop]):
            self.at += 1
            moment = Moment(self.at, stretch, second)
            stream = tracker.stream_at(moment)
            # The features stand in for pictures, and the backbone passes them on.
            with patch.object(self.recognizer.pipeline, "encode", np.array):
                (result,) = self.recognizer.push([stream], [vector])
            updates += tracker.add(result, moment)
        return updates

    def unbroken(self, start, stop, **options):
        stream = self.recognizer.stream(**options)
        found = [stream.push_features(v).probabilities for v in self.features[start:stop]]
        return [[f"{p:.7f}" for p in probabilities] for probabilities in found]

    def written(self, name="out.csv"):
        return [row[3:] for row in read_rows(self.result.with_name(name))]

    def crash_after(self, samples, **changes):
        tracker = self.tracker(**changes)
        self.feed(tracker, 0, samples)
        tracker.abandon()


@pytest.fixture
def room(recognizer, tmp_path):
    return Room(recognizer, tmp_path)


def kinds(updates):
    return [u.kind for u in updates if isinstance(u, Event) and u.kind != "phase"]


def test_a_short_gap_is_visible_and_does_not_step_the_model(room):
    with room.tracker() as tracker:
        room.feed(tracker, 0, 10)
        room.at += 119
        assert kinds(tracker.idle() + tracker.idle()) == ["no_signal"]
        signal, row, phase, *_ = room.feed(tracker, 10, 20, stretch=2)
        assert (signal.kind, signal.gap_s, row.time_s) == ("signal", 120, 129)
        assert (phase.change.phase, phase.change.previous) == (row.prediction.phase, None)
        spans = tracker.view.earlier + tracker.view.current
        assert sum(end - start for start, end, _ in spans) == 20
    assert [float(row[0]) for row in read_rows(room.result)] == [*range(10), *range(129, 139)]
    assert room.written() == room.unbroken(0, 20)
    assert not room.journal.exists()


def test_case_time_keeps_to_the_clock_over_many_gaps(room):
    with room.tracker() as tracker:
        for number in range(40):
            room.feed(tracker, number, number + 1, stretch=number)
            room.at += 4.4
    assert float(read_rows(room.result)[-1][0]) == round(39 * 5.4)


@pytest.mark.parametrize("cause", ["request", "silence", "unnoticed silence", "downtime", "stop"])
def test_no_state_reaches_the_next_case(room, cause):
    tracker = room.tracker()
    room.feed(tracker, 0, 10)
    room.at += 121 * (cause not in ("request", "stop"))
    if cause == "request":
        assert kinds(tracker.new_case()) == ["case_ended"]
    elif cause == "silence":
        assert kinds(tracker.idle()) == ["no_signal", "case_ended"]
        assert not room.journal.stat().st_size
    elif cause == "downtime":
        tracker.abandon()
        tracker = room.tracker(overwrite=True)
    elif cause == "stop":
        tracker.close()
        with pytest.raises(SprmError, match="--overwrite"):
            room.tracker()
        assert not room.journal.exists()
        tracker = room.tracker(output=room.result.with_name("out-2.csv"))
    assert "case_started" in kinds(room.feed(tracker, 10, 20, stretch=2))
    assert room.written() == room.unbroken(0, 10)
    assert room.written("out-2.csv") == room.unbroken(10, 20) != room.unbroken(0, 20)[10:]


@pytest.mark.parametrize("change", ["source", "boot", "edited rows", "damaged journal"])
def test_a_case_that_cannot_be_vouched_for_is_left_alone(room, change, monkeypatch, caplog):
    room.crash_after(10)
    if change == "boot":
        monkeypatch.setattr(case_files, "boot_id", lambda: "another")
    elif change == "edited rows":
        room.result.write_text(room.result.read_text().replace("3.000,", "3.5,"))
    elif change == "damaged journal":
        data = bytearray(room.journal.read_bytes())
        data[len(data) // 2] ^= 1
        room.journal.write_bytes(data)
    before = room.result.read_bytes()
    with room.tracker("other" if change == "source" else "camera") as tracker:
        assert kinds(room.feed(tracker, 10, 15)) == ["case_started"]
    assert room.result.read_bytes() == before and "is not carried on" in caplog.text
    assert room.written("out-2.csv") == room.unbroken(10, 15)


@pytest.mark.parametrize(("rows_cut", "journal_extra"), [(0, 0), (0, 50), (9, 0), (200, 50)])
def test_a_crash_at_any_point_of_a_write_is_mended(room, rows_cut, journal_extra):
    room.crash_after(20)
    rows = room.result.read_bytes()
    room.result.write_bytes(rows[: len(rows) - rows_cut])
    room.journal.write_bytes(room.journal.read_bytes() + b"x" * journal_extra)
    for start, stop in (20, 30), (30, 40):
        room.at += 100
        tracker = room.tracker()
        assert kinds(room.feed(tracker, start, stop)) == ["case_resumed", "no_signal", "signal"]
        tracker.abandon()
    assert room.result.read_bytes().startswith(rows) and room.written() == room.unbroken(0, 40)
    assert float(read_rows(room.result)[-1][0]) == 239
    assert room.journal.stat().st_mode & 0o077 == 0


def test_a_model_with_a_window_resumes_too(tmp_path, monkeypatch):
    monkeypatch.setattr(Recognizer, "require_backbone", lambda self: None)  # it is given features
    room = Room(Recognizer.open(Path(__file__).parents[1] / "stored/v1_released"), tmp_path)
    room.crash_after(20, context=6)
    with room.tracker(context=6) as tracker:
        room.feed(tracker, 20, 30)
    assert room.written() == room.unbroken(0, 30, context=6)


def test_non_finite_features_never_enter_the_state(room):
    expected = room.unbroken(0, 10)
    room.features = np.insert(room.features, 5, [[np.nan], [np.inf]], axis=0)
    with room.tracker() as tracker:
        assert kinds(room.feed(tracker, 0, 12)) == ["case_started", "no_signal", "signal"]
    assert room.written() == expected


def test_push_takes_one_frame_a_second(room):
    with room.tracker(output=room.result.parent, file_format="jsonl") as tracker:
        updates = []
        for number in range(100):
            updates += tracker.push(draw(number))
            room.at += 0.04 + 10 * (number == 59)
    rows, stream = [u for u in updates if isinstance(u, Row)], room.recognizer.stream()
    assert [row.time_s for row in rows] == [0, 1, 2, 12, 13]
    for row, number in zip(rows, [0, 25, 50, 60, 85], strict=True):
        assert (row.prediction.probabilities == stream.push(draw(number)).probabilities).all()
    lines = Path(updates[0].file).read_text().splitlines()
    assert [json.loads(line)["phase"] for line in lines] == [row.prediction.phase for row in rows]


def test_push_takes_the_sharpest_frame_of_the_second_before_if_the_recipe_does(room, monkeypatch):
    bundle = room.recognizer.bundle
    card = replace(bundle.card, recipe=replace(bundle.card.recipe, pick="sharpest"))
    monkeypatch.setattr(room.recognizer, "bundle", replace(bundle, card=card))
    sharp = {7, 49, 50, 90}
    frames = [draw(n) if n in sharp else cv2.blur(draw(n), (15, 15)) for n in range(101)]
    buffer = np.empty_like(frames[0])  # a capture loop writes each frame over the last
    updates = []
    with room.tracker() as tracker:
        for frame in frames:
            buffer[:] = frame
            updates += tracker.push(buffer)
            room.at += 0.04
    found = [update.prediction.probabilities for update in updates if isinstance(update, Row)]
    stream = room.recognizer.stream()
    assert np.array_equal(found, [stream.push(frames[n]).probabilities for n in (0, 7, 49, 50, 90)])


def test_overwrite_replaces_a_file_only_once_there_is_a_frame(room):
    room.result.write_text("mine")
    room.tracker(overwrite=True).close()
    assert room.result.read_text() == "mine"
    with room.tracker(overwrite=True) as tracker:
        room.feed(tracker, 0, 3)
        with pytest.raises(SprmError, match="another run is using"):
            room.tracker(overwrite=True)
    assert room.written() == room.unbroken(0, 3)


def test_newer_formats_are_refused_and_kept(room, tmp_path):
    room.journal.write_bytes(b"sprmamba journal 2\nanything")
    (events := tmp_path / "events.jsonl").write_text('{"event": "phase", "format_version": 2}\n')
    for action in room.tracker, lambda: EventFile(events, overwrite=False):
        with pytest.raises(SprmError, match="format version 2"):
            action()
    assert room.journal.read_bytes().endswith(b"anything") and events.stat().st_size


def test_events_are_added_to_their_own_kind_of_file_only(room, tmp_path):
    with room.tracker() as tracker:
        event = room.feed(tracker, 0, 1)[-1]
    (path := tmp_path / "events.jsonl").write_text('{"time_s": 0, "format_version": 1}\n')
    with pytest.raises(SprmError, match="--overwrite"):
        EventFile(path, overwrite=False)
    for overwrite in True, False:
        file = EventFile(path, overwrite)
        file.write(event)
        file.close()
    first, second = map(json.loads, path.read_text().splitlines())
    assert first == second and "untrained" in first["caveat"]
    assert {"time_s", "utc", "phase", "previous", "confidence", "start_s", "delay_s"} < set(first)


def test_a_full_disk_is_named():
    with pytest.raises(SprmError, match="the disk is full"):
        AppendFile(Path("/dev/full")).append(b"row\n")
