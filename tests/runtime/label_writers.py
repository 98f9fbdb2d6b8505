"""A random timeline, and a writer of it for each form of label file."""

import csv
import datetime
import json
import zipfile
from dataclasses import dataclass, field
from itertools import pairwise
from xml.sax.saxutils import escape

import openpyxl

NAMES = ["access", "Calot dissection", "clip, cut", "close"]


@dataclass
class Timeline:
    """Its spans are in seconds, on multiples of `grain`."""

    spans: list
    seconds: int
    fps: int
    grain: float

    @classmethod
    def random(cls, rng, gaps):
        grain = rng.choice([0.2, 1, 60])
        steps = rng.randint(200, 400) if grain < 1 else rng.randint(40, 90)
        if grain < 1:
            steps -= steps % 5
        cuts = [0, *sorted(rng.sample(range(6, steps - 5, 6), rng.randint(3, 5))), steps]
        spans = []
        for start, end in pairwise(cuts):
            name = rng.choice([name for name in NAMES if not spans or name != spans[-1][2]])
            gap = rng.choice([0, 2, 3]) if gaps and end < steps else 0
            spans.append((round(start * grain, 1), round((end - gap) * grain, 1), name))
        return cls(spans, round(steps * grain), 5 if grain == 60 else rng.choice([25, 30]), grain)

    def at(self, time_s):
        return next((name for start, end, name in self.spans if start <= time_s < end), None)

    def frames(self, time_s):
        return round(time_s * self.fps)

    def timecode(self, time_s):
        return f"{hms(time_s)[:8]}:{self.frames(time_s) % self.fps:02}"


@dataclass
class Written:
    path: object
    known: bool = True  # else it may be refused, until `options` are given
    options: dict = field(default_factory=dict)


def hms(seconds):
    whole, part = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}.{part:03}"


def save(rng, folder, rows, separators=",;\t|", sheets=True):
    """As text or as a workbook."""
    if sheets and rng.random() < 0.15 and len(rows) < 200:
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append([_typed(cell) for cell in row])
        book.save(folder / "op.xlsx")
        return folder / "op.xlsx"
    with (folder / "op.csv").open("w", newline="", encoding="utf-8") as file:
        ending = rng.choice(["\n", "\r\n"])
        csv.writer(file, delimiter=rng.choice(separators), lineterminator=ending).writerows(rows)
    return folder / "op.csv"


def _typed(cell):
    try:
        return datetime.time.fromisoformat(cell) if cell.count(":") == 2 else float(cell)
    except (ValueError, AttributeError):
        return cell


def units(line, for_durations):
    """By the name for --time-unit: spellings that we know, others, and how a time is written."""
    found = [
        ("s", [" (s)", "_sec", "Seconds", " [s]", " in seconds"], ["", " (сек)"], "{:g}".format),
        ("ms", ["_ms", " (msec)", "Millis"], ["", " time", " (1/1000)"], lambda t: round(t * 1000)),
        ("frames", ["_frame", "Frame", " (frames)"], ["", " (Bild)", "_idx"], line.frames),
        ("s", ["", " (hh:mm:ss)", " time"], [" (Uhr)"], hms),
        ("s", [" (mm:ss)"], [""], lambda t: f"{int(t // 60)}:{t % 60:04.1f}"),
    ]
    if not for_durations:
        found.append(("s", ["", " TC"], [], line.timecode))
    if line.grain == 60:
        minutes = [" (mins)", "_min", " (Minuten)"]
        found.append(("min", minutes, ["", " time", " (分)"], lambda t: f"{t / 60:g}"))
        found.append(("min", [" (hh:mm)", " (h:mm)"], [""], lambda t: hms(t)[:5]))
    return found


SPELLINGS = {  # those that we know, and others
    "start": (["start", "Start", "BEGIN", "onset", "from", "Beginn"], ["Alku", "t0", "开始"]),
    "end": (["end", "Stop", "offset", "to", "Ende"], ["Loppu", "t1", "结束"]),
    "duration": (["duration", "Length", "Dauer"], ["Kesto", "dt"]),
    "phase": (["phase", "Label", "step", "Phase name", "gesture"], ["Vaihe", "what"]),
}


