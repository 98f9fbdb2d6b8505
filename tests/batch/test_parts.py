from fractions import Fraction

import av
import pytest

from sprmamba_runtime.video.reader import Video
from sprmamba_runtime.video.recipe import Recipe
from tests.batch.recordings import clip, contents, rows
from tests.clips import on_screen, read_number, steady, write_clip


@pytest.mark.parametrize(
    ("suffix", "rate", "lengths"),
    [
        ("mp4", 25, [60, 33, 57]),
        ("mp4", Fraction(30000, 1001), [60, 30, 45]),  # each seam holds a sample
        ("ts", 25, [37, 38, 26]),
        ("h264", 25, [37, 38, 26]),
    ],
)
def test_parts_are_sampled_as_the_uncut_recording(tmp_path, suffix, rate, lengths):
    paths = [
        write_clip(tmp_path / f"{i}.{suffix}", steady(rate, n / Fraction(rate)), rate=rate)
        for i, n in enumerate(lengths)
    ]
    numbers = [number for length in lengths for number in range(length)]
    times = [n / Fraction(rate) for n in range(len(numbers))]
    video = Video(paths[0], later_parts=paths[1:])
    found = [(frame.time_s, read_number(frame.rgb)) for frame in video.frames()]
    assert found == [(second, numbers[n]) for second, n in on_screen(times)]
    assert video.starts_s == [float(times[sum(lengths[:i])]) for i in range(3)]
    sharpest = Video(paths[0], None, Recipe(pick="sharpest"), later_parts=paths[1:])
    assert [frame.time_s for frame in sharpest.frames()] == [second for second, _ in found]


def test_the_model_carries_on_across_parts(run, tmp_path):
    write_clip(tmp_path / "whole.mkv", steady(5, 8), "ffv1", rate=5)
    with av.open(tmp_path / "whole.mkv") as whole:
        packets = [packet for packet in whole.demux() if packet.size]
        cut = next(i for i, packet in enumerate(packets) if packet.is_keyframe and i > 5)
        (tmp_path / "in/case").mkdir(parents=True)
        for name, some in (("x_9.mkv", packets[:cut]), ("x_10.mkv", packets[cut:])):
            with av.open(tmp_path / "in/case" / name, "w") as part:
                stream = part.add_stream_from_template(whole.streams.video[0])
                for packet in some:
                    packet.stream = stream
                    part.mux(packet)
    assert cut % 5
    assert run("whole.mkv", "-o", "whole.csv").ok
    assert run("in/case/x_9.mkv", "in/case/x_10.mkv", "--join", "-o", "named.csv").ok
    assert run("in/case", "--join", "-o", "folder.csv").ok
    assert run("in", "--join", "-o", "out").ok
    found = contents(tmp_path)
    assert found["named.csv"] == found["folder.csv"] == found["out/case.csv"] == found["whole.csv"]
    assert "out of order" in run("in/case/x_10.mkv", "in/case/x_9.mkv", "--join").text


def test_numbered_parts_are_grouped_and_a_missing_one_fails_its_case(run, tmp_path):
    data = clip(tmp_path / "clip.mp4", 2).read_bytes()
    (tmp_path / "in").mkdir()
    names = ["a (1)", "a (2)", "a (3)", "b", "b (2)", "c", "hole (1)", "hole (3)", "late (2)"]
    for name in [*names, "bad (1)"]:
        (tmp_path / f"in/{name}.mp4").write_bytes(data)
    (tmp_path / "in/bad (2).mp4").touch()
    done = run("in", "--parts", " (#)", "-o", "out")
    assert not done.ok and "hole.mp4 has the parts 1, 3" in done.text
    assert {row["case"]: row["case_total_s"] for row in rows(tmp_path / "out/index.csv")} == {
        "a.mp4": "6.000",
        "b.mp4": "4.000",
        "c.mp4": "2.000",
        **dict.fromkeys(["bad.mp4", "hole.mp4", "late.mp4"], ""),
    }


def test_a_part_that_is_cut_short_ends_the_case(run, tmp_path):
    data = clip(tmp_path / "1.mkv", 12).read_bytes()
    (tmp_path / "2.mkv").write_bytes(data[: len(data) // 2])
    done = run("1.mkv", "2.mkv", "1.mkv", "--join", "-o", "a.csv")
    assert not done.ok and "2.mkv is cut short" in done.text
    assert 12 < len(rows(tmp_path / "a.csv")) < 24
