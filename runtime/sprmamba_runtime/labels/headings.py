"""What a column's heading says: its role, and the unit of its times."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache

TIME_ROLES = ("start", "end", "duration", "time")
# "finer" is a step or a gesture, which is taken only if no column holds phases.
PHASE_ROLES = ("truth", "prediction", "phase", "label", "finer")

_WORDS = {
    "start": "start starts started starting begin begins beginning onset from first beginn anfang "
    "von debut inicio inizio",
    "end": "end ends ended ending stop stops finish offset to until last out ende bis fin fine",
    "duration": "duration durations dur length len dauer duree duracion durata",
    "time": "time times timestamp timestamps timestep stamp timecode tc smpte t ts elapsed "
    "position zeit temps tiempo tempo",
    "hours": "h hh hr hrs hour hours std stunden heures horas",
    "minutes": "m mm min mins minute minutes minuten minutos minuti",
    "seconds": "s ss sec secs second seconds sek sekunde sekunden secondes segundos secondi",
    "milliseconds": "ms msec msecs millis millisec millisecond milliseconds millisekunden mmm sss",
    "frames": "f ff fr frame frames",
    "pal": "pal",
    "ntsc": "ntsc",
    "truth": "truth groundtruth gt true actual",
    "prediction": "prediction predictions predicted predict pred preds",
    "phase": "phase phases fase",
    "label": "label labels class classes annotation annotations stage target reference",
    "finer": "step steps action activity gesture task event category behavior behaviour",
    "case": "video vid case file filename",
    "tier": "tier layer",
    "confidence": "confidence conf probability prob",
    "fps": "fps framerate",
    "name": "name",
    "comment": "comment comments note notes remark remarks description",
    "filler": "id idx index no nr num number int in of the at point segment ground y surgical",
}
_MEANING = {word: meaning for meaning, words in _WORDS.items() for word in words.split()}
_UNITS = ("hours", "minutes", "seconds", "milliseconds", "frames", "pal", "ntsc")
_LONGEST = 100


@dataclass(frozen=True)
class Heading:
    role: str | None = None
    units: tuple[str, ...] = ()  # from the largest
    unknown: tuple[str, ...] = ()  # the words that mean nothing to us
    says_time: bool = False


@lru_cache(4096)
def read_heading(cell: str) -> Heading:
    words = _words(cell[:_LONGEST])
    meanings = [_MEANING[word] for word in words if word in _MEANING]
    units = tuple(unit for unit in _UNITS if unit in meanings)
    unknown = tuple(word for word in words if word not in _MEANING)
    role = _role(meanings)
    if role in (None, "time") and not units and words[-1:] == ["in"]:  # as editors name a start
        role = "start"
    return Heading(role, units, unknown, "time" in meanings)


def _words(cell: str) -> list[str]:
    letters = unicodedata.normalize("NFKD", cell.replace("\u00b5", "micro").replace("%", " pct"))
    letters = "".join(letter for letter in letters if not unicodedata.combining(letter))
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", letters).casefold()
    spaced = re.sub(r"(time|frame)[\W_]*(step|rate)", r"\1\2", spaced)
    spaced = re.sub(r"\bt(?=start|begin|end\b|stop)", "t ", spaced)
    words: list[str] = []
    for word in re.findall(r"[^\W\d_]+|\d+", spaced):
        words += _parts(word) or (word,)
    return words


@lru_cache(4096)
def _parts(word: str) -> tuple[str, ...]:
    """Of known words that are run together, as in "endsec". One letter is never a part."""
    if word in _MEANING:
        return (word,)
    for cut in range(len(word) - 2, 1, -1):
        if word[:cut] in _MEANING and (rest := _parts(word[cut:])):
            return (word[:cut], *rest)
    return ()


def _role(meanings: list[str]) -> str | None:
    for role in ("fps", "confidence", "duration", "end", "start"):
        if role in meanings:
            return role
    # The last word decides between "phase time" and "frame label".
    kinds = [m for m in meanings if m == "time" or m in _UNITS or m in PHASE_ROLES]
    if kinds and kinds[-1] not in PHASE_ROLES:
        return "time"
    others = (*PHASE_ROLES, "case", "tier", "name", "comment")
    return next((role for role in others if role in meanings), None)