def table(rng, folder, line, roles):
    unit, usual, unusual, write = rng.choice(units(line, "duration" in roles))
    known = rng.random() < 0.5 and roles[0] == "start"
    suffix = rng.choice(usual if known else usual + unusual)
    header = {}
    for role in (*roles, "phase"):
        spellings, others = SPELLINGS[role]
        header[role] = rng.choice(spellings if known else spellings + others)
        header[role] += suffix * (role != "phase")
    if known and "BEGIN" in header.get("start", ""):
        header["start"] = "BEGIN " + suffix
    rows = [
        {"start": write(start), "end": write(end), "duration": write(end - start), "phase": name}
        for start, end, name in line.spans
    ]
    if rng.random() < 0.3:
        header["number"] = rng.choice(["No", "#", "", "id"])
        rows = [row | {"number": i} for i, row in enumerate(rows, 1)]
    if rng.random() < 0.3:
        header["note"] = "Notes"
        rows = [row | {"note": rng.choice(["", "bleeding; mild"])} for row in rows]
        rows[-1]["note"] = "done"
    order = rng.sample(list(header), len(header))
    known = known and header[order[-1]] != ""  # such cells look like the rest of a split name
    cells = [[row[role] for role in order] for row in [header, *rows]]
    options = {"time_unit": unit}
    options["columns"] = ",".join(f"{role}={header[role].strip()}" for role in (*roles, "phase"))
    if not known and rng.random() < 0.2:
        cells = cells[1:]
        options["columns"] = ",".join(f"{r}={order.index(r) + 1}" for r in (*roles, "phase"))
    titles = [["Case 7"], []] if rng.random() < 0.2 else []
    path = save(rng, folder, titles + cells)
    last_start = line.spans[-1][0] / line.seconds
    return Written(path, known and (len(roles) > 1 or last_start > 0.25), options)


def starts_and_ends(rng, folder, line):
    return table(rng, folder, line, ("start", "end"))


def starts_and_durations(rng, folder, line):
    return table(rng, folder, line, ("start", "duration"))


def one_column_of_times(rng, folder, line):
    return table(rng, folder, line, (rng.choice(["start", "end", "duration"]),))


def samples(rng, folder, line):
    step = line.fps if line.grain == 60 else rng.choice([1, 5, line.fps])
    first = rng.choice([0, 1])
    heading, write = rng.choice(
        [
            ("Frame", lambda frame: frame + first),
            ("frame_idx", lambda frame: frame + first),
            ("time (s)", lambda frame: f"{frame / line.fps:.3f}"),
            ("Frame", lambda frame: hms(frame / line.fps)),
            ("image", lambda frame: f"op/{frame + first:06}.jpg"),
        ]
    )
    frames = range(0, line.frames(line.seconds), step)
    rows = [[write(frame), line.at(frame / line.fps), frame % 2] for frame in frames]
    return Written(save(rng, folder, [[heading, "Phase", "Grasper"], *rows]))


def boris(rng, folder, line):
    offset = rng.choice([0, 7.5])
    shared = {"Observation id": "obs 1", "Time offset (s)": offset, "Subject": "No focal subject"}
    shared |= {"Media duration (s)": line.seconds, "Media file name": "C:\\videos\\op.mp4"}
    events = [(*span, "") for span in line.spans] + [(3, None, "bleeding", "")]
    if rng.random() < 0.5:
        events.append((1, 9, "grasper", "tools"))
        events = [(*event[:3], event[3] or "Phases") for event in events]
    aggregated = rng.random() < 0.5
    rows = []
    for start, end, name, category in events:
        row = shared | {"Behavior": name, "Behavioral category": category}
        if aggregated:
            row |= {"Behavior type": "STATE" if end else "POINT", "Start (s)": start + offset}
            rows.append(row | {"Stop (s)": (end or start) + offset, "Comment start": ""})
        else:
            rows.append(
                row | {"Behavior type": "START" if end else "POINT", "Time": start + offset}
            )
            rows += [row | {"Behavior type": "STOP", "Time": end + offset}] if end else []
    return Written(save(rng, folder, [list(rows[0]), *(list(row.values()) for row in rows)]))


def _elan_times(rng):
    formats = {"hh:mm:ss.ms": hms, "ss.msec": "{:.3f}".format, "msec": lambda t: round(t * 1000)}
    chosen = rng.sample(list(formats), rng.randint(1, 3))
    edges = ["Begin Time", "End Time", "Duration"][: rng.randint(2, 3)]
    columns = [(edge, name) for edge in edges for name in formats if name in chosen]

    def cells(start, end):
        times = {"Begin Time": start, "End Time": end, "Duration": end - start}
        return [formats[name](times[edge]) for edge, name in columns]

    return [f"{edge} - {name}" for edge, name in columns], cells


def elan_text(rng, folder, line):
    header, cells = _elan_times(rng)
    tier = rng.choice(["Phase", "default"])
    if rng.random() < 0.5:
        rows = [[tier, "", *cells(start, end), name] for start, end, name in line.spans]
        rows.append(["tools", "", *cells(1, 9), "grasper"])
    else:
        rows = [[*header, "tools", tier], [*cells(1, 9), "grasper", ""]]
        rows += [[*cells(start, end), "", name] for start, end, name in line.spans]
    return Written(save(rng, folder, rows, "\t,", sheets=False), tier == "Phase", {"tier": tier})


def elan_file(rng, folder, line):
    origin = rng.choice([0, -400])
    slots = ""
    aligned = ""
    referring = ""
    for i, (start, end, name) in enumerate(line.spans):
        for edge, time_s in (("a", start), ("b", end)):
            value = round(1000 * time_s) - origin
            slots += f'<TIME_SLOT TIME_SLOT_ID="{edge}{i}" TIME_VALUE="{value}"/>'
        aligned += (
            f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="p{i}" TIME_SLOT_REF1="a{i}" '
            f'TIME_SLOT_REF2="b{i}"><ANNOTATION_VALUE>{i}</ANNOTATION_VALUE>'
            "</ALIGNABLE_ANNOTATION></ANNOTATION>"
        )
        referring += (
            f'<ANNOTATION><REF_ANNOTATION ANNOTATION_ID="r{i}" ANNOTATION_REF="p{i}">'
            f"<ANNOTATION_VALUE>{escape(name)}</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION>"
        )
    tier = rng.choice(["phases", "rater"])
    (folder / "op.eaf").write_text(
        '<ANNOTATION_DOCUMENT><HEADER TIME_UNITS="milliseconds"><MEDIA_DESCRIPTOR '
        f'MEDIA_URL="file:///op.mp4" MIME_TYPE="video/mp4" TIME_ORIGIN="{origin}"/></HEADER>'
        f'<TIME_ORDER>{slots}</TIME_ORDER><TIER TIER_ID="parts">{aligned}</TIER>'
        f'<TIER TIER_ID="{tier}">{referring}</TIER></ANNOTATION_DOCUMENT>'
    )
    return Written(folder / "op.eaf", tier == "phases", {"tier": tier})


def via(rng, folder, line):
    attributes = {"1": {"aname": "Phase", "options": dict(zip("0123", NAMES, strict=True))}}
    entries = [([start, end], {"1": str(NAMES.index(name))}) for start, end, name in line.spans]
    entries.append(([2.5], {"1": "0"}))
    kind = rng.choice(["project", "full", "segments"])
    if kind == "project":
        metadata = {i: {"vid": "1", "z": z, "av": av} for i, (z, av) in enumerate(entries)}
        project = {"attribute": attributes, "metadata": metadata, "view": {"1": {"fid_list": [1]}}}
        (folder / "op.json").write_text(json.dumps(project | {"file": {"1": {"fname": "op.mp4"}}}))
        return Written(folder / "op.json")
    if kind == "full":
        top = f"# ATTRIBUTE = {json.dumps(attributes)}\n# CSV_HEADER = metadata_id,file_list,flags,"
        top += "temporal_coordinates,spatial_coordinates,metadata\n"
        rows = [["1_x", '["op.mp4"]', 0, json.dumps(z), "[]", json.dumps(av)] for z, av in entries]
    else:
        top = "# CSV_HEADER = metadata_id,file_list,temporal_segment_start,temporal_segment_end,"
        top += "metadata\n"
        spans = [*line.spans, (2.5, "undefined", NAMES[0])]
        rows = [["1_x", '["op.mp4"]', *z, json.dumps({"Activity": name})] for *z, name in spans]
    path = save(rng, folder, rows, ",", sheets=False)
    path.write_text(top + path.read_text())
    return Written(path)


def _cvat(rng, folder, line, body):
    text = (
        "<annotations><version>1.1</version><meta><task><name>Task 3</name><source>op.mp4</source>"
        f"<stop_frame>{line.frames(line.seconds) - 1}</stop_frame></task></meta>"
        f"{body}</annotations>"
    )
    if rng.random() < 0.5:
        (folder / "annotations.xml").write_text(text)
        return Written(folder / "annotations.xml")
    with zipfile.ZipFile(folder / "task.zip", "w") as archive:
        archive.writestr("annotations.xml", text)
    return Written(folder / "task.zip")


def cvat_tags(rng, folder, line):
    step = line.fps if line.grain == 60 else rng.choice([5, line.fps])
    tag = rng.choice(
        ['<tag label="{}"/>', '<tag label="p"><attribute name="n">{}</attribute></tag>']
    )
    images = ""
    for frame in range(0, line.frames(line.seconds), step):
        name = line.at(frame / line.fps)
        images += (
            f'<image id="{frame}" name="frame_{frame:06}">{tag.format(name) * bool(name)}</image>'
        )
    return _cvat(rng, folder, line, images)


def cvat_tracks(rng, folder, line):
    tracks = ""
    for start, end, name in line.spans:
        last = f'<box frame="{line.frames(end)}" outside="1"/>' * (end < line.seconds)
        tracks += (
            f'<track label="{name}"><box frame="{line.frames(start)}" outside="0"/>{last}</track>'
        )
    return _cvat(rng, folder, line, tracks)


def cholect50(rng, folder, line):
    names = {second: line.at(second) for second in range(line.seconds)}
    frames = {k: [[-1] * 14 + [NAMES.index(name) if name else -1]] * 2 for k, name in names.items()}
    content = {"fps": 1, "categories": {"phase": dict(enumerate(NAMES))}, "annotations": frames}
    (folder / "op.json").write_text(json.dumps(content))
    return Written(folder / "op.json")


def multibypass(rng, folder, line):
    phases = [
        {"start": round(1000 * start), "end": round(1000 * end), "label_name": name}
        for start, end, name in [*line.spans, (1, 5, "out_of_body")]
    ]
    (folder / "op.mp4.json").write_text(json.dumps({"phases": phases, "steps": phases[:1]}))
    return Written(folder / "op.mp4.json")


def pitvis(rng, folder, line):
    names = [line.at(second) for second in range(line.seconds + 1)]
    rows = [[7, k, NAMES.index(name) if name else -1, 0, -2] for k, name in enumerate(names)]
    header = ["int_video", "int_time", "int_step", "int_instrument1", "int_instrument2"]
    return Written(save(rng, folder, [header, *rows]))


def cataract_1k(rng, folder, line):
    (case := folder / "case_7").mkdir()
    (case / "case_7_video.csv").write_text(f"caseId,done,fps\n7,1,{line.fps}\n")
    rows = [["caseId", "comment", "frame", "endFrame", "sec", "endSec"]]
    for start, end, name in line.spans:
        rows.append([7, name, line.frames(start), line.frames(end) - 1, int(start), int(end)])
    save(rng, case, rows, ",", sheets=False).rename(case / "case_7_annotations_phases.csv")
    return Written(folder)


WITHOUT_GAPS = [one_column_of_times, samples]
WRITERS = [
    *WITHOUT_GAPS,
    starts_and_ends,
    starts_and_durations,
    boris,
    elan_text,
    elan_file,
    via,
    cvat_tags,
    cvat_tracks,
    cholect50,
    multibypass,
    pitvis,
    cataract_1k,
]
